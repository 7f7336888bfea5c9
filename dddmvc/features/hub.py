"""Finding a pretrained model's files: in a folder, in the Hugging Face cache, or else on the Hub."""

from pathlib import Path

from dddmvc.common.errors import SettingError


def model_file(model: str, name: str) -> Path:
    """A cached file needs no network."""
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise unreadable(model, f"it has no {name}")
        return folder / name

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise unreadable(model, error) from None


def unreadable(model: str, cause: object) -> SettingError:
    reason = str(cause).strip().splitlines()[0]
    return SettingError(f"content encoder {model}: cannot be downloaded or read ({reason})")
