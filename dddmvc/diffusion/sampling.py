"""The sampling options. Models, commands, the page and evaluation all take them from here."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from dddmvc.common.errors import SettingError, require_range

SamplerName = Literal["ml", "em", "pf"]


def _option(default: Any, meaning: str, limits: tuple[float, float]) -> Any:
    return field(default=default, metadata={"help": meaning, "limits": limits})


@dataclass(frozen=True)
class Sampling:
    """How a prior becomes the final mel."""

    steps: int = _option(6, "diffusion steps; 0 gives the prior alone", (0, 1000))
    sampler: SamplerName = field(
        default="ml", metadata={"help": "maximum likelihood, Euler-Maruyama or probability flow"}
    )
    temperature: float = _option(1.0, "scales the diffusion's noise", (0, 2))
    guidance: float = _option(0.0, "pushes the result away from an average voice", (0, 10))
    pause_db: float = _option(0.0, "turns down the noise in pauses", (0, 60))

    def __post_init__(self) -> None:
        for option in fields(self):
            if limits := option.metadata.get("limits"):
                require_range(f"setting {option.name}", getattr(self, option.name), *limits)

    def changed(self, **settings: Any) -> Self:
        """A copy with those of the settings that are not None."""
        if unknown := settings.keys() - OPTIONS.keys():
            raise SettingError(f"there is no setting called {min(unknown)}")
        return replace(self, **{name: value for name, value in settings.items() if value is not None})


OPTIONS = {option.name: option for option in fields(Sampling)}
