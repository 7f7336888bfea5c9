"""Fetch a preset's content encoder and fill its feature cache. Training does whatever is left."""

import logging
from argparse import ArgumentParser

from dddmvc.cli.presets import add_preset, planned


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add_preset(parser)
    parser.add_argument("--device", help="for the content encoder (default: a GPU if there is one)")
    options, overrides = parser.parse_known_args(arguments)

    from dddmvc.audio.frames import FRAME_RATE
    from dddmvc.common.devices import choose_device
    from dddmvc.features.content import ContentEncoder
    from dddmvc.weights.parts import VOCODER

    # The last stage needs the most, so that the others find their features already there.
    stages = planned(options, overrides).stages
    for stage in reversed(stages):
        data = stage.build("data")
        if (
            stage is stages[-1]
            and stage.kind != VOCODER
            and not (data.cropping.content_streams() or data.alignments)
        ):
            ContentEncoder(data.features)  # The node that trains may have no internet.
        utterances = data.prepare(data.recordings(), choose_device(options.device))
    logging.getLogger(__name__).info(
        "%d recordings of %d speakers, %.2f hours, are cached in %s",
        len(utterances),
        len({utterance.speaker for utterance in utterances}),
        sum(utterance.frames for utterance in utterances) / FRAME_RATE / 3600,
        data.cache.folder,
    )
