"""Finding a pretrained model's files: in a folder, in the Hugging Face cache, or else on the Hub."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from dddmvc.common.errors import SettingError


def model_file(model: str, *names: str) -> Path:
    """The first of the named files that the model has. A cached one needs no network."""
    missing: object = f"it has no {names[0]}"
    if (folder := Path(model).expanduser()).is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise unreadable(model, missing)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    for find in (try_to_load_from_cache, hf_hub_download):
        for name in names:
            try:
                if isinstance(found := find(model, name), str):
                    return Path(found)
            except (OSError, ValueError, EntryNotFoundError) as error:
                missing = error
    raise unreadable(model, missing)


def published_tensors(model: str) -> dict[str, Tensor]:
    path = model_file(model, "model.safetensors", "pytorch_model.bin")
    tensors: dict[str, Tensor] = (
        load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    )
    return tensors


def load_published(network: nn.Module, model: str, tensors: Mapping[str, Tensor]) -> None:
    """Give a network that was built on the meta device those of the tensors that it has a place for."""
    if missing := network.state_dict().keys() - tensors.keys():
        raise unreadable(model, f"it lacks {min(missing)}")
    network.load_state_dict({name: tensors[name] for name in network.state_dict()}, assign=True)


def unreadable(model: str, cause: object) -> SettingError:
    reason = str(cause).strip().splitlines()[0]
    return SettingError(f"content encoder {model}: cannot be downloaded or read ({reason})")
