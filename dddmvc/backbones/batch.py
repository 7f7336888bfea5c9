"""Speech as a backbone takes it, and the training batch that it is made from on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dddmvc.common.errors import SettingError
from dddmvc.features.augment import Draw, Warp
from dddmvc.features.content import ContentEncoder, short_spectrum
from dddmvc.features.damage import damage
from dddmvc.features.mel import power_spectrum, power_to_mel
from dddmvc.features.perturbation import DRAWS, Perturbation, perturb
from dddmvc.features.pitch import with_hz
from dddmvc.networks.speaker import Reference


class Speech(NamedTuple):
    """Attributes:
    mel: (B, T, M).
    content: (B, T, D). D is 0 if the backbone needs none.
    pitch: (B, T, 4), z-scored F0.
    contour: (B, T, 4, 2), F0 in Hz and voicing.
    mask: (B, T), false on padding.
    wave: (B, L). A voice keeps it only for a backbone that needs it.
    """

    mel: Tensor
    content: Tensor
    pitch: Tensor
    contour: Tensor
    mask: Tensor
    wave: Tensor | None = None

    @property
    def as_reference(self) -> Reference:
        return Reference(self.mel, self.content, self.mask, self.wave)


class Heard(NamedTuple):
    """A batch's crops, or its references.

    Attributes:
        speech: As the network hears it, after any damage.
        mel: (B, T, M), undamaged.
        spectrum: The `short_spectrum` that the content was encoded from, if it was.
    """

    speech: Speech
    mel: Tensor
    spectrum: Tensor | None = None


def take[Fields: tuple[Any, ...]](fields: Fields, items: Tensor | slice) -> Fields:
    """Some items of each tensor in a named tuple."""
    taken: list[Any] = [None if field is None else field[items] for field in fields]
    return type(fields)(*taken)


@dataclass(frozen=True)
class Batch:
    """One rank's share of a training step. Through its functions, N ranks compute what one process would.

    Attributes:
        tensors: What `data.crops` cut.
        draw: Random numbers for each item.
        mean: The mean of (B, T) values over a (B, T) mask.
        gather: A tensor from every rank, stacked.
        generator: The same on every rank.
        encoder: Gives the content encoder.
        warp: The share of items to move to a made-up voice.
    """

    tensors: dict[str, Tensor]
    draw: Draw
    mean: Callable[[Tensor, Tensor], Tensor]
    gather: Callable[[Tensor], Tensor]
    generator: torch.Generator
    encoder: Callable[[], ContentEncoder]
    warp: float = 0.0

    def times(self) -> Tensor:
        """(B,) diffusion times."""
        return self.draw(torch.rand).clamp(1e-5, 1 - 1e-5)

    def require(self, setting: str, reference: bool = False, uncached: bool = False) -> None:
        """Refuse a setting that the way the batch was cut cannot serve."""
        if reference and "reference_wave" not in self.tensors:
            raise SettingError(
                f"the {setting} needs cropping.reference_frames, a reference other than the crop"
            )
        if uncached and "content" in self.tensors:
            raise SettingError(f"{setting} changes what the encoder hears, so the content cannot be cached")

    @torch.no_grad()
    def hear(
        self, content: bool = True, perturbed: bool = False, damaged: float = 0.0
    ) -> tuple[Heard, Heard]:
        """The crops and their references. Without `cropping.reference_frames`, each crop is its own.

        Args:
            content: Whether it is needed. It is the cache's if it was cached, and is otherwise encoded now.
            perturbed: Hide the crops' voices from the encoder.
            damaged: The share of items that are heard through noise, a room or a narrow band.
        """
        tensors, draw = self.tensors, self.draw
        with torch.autocast(tensors["wave"].device.type, enabled=False):
            warp = Warp.draw(draw, self.warp)
            level: Tensor | float = 1.0
            sides = ("", "reference_") if "reference_wave" in tensors else ("",)
            powers = {side: power_spectrum(tensors[side + "wave"]) for side in sides if side or self.warp}
            if self.warp:
                total = powers[sides[-1]].sum(1, keepdim=True)
                before, after = (x.sum(2, keepdim=True) + 1e-6 for x in (total, warp.of_power(total)))
                level = (before / after).sqrt()

            def mel_of(power: Tensor) -> Tensor:
                return power_to_mel(level**2 * warp.of_power(power))

            def side(prefix: str, perturbed: bool) -> Heard:
                wave, mask, pitch, contour = (
                    tensors[prefix + n] for n in ("wave", "mask", "pitch", "contour")
                )
                mel = heard_mel = mel_of(powers[prefix]) if prefix in powers else tensors["mel"]
                if damaged and (prefix or "content" not in tensors):
                    wave = damage(wave, mask, damaged, draw)
                    heard_mel = mel_of(power_spectrum(wave))
                spectrum = None
                if not content:
                    said = mel[..., :0]
                elif "content" in tensors:
                    said = tensors[prefix + "content"]
                elif perturbed:
                    how = Perturbation.from_uniform(draw(torch.rand, DRAWS))
                    said = self.encoder()(perturb(wave, how), mask.sum(1))
                else:
                    spectrum = short_spectrum(wave)
                    spectrum = torch.polar(level * warp(spectrum.abs()), spectrum.angle())
                    said = self.encoder().from_spectrum(spectrum, mask)
                contour = with_hz(contour, contour[..., 0] * warp.ratio[..., None])
                return Heard(Speech(heard_mel, said, pitch, contour, mask, wave), mel, spectrum)

            crop = side("", perturbed)
            return crop, side("reference_", False) if "reference_wave" in tensors else crop
