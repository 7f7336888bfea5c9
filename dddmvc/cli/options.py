"""Options that several commands share. Nothing here imports PyTorch."""

from argparse import ArgumentParser
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_model(parser: ArgumentParser, known: str = "'compact' (the default)") -> None:
    parser.add_argument("--model", default="compact", help=f"{known}, or a model's or a run's folder")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_output_format(parser: ArgumentParser) -> None:
    formats = ["wav", "flac", "mp3", "m4a", "ogg", "opus"]
    parser.add_argument("--format", choices=formats, default="wav", help="of the files written into a folder")
    parser.add_argument("--rate", type=int, default=16_000, help="sample rate of the output (default: 16000)")


def add_controls(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, help="the same seed gives the same output (default: 0)"
    )
    parser.add_argument("--pitch-shift", type=float, default=0.0, metavar="SEMITONES")
    parser.add_argument("--keep-pitch", action="store_true", help="keep the source's pitch range")
    parser.add_argument("--speed", type=float, default=1.0, help="speaking rate, from 0.5 to 2")


def add_preset(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Any setting can be overridden: --data.root DIR (required), --data.batch_size 8, "
        "--trainer.max_steps 100, --seed 1. These reach every stage; --model.* reaches the last."
    )
    parser.add_argument("--config", action="append", required=True, help="a preset, then any overlays")
    parser.add_argument(
        "--stage", action="append", choices=["pitch", "vocoder", "dddm"], help="only this; repeatable"
    )
    parser.add_argument("--output", type=path, help="the run's folder (default: runs/PRESET)")
    parser.add_argument(
        "--init", help="a saved model to fine-tune; only its DDDM unless --stage says otherwise"
    )
    parser.add_argument("--print_config", action="store_true", help="print every stage's settings and stop")
