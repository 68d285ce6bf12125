"""What a component imports. This package runs in the component's environment: standard library only."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

__all__ = ["config", "run"]


class Config(SimpleNamespace):
    """The vertex's parameters and the paths of its bound files, as attributes or by key."""

    def __getattr__(self, key: str) -> Any:
        known = ", ".join(sorted(vars(self))) or "nothing"
        raise AttributeError(f"config has no {key!r}; component.yml declares {known}")

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)


config = Config()

_STATELESS: Any = object()
# Set by the worker process before the component's code runs.
_serve: Callable[[Callable[..., Any], tuple[Any, ...]], None] | None = None


def run(process: Callable[..., Any], initial_state: Any = _STATELESS) -> None:
    """Answer calls with `process` until the deployment stops.

    Outside a worker this returns at once, so a component's own tests can import its module.
    """
    if _serve is not None:
        _serve(process, () if initial_state is _STATELESS else (initial_state,))
