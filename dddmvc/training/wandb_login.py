"""Whether Weights & Biases may be online, and where `wandb sync` finds what was not."""

import os
from contextlib import suppress
from pathlib import Path

import wandb
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from dddmvc.common.errors import InputError


def wandb_mode() -> str:
    """The mode that the user set, else online with a login and offline without. No server is asked."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Crash reports would be sent even offline.
    if mode := os.environ.get("WANDB_MODE"):
        return mode
    settings = wandb_setup.singleton().settings
    return "offline" if settings.mode == "online" and not _logged_in(settings.base_url) else settings.mode


def _logged_in(host: str) -> bool:
    try:  # The look-up behind `wandb.login`, which would go on to call the server.
        return bool(
            wbauth.authenticate_session(host=host, source="dddmvc", prompt=False, update_session=False)
        )
    except wandb.errors.AuthenticationError as error:
        raise InputError(f"W&B login: {error}") from None


def offer_for_sync(run: wandb.Run) -> None:
    """Link an offline run's folder into `./wandb`, where a bare `wandb sync` looks."""
    if run.settings.mode in ("offline", "dryrun"):
        folder, links = Path(run.settings.sync_dir), Path(wandb_setup.singleton().settings.wandb_dir)
        with suppress(OSError):  # It is there already, or this is no place to write.
            links.mkdir(exist_ok=True)
            (links / folder.name).symlink_to(folder.resolve(), target_is_directory=True)
