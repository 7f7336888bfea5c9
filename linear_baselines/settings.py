"""What can be set when fitting. Nothing here imports PyTorch."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from dddmvc.common.errors import SettingError, require_range

METHODS = ("linear", "gmm", "knn", "orthogonal", "bias", "lasso", "factorised")


def _setting(default: Any, kind: type, text: str) -> Any:
    return field(default=default, metadata={"type": kind, "help": text})


@dataclass(frozen=True)
class Settings:
    method: str = _setting("linear", str, f"one of {', '.join(METHODS)}")
    neighbours: int = _setting(1, int, "how many nearest frames each is matched with; 4 for knn")
    bidirectional: bool = _setting(False, bool, "also match each target frame with its nearest source frames")
    parallel: bool = _setting(False, bool, "match only within files of the same name")
    bias: bool = _setting(True, bool, "fit an offset as well as a matrix")
    ridge: float = _setting(800.0, float, "regularisation, worth this many frames; more with little speech")
    alpha: float | None = _setting(None, float, "instead, the papers' absolute ridge or lasso weight")
    towards: float = _setting(1.0, float, "the ridge pulls the matrix to this multiple of the identity")
    restore: bool = _setting(True, bool, "give a regression's output the covariance of the target's frames")
    components: int = _setting(2, int, "of the GMM")
    covariance: Literal["full", "diagonal"] = _setting("full", str, "of the GMM: full or diagonal")
    iterations: int = _setting(8, int, "of EM, at most")
    tolerance: float = _setting(1e-3, float, "EM stops when its objective gains less than this share")
    rank: int = _setting(100, int, "of the factorisation")
    max_frames: int | None = _setting(None, int, "use only each speaker's first frames")
    vad: bool = _setting(False, bool, "trim silence from both ends of each file")
    seed: int = _setting(0, int, "of the GMM's start and the vocoder's noise")

    def __post_init__(self) -> None:
        for name, allowed in (("method", METHODS), ("covariance", ("full", "diagonal"))):
            if getattr(self, name) not in allowed:
                raise SettingError(f"{name} {getattr(self, name)!r} is not one of {', '.join(allowed)}")
        require_range("value of towards", self.towards, 0, 1)
        for name in (
            "ridge",
            "alpha",
            "iterations",
            "tolerance",
            "neighbours",
            "components",
            "rank",
            "max_frames",
        ):
            if (value := getattr(self, name)) is not None:
                require_range(f"value of {name}", value, int(name in _POSITIVE), 10**9)

    @classmethod
    def of(cls, method: str = "linear", as_published: bool = False, **changes: Any) -> Settings:
        """Our defaults or the paper's own for `method`, with those changes that are not None."""
        if unknown := changes.keys() - {setting.name for setting in fields(cls)}:
            raise SettingError(f"there is no setting called {min(unknown)}")
        published = _PUBLISHED | _PUBLISHED_BY_METHOD.get(method, _LINEAR_VC) if as_published else {}
        return replace(
            cls(method, neighbours=4 if method == "knn" else 1),
            **published | {name: value for name, value in changes.items() if value is not None},
        )


_POSITIVE = ("neighbours", "components", "rank", "max_frames")
_PUBLISHED: dict[str, Any] = {
    "ridge": 0.0,
    "towards": 0.0,
    "restore": False,
    "iterations": 100,
    "tolerance": 1e-6,
}
_LINEAR_VC: dict[str, Any] = {"neighbours": 1, "bidirectional": False, "bias": False, "max_frames": 8192}
_PUBLISHED_BY_METHOD: dict[str, dict[str, Any]] = {
    "gmm": {"vad": True, "neighbours": 4, "bidirectional": True},
    "knn": {"vad": True},
    "lasso": _LINEAR_VC | {"alpha": 0.3},
}
