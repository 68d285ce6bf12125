"""What a component imports. This package runs in the component's environment, on Python 3.9 or later."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

__all__ = ["Invalid", "config", "run"]


class Config(SimpleNamespace):
    """The vertex's parameters and the paths of its bound files, as attributes or by key."""

    def __getattr__(self, key: str) -> Any:
        known = ", ".join(sorted(vars(self))) or "nothing"
        raise AttributeError(f"config has no {key!r}; component.yml declares {known}")

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)


class Invalid(ValueError):
    """Raise it when the caller is at fault. The caller gets status 422 and the message, with no traceback.

    `fields` maps each faulty part of the body to its problem.
    """

    def __init__(self, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = dict(fields or {})


config = Config()

# Names the file from which a worker's child processes read `config`.
_CONFIG_VARIABLE = "PPL_WORKER_CONFIG"


def _inherit_config() -> None:
    from ppl.worker.codec import decode
    from ppl.worker.ndarrays import as_argument

    with open(os.environ[_CONFIG_VARIABLE], "rb") as file:
        vars(config).update(decode(file.read(), as_argument))


if os.path.exists(os.environ.get(_CONFIG_VARIABLE, "")):
    _inherit_config()

_STATELESS: Any = object()
# Set by the worker process before the component's code runs.
_serve: Callable[[Callable[..., Any], tuple[Any, ...]], None] | None = None


def run(process: Callable[..., Any], initial_state: Any = _STATELESS) -> None:
    """Answer calls with `process` until the deployment stops.

    Outside a worker this returns at once, so a component's own tests can import its module.
    """
    if _serve is not None:
        _serve(process, () if initial_state is _STATELESS else (initial_state,))
