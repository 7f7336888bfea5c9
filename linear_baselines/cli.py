"""`python -m linear_baselines`. PyTorch is imported only once the arguments are known to be good."""

import logging
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from dddmvc.cli import bound_kernel_caches, run
from dddmvc.cli.options import add_controls, add_hardware, add_output_format, add_plugins, path
from dddmvc.cli.presets import add_preset, planned
from linear_baselines.settings import Settings

if TYPE_CHECKING:
    from linear_baselines.converter import FittedConverter

log = logging.getLogger(__name__)


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m linear_baselines", description="LinearVC, SSL-GMMVC and kNN-VC.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    fit, convert, analyze, import_, train = (
        commands.add_parser(f.__name__.strip("_"), help=f.__doc__, description=f.__doc__, allow_abbrev=False)
        for f in _COMMANDS
    )
    for command, function in zip((fit, convert, analyze, import_, train), _COMMANDS, strict=True):
        command.set_defaults(function=function)
        add_plugins(command)
    fit.add_argument("--output", type=path, required=True, help="a name ending in .safetensors")
    convert.add_argument("--source", type=path, required=True, help="an audio file or a folder")
    convert.add_argument(
        "--output", type=path, required=True, help="a file, or a folder if the source is one"
    )
    analyze.add_argument("--output", type=path, required=True, help="a folder for the figures")
    for command in (convert, analyze):
        command.add_argument("--fitted", type=path, help="a file that `fit` wrote, instead of fitting now")
    for command in (fit, convert, analyze):
        _add_fitting(command)
    add_controls(convert)
    convert.add_argument(
        "--loudness", type=float, metavar="LUFS", help="kNN-VC uses -16 (default: the source's)"
    )
    add_output_format(convert)
    import_.add_argument("--vocoder", type=path, required=True, help="prematch_g_02500000.pt")
    import_.add_argument(
        "--encoder", help="a local copy of WavLM-Large (default: download it when first used)"
    )
    import_.add_argument("--output", type=path, required=True, help="a folder, to give as --model")
    add_preset(train)

    options, overrides = parser.parse_known_args(arguments)
    if overrides and options.function is not _train:
        parser.error(f"unrecognised arguments: {' '.join(overrides)}")
    if hasattr(options, "target_speech") and bool(options.target_speech) == bool(
        getattr(options, "fitted", None)
    ):
        parser.error("give either --target-speech, to fit, or --fitted")
    options.overrides = overrides
    if options.function is not _train:
        bound_kernel_caches()
    run(lambda: options.function(options), options.plugin)


def _add_fitting(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--source-speech", type=path, nargs="+", default=[], help="the source speaker's files or folders"
    )
    parser.add_argument("--target-speech", type=path, nargs="+", default=[], help="the target speaker's")
    parser.add_argument(
        "--other-speakers", type=path, nargs="+", default=[], help="a folder each, for the factorisation"
    )
    parser.add_argument("--model", help="the feature space: compact (the default), paper or a folder")
    add_hardware(parser, "of the encoder; auto: bfloat16 if the hardware has it, unless --as-published")
    parser.add_argument(
        "--cache", type=path, default="~/.cache/dddmvc", help="for features (default: %(default)s)"
    )
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--as-published", action="store_true", help="start from the paper's settings, not ours"
    )
    for setting in fields(Settings):
        flag, kind = f"--{setting.name.replace('_', '-')}", setting.metadata["type"]
        text = setting.metadata["help"] + (
            "" if setting.default is None else f" (default: {setting.default})"
        )
        if kind is bool:
            group.add_argument(flag, action=BooleanOptionalAction, help=text)
        else:
            group.add_argument(flag, type=kind, help=text)


def _converter(options: Namespace) -> FittedConverter:
    from linear_baselines.converter import FittedConverter
    from linear_baselines.space import FeatureSpace, precision_for

    if getattr(options, "fitted", None):
        return FittedConverter.load(
            options.fitted, options.model, options.device, options.cache, options.precision
        )
    chosen = {setting.name: getattr(options, setting.name) for setting in fields(Settings)}
    settings = Settings.of(chosen.pop("method") or "linear", options.as_published, **chosen)
    precision = precision_for(options.precision, options.as_published)
    space = FeatureSpace(options.model or "compact", options.device, options.cache, precision)
    return FittedConverter.fit(
        space, settings, options.source_speech, options.target_speech, options.other_speakers
    )


def _speech(options: Namespace) -> list[Path]:
    return [*options.source_speech, *options.target_speech, *options.other_speakers]


def _fit(options: Namespace) -> None:
    """Fit a converter from one speaker to another and save it."""
    from dddmvc.conversion.jobs import guard_audio
    from linear_baselines.converter import check_output
    from linear_baselines.space import vocoder_file

    guard_audio([vocoder_file(options.model or "compact"), *_speech(options)]).claim(options.output)
    check_output(options.output)
    _converter(options).save(options.output)
    log.info("Wrote %s", options.output)


def _convert(options: Namespace) -> None:
    """Convert a file or a folder."""
    from dddmvc.conversion.jobs import Worklist
    from linear_baselines.loudness import check_loudness

    check_loudness(options.loudness)
    batch = Worklist.of_source(options.source, [], options.output, options.format)
    batch.check(options.rate, _speech(options))
    controls = {name: getattr(options, name) for name in ("pitch_shift", "keep_pitch", "speed", "loudness")}
    converter = _converter(options)
    rate = options.rate or converter.output_rate
    batch.run(
        lambda job: converter.convert(
            job.source, seed=options.seed or 0, rate=rate, progress=True, **controls
        ),
        rate,
    )


def _analyze(options: Namespace) -> None:
    """Draw a converter's matrices and spectra, and a GMM's components over --source-speech."""
    from linear_baselines.analysis import analyse

    for file in analyse(_converter(options), options.output, options.source_speech):
        log.info("Wrote %s", file)


def _import(options: Namespace) -> None:
    """Make a feature space from kNN-VC's released vocoder."""
    from dddmvc.weights.parts import require_no_model
    from linear_baselines.space import import_knn_vocoder

    require_no_model(options.output)
    import_knn_vocoder(options.vocoder, options.encoder).save(options.output)
    log.info("Wrote %s", options.output)


def _train(options: Namespace) -> None:
    """Train a vocoder on content features, half of them prematched."""
    from dddmvc.training.pipeline import fit
    from linear_baselines.prematch import PrematchedData

    fit(planned(options, options.overrides, PrematchedData))


_COMMANDS = (_fit, _convert, _analyze, _import, _train)
