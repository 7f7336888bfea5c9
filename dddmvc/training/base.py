"""What all training shares: optimiser, averaged weights, seeding and the non-finite guard."""

import copy
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from dddmvc.data.crops import Tensors
from dddmvc.data.module import SpeechData
from dddmvc.training.optimiser import Optimisation
from dddmvc.weights.parts import Part, load_tensors

MAX_BAD_STEPS = 50
log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """Things to look at, each (T, channels), and to listen to, each (L,) with its rate."""

    pictures: dict[str, Tensor]
    sounds: dict[str, tuple[Tensor, int]]


class Training[Network: nn.Module](LightningModule):
    """Trains one part of a model. A subclass supplies `losses` and `examples`."""

    kind: str

    def __init__(self, network: Network, optimisation: Optimisation) -> None:
        super().__init__()
        self.network, self.optimisation = network, optimisation
        self.average_afresh()
        self.inherited_speakers: list[str] = []
        self.inherited_bfloat16 = False
        self._generator = torch.Generator()
        self._bad_steps = self._unreported = torch.zeros((), dtype=torch.long)
        self._warm_from: tuple[int, float] | None = None

    def average_afresh(self) -> None:
        self.averaged = copy.deepcopy(self.network).requires_grad_(False).eval()

    def losses(self, network: Network, batch: Tensors) -> dict[str, Tensor]:
        """Named terms. `loss` is minimised, and all are logged."""
        raise NotImplementedError

    def examples(self, batch: Tensors) -> Examples:
        """What the averaged weights make of a validation batch."""
        raise NotImplementedError

    @property
    def data(self) -> SpeechData:
        data: SpeechData = self.trainer.datamodule  # type: ignore[attr-defined]
        return data

    @property
    def in_bfloat16(self) -> bool:
        return "bf16" in str(self.trainer.precision)

    def part(self) -> Part:
        """The averaged weights, ready to save."""
        speakers = sorted({*self.data.training.by_speaker, *self.inherited_speakers})
        bfloat16 = self.in_bfloat16 or self.inherited_bfloat16
        return Part(self.kind, self.averaged, self.data.features, speakers, bfloat16=bfloat16)

    def start_from(self, part: Part) -> None:
        """Take a saved part's weights, to fine-tune them."""
        tensors = self.initial_tensors(part)
        for network in (self.network, self.averaged):
            load_tensors(network, tensors)
        self.inherited_speakers += part.speakers
        self.inherited_bfloat16 = part.bfloat16

    def initial_tensors(self, part: Part) -> Mapping[str, Tensor]:
        return part.network.state_dict()

    @property
    def place(self) -> tuple[int, int]:
        """This process's rank, and how many share the batch. Each validates on its own."""
        return (self.global_rank, self.trainer.world_size) if self.training else (0, 1)

    def draw(self, sampler: Callable[..., Tensor], items: int, *shape: int) -> Tensor:
        """Random numbers for this rank's items, the same as one process would draw for them."""
        rank, ranks = self.place
        values = sampler(ranks * items, *shape, generator=self._generator, device=self.device)
        return values[rank * items : (rank + 1) * items]

    def mean(self, values: Tensor, mask: Tensor) -> Tensor:
        """The masked mean, weighted so that DDP's average over ranks is the joined batch's mean."""
        count = mask.sum(dtype=torch.float32)
        if self.place[1] > 1:
            count = self.trainer.strategy.reduce(count, reduce_op="sum") / self.place[1]
        return (values * mask).sum() / count

    def training_step(self, batch: Tensors, batch_idx: int) -> Tensor:
        terms = self._seeded_losses(self.network, batch)
        self.log_dict({f"train/{name}": value.detach() for name, value in terms.items()})
        if self._logging:
            self.trainer.progress_bar_metrics["loss"] = float(terms["loss"].detach())
        return terms["loss"]

    @property
    def _logging(self) -> bool:
        """Whether this step is logged. No other may wait for the device."""
        every: int = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return (self.global_step + 1) % max(every, 1) == 0

    def validation_step(self, batch: Tensors, batch_idx: int) -> None:
        terms = self._seeded_losses(self.averaged, batch)
        self.log_dict({f"val/{name}": value for name, value in terms.items()}, batch_size=len(batch["mask"]))

    def _seeded_losses(self, network: Network, batch: Tensors) -> dict[str, Tensor]:
        """Seed from the batch's number, so that a resumed run draws what the first would have."""
        own = int(batch["number"][0])
        joined = own - self.place[0] * len(batch["number"])
        shared, private = (
            int(np.random.SeedSequence([self.data.seed, use, n]).generate_state(1)[0])
            for use, n in enumerate((joined, own))
        )
        self._generator = torch.Generator(self.device).manual_seed(shared)
        torch.manual_seed(private)
        return self.losses(network, batch)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # A fused step would unscale float16 gradients only after they had been clipped.
        fused = self.trainer.precision != "16-mixed"
        optimiser = self.optimisation.optimiser(trainable, fused, self.in_bfloat16)
        schedule = LambdaLR(optimiser, self._lr_ratio)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _lr_ratio(self, step: int) -> float:
        return self.optimisation.lr_ratio(step, self.trainer.max_steps, self._warm_from)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Clip, or drop a step that is not finite. Gradients are already shared, so ranks agree."""
        parameters = [parameter for parameter in self.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])  # type: ignore[misc]
        bad = ~norm.isfinite()
        self._bad_steps, self._unreported = (self._bad_steps + 1) * bad, self._unreported + bad
        on_device = optimizer.defaults["fused"] and not self.optimisation.muon
        if on_device:
            vars(optimizer)["found_inf"] = bad.float()  # The fused kernel then leaves everything as it is.
        if (self._logging or not on_device) and self._report_bad_steps():
            optimizer.zero_grad()
        elif self.optimisation.clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self.optimisation.clip_norm, norm)
        self.log_dict(
            {"train/grad_norm": norm, "train/lr": norm.new_full((), optimizer.param_groups[0]["lr"])}
        )

    def _report_bad_steps(self) -> bool:
        """Whether the present step is one. It waits for the device."""
        in_a_row, unreported = int(self._bad_steps), int(self._unreported)
        self._unreported = torch.zeros_like(self._unreported)
        if in_a_row >= MAX_BAD_STEPS:
            raise FloatingPointError(f"the gradient was not finite for {in_a_row} steps in a row")
        if earlier := unreported - bool(in_a_row):
            log.warning(
                "Skipped %d of the steps before %d: their gradients were not finite",
                earlier,
                self.global_step,
            )
        if in_a_row:
            log.warning("Step %d is skipped: its gradient is not finite", self.global_step)
        return bool(in_a_row)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        decay = min(self.optimisation.ema_decay, (1 + self.global_step) / (10 + self.global_step))
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.network.parameters()), 1 - decay)
            for averaged, current in zip(self.averaged.buffers(), self.network.buffers(), strict=True):
                averaged.copy_(current)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["part"] = {"kind": self.kind, "header": self.part().header()}
        checkpoint["warm_from"] = self._warm_from

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A run that is extended is back where the rate is high, so it warms up again from where it was."""
        self._warm_from, step = checkpoint.get("warm_from"), checkpoint["global_step"]
        reached = checkpoint["optimizer_states"][0]["param_groups"][0]["lr"] / self.optimisation.lr
        if self._lr_ratio(step) > 1.01 * reached:
            self._warm_from = step, reached
