"""The exceptions that users are meant to read."""


class InputError(ValueError):
    """A file or setting cannot be used. The message is one line naming it and the cause."""


class SettingError(InputError):
    """A fault that no other input would escape, so that a batch stops at once."""


def require_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise SettingError(f"the {what} must be from {lowest} to {highest}, not {value}")


def describe(error: InputError | OSError) -> str:
    """One line naming the file and the cause."""
    return (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )
