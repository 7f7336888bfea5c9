"""Training data for a vocoder that will be given converted frames."""

import numpy as np
import torch

from dddmvc.data.cache import CONTENT, digest
from dddmvc.data.crops import Cropping, Crops, Utterance
from dddmvc.data.module import SpeechData
from linear_baselines.matching import Neighbours

_MIN_POOL, _MAX_POOL = 2_000, 20_000


class PrematchedData(SpeechData):
    """Half of the crops are kNN-VC's "prematched" frames, rebuilt from the speaker's other speech."""

    def crops(self, utterances: list[Utterance], cropping: Cropping) -> Crops:
        crops = super().crops(utterances, cropping)
        stream = f"prematched{digest([utterance.key for utterance in utterances])[:8]}"
        for own in crops.by_speaker.values():
            self._prematch(own, stream)
        crops.content_streams = [CONTENT, stream]
        return crops

    def _prematch(self, own: list[Utterance], stream: str) -> None:
        pending = [utterance for utterance in own if self.cache.missing(utterance.key, [stream])]
        device = self._attached().strategy.root_device
        frames = {u.key: torch.from_numpy(np.array(self.cache.read(u.key, CONTENT))) for u in own if pending}
        for utterance in pending:
            content = frames[utterance.key].to(device, torch.float32)
            others = [other for key, other in frames.items() if key != utterance.key]
            if sum(map(len, others)) >= _MIN_POOL:
                content = Neighbours(torch.cat(others)[:_MAX_POOL].to(device), torch.tensor(4))(content)
            self.cache.write(utterance.key, stream, content)
