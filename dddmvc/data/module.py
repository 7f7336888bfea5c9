"""The DataModule that every trainer, and every baseline, reads speech through."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from dddmvc.data.cache import PITCH, FeatureCache
from dddmvc.data.corpus import Recording, held_out, scan
from dddmvc.data.crops import Batch, Cropping, Crops, Utterance
from dddmvc.data.extraction import extract, worker_options
from dddmvc.errors import InputError
from dddmvc.features.pitch import moments
from dddmvc.features.settings import Features


class SpeechData(LightningDataModule):
    """Args:
    root: A folder of speech.
    features: Where content and pitch come from.
    cropping: How examples are cut.
    cache: Where extracted features are kept. Runs may share it.
    batch_size: Per device.
    workers: Loader processes per device.
    validation_speakers: How many to hold out, at most a fifth of the corpus's.
    validation_batches: How many fixed batches to validate on.
    recordings_per_speaker: Use only each speaker's first ones. By default all.
    seed: Of the data order.
    """

    def __init__(
        self,
        root: Path,
        features: Features = Features(),
        cropping: Cropping = Cropping(),
        cache: Path = Path("runs/cache"),
        batch_size: int = 16,
        workers: int = 0,
        validation_speakers: int = 10,
        validation_batches: int = 8,
        recordings_per_speaker: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.root, self.features, self.cropping = root.expanduser(), features, cropping
        self.cache = FeatureCache(cache.expanduser(), features)
        self.batch_size, self.workers, self.seed = batch_size, workers, seed
        self.validation_speakers, self.validation_batches = validation_speakers, validation_batches
        self.recordings_per_speaker = recordings_per_speaker

    def recordings(self) -> list[Recording]:
        by_speaker = defaultdict(list)
        for recording in scan(self.root):
            by_speaker[recording.speaker].append(recording)
        return [recording for own in by_speaker.values() for recording in own[: self.recordings_per_speaker]]

    def prepare(
        self, recordings: Sequence[Recording], device: torch.device, rank: int = 0, ranks: int = 1
    ) -> list[Utterance]:
        """Cache the recordings' features and list the usable ones."""
        paths = [recording.path for recording in recordings]
        keys = extract(self.cache, paths, self.cropping.streams(), device, self.workers, rank, ranks)
        if not keys:
            raise InputError(f"{self.root}: none of its {len(paths)} audio files is usable")
        utterances = []
        for recording in recordings:
            if key := keys.get(recording.path):
                contour = torch.from_numpy(np.array(self.cache.read(key, PITCH)))
                utterances.append(Utterance(key, recording.speaker, len(contour), moments(contour)))
        return utterances

    def setup(self, stage: str) -> None:
        trainer = self._attached()
        device = trainer.strategy.root_device
        utterances = self.prepare(self.recordings(), device, trainer.global_rank, trainer.world_size)
        listing = repr([(utterance.speaker, utterance.frames) for utterance in utterances])
        self.corpus_id = hashlib.sha256(listing.encode()).hexdigest()
        unseen = held_out((utterance.speaker for utterance in utterances), self.validation_speakers)
        training = [utterance for utterance in utterances if utterance.speaker not in unseen]
        validation = [utterance for utterance in utterances if utterance.speaker in unseen]
        self.training = self.crops(training, self.cropping)
        self.validation = self.crops(validation, replace(self.cropping, disguise=0)) if unseen else None

    def crops(self, utterances: list[Utterance], cropping: Cropping) -> Crops:
        return Crops(self.cache, utterances, cropping, self.seed)

    def train_dataloader(self) -> DataLoader[Batch]:
        batches = _Remaining(self._attached(), self.batch_size)
        return DataLoader(
            self.training,
            batch_sampler=batches,
            pin_memory=torch.cuda.is_available(),
            **worker_options(self.workers),
        )

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        """The same few batches on every rank. A corpus of one speaker has none."""
        if self.validation is None:
            return []
        return DataLoader(
            self.validation, self.batch_size, sampler=range(self.batch_size * self.validation_batches)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"corpus": self.corpus_id, "speaker_pitch_moments": self.training.speaker_moments}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["corpus"] != self.corpus_id:
            raise InputError(
                f"{self.root}: not the recordings that this run began with; give a new --output, "
                "and --init to start from the run's weights"
            )

    def _attached(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer


class _Remaining:
    """This rank's example numbers from the trainer's current step on, a batch at a time."""

    def __init__(self, trainer: Trainer, batch_size: int) -> None:
        self.trainer, self.batch_size = trainer, batch_size

    def __iter__(self) -> Iterator[list[int]]:
        trainer = self.trainer
        for batch in itertools.count(trainer.global_step * trainer.accumulate_grad_batches):
            first = (batch * trainer.world_size + trainer.global_rank) * self.batch_size
            yield list(range(first, first + self.batch_size))
