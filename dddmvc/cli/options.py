"""Options that several commands share. Nothing here imports PyTorch."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any, get_args

from dddmvc.common.files import local
from dddmvc.common.yaml_files import parse_value
from dddmvc.diffusion.sampling import OPTIONS


def path(text: str) -> Path:
    return local(text)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", default="compact", help="compact (the default), or a model's or a run's folder"
    )
    add_hardware(parser, "auto: bfloat16 if the hardware has it and the model was trained in it")


def add_plugins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="your own code to import; repeatable",
    )


def add_sampling(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("sampling, by default as the model says")
    for name, option in OPTIONS.items():
        values: dict[str, Any] = (
            {"choices": choices} if (choices := get_args(option.type)) else {"type": option.type}
        )
        group.add_argument(f"--{name.replace('_', '-')}", help=option.metadata["help"], **values)


def add_hardware(parser: ArgumentParser, auto: str) -> None:
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto", help=auto)
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_output_format(parser: ArgumentParser) -> None:
    formats = ["wav", "flac", "mp3", "m4a", "ogg", "opus"]
    parser.add_argument("--format", choices=formats, default="wav", help="of the files written into a folder")
    parser.add_argument("--rate", type=int, help="sample rate of the output (default: the vocoder's own)")


def add_controls(parser: ArgumentParser) -> None:
    parser.add_argument("--pitch-shift", type=float, default=0.0, metavar="SEMITONES")
    parser.add_argument("--keep-pitch", action="store_true", help="keep the source's pitch range")
    parser.add_argument("--speed", type=float, default=1.0, help="speaking rate, from 0.5 to 2")


def setting(text: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value read as YAML."""
    name, value = text.split("=", 1)
    return name, parse_value(value)
