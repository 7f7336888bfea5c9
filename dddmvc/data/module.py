"""The DataModule that every trainer, and every baseline, reads speech through."""

import hashlib
import itertools
import logging
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from dddmvc.audio.frames import FRAME_RATE
from dddmvc.common.errors import InputError, require_range
from dddmvc.common.files import local
from dddmvc.data.cache import PITCH, FeatureCache, identity
from dddmvc.data.corpus import Recording, gather, held_out
from dddmvc.data.crops import Cropping, Crops, Tensors, Utterance
from dddmvc.data.extraction import extract, worker_options
from dddmvc.features.alignments import frame_phones
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import moments
from dddmvc.features.settings import Features

_SAMPLE = 8
log = logging.getLogger(__name__)


class SpeechData(LightningDataModule):
    """Args:
    root: Folders of speech, or CSV or JSON Lines manifests with a `path` and a `speaker`.
    features: Where content and pitch come from.
    cropping: How examples are cut.
    cache: Where extracted features are kept. Runs may share it.
    batch_size: Per device.
    workers: Loader processes per device.
    validation_speakers: How many to hold out, at most a fifth of the corpus's, or a list of names.
    validation_batches: How many fixed batches to validate on.
    recordings_per_speaker: Use only each speaker's first ones. By default all.
    seed: Of the data order.
    test_sets: Also train on the dev and test sets of LibriSpeech, LibriTTS and Common Voice.
    alignments: A folder of TextGrid files named after the recordings, for a stage that reads phones.
    """

    def __init__(
        self,
        root: list[Path] | Path,
        features: Features = Features(),
        cropping: Cropping = Cropping(),
        cache: Path = Path("runs/cache"),
        batch_size: int = 16,
        workers: int = 0,
        validation_speakers: int | list[str | int] = 10,
        validation_batches: int = 8,
        recordings_per_speaker: int | None = None,
        seed: int = 0,
        test_sets: bool = False,
        alignments: Path | None = None,
    ) -> None:
        super().__init__()
        require_range("data.batch_size", batch_size, 1, 10**6)
        self.roots = [local(path) for path in (root if isinstance(root, list) else [root])]
        self.features, self.cropping = features, cropping
        self.cache = FeatureCache(local(cache), features)
        self.batch_size, self.workers, self.seed = batch_size, workers, seed
        self.validation_speakers, self.validation_batches = validation_speakers, validation_batches
        self.recordings_per_speaker, self.test_sets = recordings_per_speaker, test_sets
        self.alignments = alignments and local(alignments)
        self.overfit_batches = 0
        """If not 0, so many batches are trained on over and over, and also validated on."""
        self.left_out = 0
        self._recordings: list[Recording] = []

    def __str__(self) -> str:
        return ", ".join(map(str, self.roots))

    def recordings(self) -> list[Recording]:
        if not self._recordings:
            by_speaker = defaultdict(list)
            for recording in self._without_test_sets(gather(self.roots)):
                by_speaker[recording.speaker].append(recording)
            self._recordings = [r for own in by_speaker.values() for r in own[: self.recordings_per_speaker]]
        return self._recordings

    def _without_test_sets(self, found: list[Recording]) -> list[Recording]:
        """They stay if they are asked for, named for validation, or all that there is."""
        if self.test_sets or all(recording.reserved for recording in found):
            return found
        named = set() if isinstance(self.validation_speakers, int) else self.held_out(found)
        kept = [recording for recording in found if not recording.reserved or recording.speaker in named]
        self.left_out = len(found) - len(kept)
        return kept

    def held_out(self, spoken: Iterable[Recording | Utterance]) -> set[str]:
        speakers = {item.speaker for item in spoken}
        if isinstance(self.validation_speakers, int):
            return held_out(speakers, self.validation_speakers)
        named = set(map(str, self.validation_speakers))
        if missing := named - speakers:
            raise InputError(f"{self}: it has no speech by the validation speaker {min(missing)}")
        if named == speakers:
            raise InputError(f"{self}: data.validation_speakers leaves nobody to train on")
        return named

    def sample(self, device: torch.device) -> SpeechData:
        """The same settings on a few usable recordings from all over the corpus, with their features."""
        recordings = self.recordings()
        sample = SpeechData(self.roots, self.features, self.cropping, self.cache.folder, self.batch_size)
        stride, streams = -(-len(recordings) // _SAMPLE), self.cropping.streams()
        for few in (recordings[first::stride] for first in range(stride)):
            if keys := extract(self.cache, [recording.path for recording in few], streams, device):
                sample._recordings = [recording for recording in few if recording.path in keys]
                sample.validation_speakers, sample.alignments = 0, self.alignments
                return sample
        raise InputError(f"{self}: none of its {len(recordings)} audio files is usable")

    def estimate(self, sample: SpeechData) -> tuple[float, float]:
        """Hours of speech and bytes of features, scaled up from a sample by the sizes of the files."""
        whole, part = (
            sum(r.path.stat().st_size for r in data.recordings() if r.path.exists())
            for data in (self, sample)
        )
        keys, streams = [identity(r.path) for r in sample.recordings()], self.cropping.streams()
        hours = sum(len(self.cache.read(key, PITCH)) for key in keys) / FRAME_RATE / 3600
        size = sum(self.cache.read(key, stream).nbytes for key in keys for stream in streams)
        return hours * whole / part, size * whole / part

    def content_width(self) -> int:
        """Ask a `sample`, whose features are cached."""
        for stream in self.cropping.content_streams():
            return int(self.cache.read(identity(self.recordings()[0].path), stream).shape[-1])
        return ContentEncoder(self.features).width

    def prepare(
        self, recordings: Sequence[Recording], device: torch.device, rank: int = 0, ranks: int = 1
    ) -> list[Utterance]:
        """Cache the recordings' features and list the usable ones."""
        paths = [recording.path for recording in recordings]
        keys = extract(self.cache, paths, self.cropping.streams(), device, self.workers, rank, ranks)
        if not keys:
            raise InputError(f"{self}: none of its {len(paths)} audio files is usable")
        usable, utterances = [recording for recording in recordings if recording.path in keys], []
        for recording in usable:
            contour = torch.from_numpy(np.array(self.cache.read(keys[recording.path], PITCH)))
            utterances.append(
                Utterance(keys[recording.path], recording.speaker, len(contour), moments(contour))
            )
        if self.alignments is None:
            return utterances
        phones = frame_phones(
            self.alignments, [(r.path, u.frames) for r, u in zip(usable, utterances, strict=True)]
        )
        return [replace(utterance, phones=own) for utterance, own in zip(utterances, phones, strict=True)]

    def index(self, device: torch.device, rank: int, ranks: int) -> list[Utterance]:
        """Prepare the whole corpus, and note which it is."""
        utterances = self.prepare(self.recordings(), device, rank, ranks)
        listing = repr([(utterance.speaker, utterance.frames) for utterance in utterances])
        self.corpus_id = hashlib.sha256(listing.encode()).hexdigest()
        return utterances

    def setup(self, stage: str) -> None:
        trainer = self._attached()
        strategy = trainer.strategy
        for _ in range(2):  # The second time, a file that one rank failed to read is in the others' cache.
            utterances = self.index(strategy.root_device, trainer.global_rank, trainer.world_size)
            if strategy.reduce_boolean_decision(strategy.broadcast(self.corpus_id) == self.corpus_id):
                break
        else:
            raise InputError(f"{self}: the ranks find different recordings in it")
        unseen = self.held_out(utterances)
        if unseen != self.held_out(self.recordings()) and trainer.is_global_zero:
            log.info(
                "Some speakers have no usable file, so these are held out: %s", ", ".join(sorted(unseen))
            )
        training = [utterance for utterance in utterances if utterance.speaker not in unseen]
        validation = [utterance for utterance in utterances if utterance.speaker in unseen]
        self.training = self.crops(training, self.cropping)
        self.validation = self.crops(validation, replace(self.cropping, warp=0)) if unseen else None
        if self.overfit_batches:
            self.validation = self.training

    def crops(self, utterances: list[Utterance], cropping: Cropping) -> Crops:
        return Crops(self.cache, utterances, cropping, self.seed)

    def train_dataloader(self) -> DataLoader[Tensors]:
        batches = _Remaining(self._attached(), self.batch_size, self.overfit_batches)
        return DataLoader(
            self.training,
            batch_sampler=batches,
            pin_memory=torch.cuda.is_available(),
            worker_init_fn=_outlast_signals,
            **worker_options(self.workers),
        )

    def val_dataloader(self) -> DataLoader[Tensors] | list[DataLoader[Tensors]]:
        """The same few batches on every rank. A corpus of one speaker has none."""
        if self.validation is None:
            return []
        batches = min(self.validation_batches, self.overfit_batches or self.validation_batches)
        return DataLoader(self.validation, self.batch_size, sampler=range(self.batch_size * batches))

    def transfer_batch_to_device(self, batch: Tensors, device: torch.device, dataloader_idx: int) -> Tensors:
        """The examples' numbers seed the step, so they stay on the CPU, where reading them costs no wait."""
        moved: Tensors = super().transfer_batch_to_device(batch, device, dataloader_idx)
        return moved | {"number": batch["number"]}

    def state_dict(self) -> dict[str, Any]:
        return {"corpus": self.corpus_id, "speaker_pitch_moments": self.training.speaker_moments}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["corpus"] != self.corpus_id:
            raise InputError(
                f"{self}: not the recordings that this run began with; give a new --output, "
                "and --init to start from the run's weights"
            )

    def _attached(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer


def _outlast_signals(worker: int) -> None:
    """A signal may reach every process of a job, and a dead worker would keep the trainer from saving."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(120))


class _Remaining:
    """This rank's example numbers from the trainer's current step on, a batch at a time."""

    def __init__(self, trainer: Trainer, batch_size: int, cycle: int) -> None:
        self.trainer, self.batch_size, self.cycle = trainer, batch_size, cycle

    def __iter__(self) -> Iterator[list[int]]:
        trainer = self.trainer
        for batch in itertools.count(trainer.global_step * trainer.accumulate_grad_batches):
            batch = batch % self.cycle if self.cycle else batch
            first = (batch * trainer.world_size + trainer.global_rank) * self.batch_size
            yield list(range(first, first + self.batch_size))
