"""Say a recording, a folder of them or each row of a pairs file in another voice."""

from argparse import ArgumentParser
from functools import lru_cache
from pathlib import Path

from dddmvc.cli import bound_kernel_caches, quick_imports
from dddmvc.cli.options import add_controls, add_model, add_output_format, add_sampling, path
from dddmvc.diffusion.sampling import OPTIONS

_PASSED_ON = (*OPTIONS, "seed", "pitch_shift", "keep_pitch", "speed", "blend_weight")


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--source", type=path, help="an audio file or a folder")
    parser.add_argument(
        "--reference", type=path, nargs="+", help="speech in the wanted voice, or a .voice file"
    )
    parser.add_argument("--output", type=path, help="a file, or a folder if the source is one")
    parser.add_argument(
        "--pairs", type=path, help="instead, a CSV with the columns source, reference, output"
    )
    add_model(parser)
    parser.add_argument("--adapt", action="store_true", help="fit to the reference first, for a closer voice")
    add_sampling(parser)
    parser.add_argument(
        "--seed", type=int, default=0, help="the same seed gives the same output (default: 0)"
    )
    add_controls(parser)
    parser.add_argument("--blend", type=path, nargs="+", metavar="REFERENCE", help="a second voice to mix in")
    parser.add_argument("--blend-weight", type=float, default=0.5, help="its share (default: 0.5)")
    add_output_format(parser)
    options = parser.parse_args(arguments)
    given = [value is not None for value in (options.source, options.reference, options.output)]
    if any(given) if options.pairs else not all(given):
        parser.error("give either --source, --reference and --output, or --pairs")
    bound_kernel_caches()

    with quick_imports():
        from dddmvc.conversion.converter import VoiceConverter
        from dddmvc.conversion.jobs import Job, Worklist
        from dddmvc.conversion.source import Wave
        from dddmvc.conversion.voice import Voice

    if options.pairs:
        batch = Worklist.of_pairs(options.pairs)
    else:
        batch = Worklist.of_source(options.source, options.reference, options.output, options.format)
    batch.check(options.rate, options.blend or [])
    converter = VoiceConverter.from_pretrained(options.model, options.device, options.precision)
    rate = options.rate or converter.output_rate
    settings = {name: getattr(options, name) for name in _PASSED_ON}
    blend = converter.voice(options.blend, options.adapt) if options.blend else None

    @lru_cache(maxsize=1)
    def voice(references: tuple[Path, ...]) -> Voice:
        return converter.voice([*references], options.adapt)

    def convert(job: Job) -> Wave:
        return converter.convert(
            job.source, voice(job.references), blend=blend, rate=rate, progress=True, **settings
        )

    if not options.pairs:
        voice(batch.jobs[0].references)  # If the one voice is unusable, say so once.
    batch.run(convert, rate)
