"""Opening what format 1 stored. It knew only the DDDM, whose pitch VQ-VAE had a file of its own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dddmvc.backbones.base import BACKBONE
from dddmvc.common.errors import InputError
from dddmvc.networks.registry import describe
from dddmvc.weights.container import Header, checksum

OLD_KIND, SEPARATE_KIND = "dddm", "pitch"
_TELLING_SETTINGS = {"mixup": OLD_KIND, "frames": "vocoder", "commitment": SEPARATE_KIND}


def file_in_use(path: Path) -> Path:
    """A part's file, under its old name if that is the one that exists."""
    old = path.with_stem(OLD_KIND)
    return old if path.stem == BACKBONE and old.exists() and not path.exists() else path


def joined(
    header: Header, tensors: Mapping[str, Tensor], pitch: nn.Module, pitch_speakers: list[str]
) -> tuple[Header, dict[str, Tensor]]:
    """A DDDM's header and tensors, with those of the VQ-VAE that it was trained on."""
    state = pitch.state_dict()
    if header["codebook"] != checksum({"vectors": state["codebook.vectors"]}):
        raise InputError("the pitch codebook beside it is not the one that it was trained on")
    network = header["network"] | {SEPARATE_KIND: describe(pitch)}
    header = header | {"network": network, "speakers": sorted({*header["speakers"], *pitch_speakers})}
    return header, dict(tensors) | {f"{SEPARATE_KIND}.{name}": tensor for name, tensor in state.items()}


def upgraded_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A config under today's names. One that a stage saved gains its `stage` and `part`."""
    settings = dict(_renamed(settings))
    if "stages" in settings or not {"seed", "wandb", "trainer", "model", "data"} <= settings.keys():
        return settings
    told = (stage for name, stage in _TELLING_SETTINGS.items() if name in settings["model"])
    if stage := settings.get("stage") or next(told, None):
        settings["model"].pop("parts", None)
        settings["data"].setdefault("test_sets", True)
        return {"stage": stage, "part": BACKBONE if stage == OLD_KIND else stage} | settings
    return settings


def upgraded_name(setting: str) -> str:
    """A dotted name, or a word of a command line that starts with one."""
    return re.sub(r"^((--)?data\.cropping\.)disguise\b", r"\1warp", setting)


def _renamed(tree: Any, within: str = "") -> Any:
    if within == "class_path" and str(tree).startswith(("dddmvc.networks.", "dddmvc.model.")):
        return tree.rpartition(".")[2]  # The class has moved, and is found by its name.
    if not isinstance(tree, dict):
        return tree
    renames = {"disguise": "warp"} if within == "cropping" else {}
    return {renames.get(name, name): _renamed(value, name) for name, value in tree.items()}
