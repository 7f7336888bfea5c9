"""The `dddmvc` command. Each subcommand is a module, imported only when it runs."""

import argparse
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dddmvc.cli.options import add_plugins
from dddmvc.common.errors import InputError, describe
from dddmvc.common.plugins import load_plugins

COMMANDS = {
    "convert": "say a recording in another voice",
    "voice": "analyse reference speech into a reusable .voice file",
    "serve": "open a web page for converting",
    "train": "train a model on a folder of speech",
    "prepare": "extract a corpus's features ahead of training",
    "export": "make a model from a training checkpoint, or rewrite one",
    "import": "make a model from the official checkpoints",
    "evaluate": "score a converter, or any system's outputs",
    "ablate": "train and score a grid of settings",
    "listen": "run a blind listening test on an evaluation's audio",
}
_EXTRAS = {"speechbrain": "speechbrain"} | dict.fromkeys(
    ["rapidfuzz", "resemblyzer", "speechmos", "librosa", "distillmos", "utmos_pytorch", "jinja2"],
    "'.[evaluate]'",
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "dddmvc",
        description="Zero-shot voice conversion.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see dddmvc COMMAND --help")
    options = parser.parse_args(arguments)
    module = importlib.import_module(f"{__name__}.{options.command.replace('import', 'import_')}")
    own = argparse.ArgumentParser(f"dddmvc {options.command}", description=module.__doc__, allow_abbrev=False)
    early = argparse.ArgumentParser(own.prog, add_help=False, allow_abbrev=False)
    add_plugins(early)
    add_plugins(own)
    plugins = early.parse_known_args(options.arguments)[0].plugin
    run(lambda: module.main(own, options.arguments), plugins)


def bound_kernel_caches() -> None:
    """PyTorch keeps a gigabyte of CPU kernels for past shapes, and each clip's length is a new shape."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the collector off what is imported here: it is slow to search PyTorch's many objects."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(command: Callable[[], None], plugins: Sequence[str] = ()) -> None:
    """Run a command with its notes on stderr, and a user's mistake as one line and exit status 1."""
    handler, loggers = (
        logging.StreamHandler(),
        [logging.getLogger(name) for name in ("dddmvc", "linear_baselines")],
    )
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        load_plugins(plugins)
        command()
    except (InputError, OSError) as error:
        sys.exit(f"error: {describe(error)}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        sys.exit(
            f"error: {error.name} is not installed; in the checkout, run: pip install {_EXTRAS[error.name]}"
        )
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
