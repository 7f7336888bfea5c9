"""The options that choose a preset and its run. Nothing here imports PyTorch."""

from argparse import ArgumentParser

from dddmvc.files import local


def add_preset(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Any setting can be overridden: --data.batch_size 8, "
        "--trainer.max_steps 100, --seed 1. These reach every stage; --model.* reaches the last."
    )
    parser.add_argument("--config", action="append", required=True, help="a preset, then any overlays")
    parser.add_argument(
        "--data.root", dest="roots", action="extend", nargs="+", help="folders of speech, or manifests"
    )
    parser.add_argument(
        "--stage", action="append", choices=["pitch", "vocoder", "dddm"], help="only this; repeatable"
    )
    parser.add_argument("--output", type=local, help="the run's folder (default: runs/PRESET)")
    parser.add_argument(
        "--init", help="a saved model to fine-tune; only its DDDM unless --stage says otherwise"
    )
    parser.add_argument("--parts", help="a saved model that supplies the parts whose stages are not run")
    parser.add_argument("--ckpt_path", type=local, help="a checkpoint to go on from, into a new --output")
    parser.add_argument("--print_config", action="store_true", help="print every stage's settings and stop")
