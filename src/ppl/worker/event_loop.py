"""One event loop for a component's set-up and its calls.

A connection belongs to the loop that opened it, so calls must run on the loop that the set-up used. This file
does not import asyncio until the component does, since that takes as long as the rest of a worker's start.
"""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_MAIN_THREAD = _thread.get_ident()
_is_setting_up = False


def begin_set_up() -> None:
    """From now until `end_set_up`, `asyncio.run` leaves its loop open."""
    global _is_setting_up
    _is_setting_up = True
    if "asyncio" in sys.modules:
        _keep_loops_open(sys.modules["asyncio"])
    else:
        sys.meta_path.insert(0, _AwaitingAsyncio())


def end_set_up() -> None:
    global _is_setting_up
    _is_setting_up = False


def set_up(make: Callable[[], Any]) -> Any:
    """Calls a constructor. If it needs a running loop, as aiohttp does, it is called again inside one."""
    try:
        return make()
    except RuntimeError as error:
        if "no running event loop" not in str(error):
            raise

    async def inside() -> Any:
        return make()

    return current().run_until_complete(inside())


def current(variables: Iterable[Any] = ()) -> AbstractEventLoop:
    """The running loop, or else one that the component keeps in one of `variables`, or else the thread's."""
    import asyncio
    import warnings

    kept = (each for each in variables if issubclass(type(each), asyncio.AbstractEventLoop))
    idle = next((each for each in kept if not each.is_closed() and not each.is_running()), None)
    if loop := asyncio._get_running_loop() or idle:
        return loop
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = None
    if loop is None or loop.is_closed() or loop.is_running():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    return loop


def prepare_to_run(loop: Any) -> Callable[[], None] | None:
    """What runs the loop for ever, or None if it cannot be run from here."""
    import asyncio

    if not loop.is_running():
        asyncio.set_event_loop(loop)
        return loop.run_forever  # type: ignore[no-any-return]
    if not hasattr(loop, "_run_once"):
        return None

    def run_inside() -> None:
        # `run` was called in an `async def main()`. It must not return, or main would close what it opened,
        # and asyncio has no public way to go on with a loop from inside one of its tasks.
        if task := asyncio.current_task():
            asyncio._leave_task(loop, task)
        try:
            while True:
                loop._run_once()
        finally:
            if task:
                asyncio._enter_task(loop, task)

    return run_inside


def _keep_loops_open(asyncio: Any) -> None:
    original = asyncio.run

    def run(main: Any, **options: Any) -> Any:
        if not _is_setting_up or _thread.get_ident() != _MAIN_THREAD or asyncio._get_running_loop():
            return original(main, **options)
        return current().run_until_complete(main)

    asyncio.run = run


class _AwaitingAsyncio:
    """An import hook that acts once, when asyncio has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "asyncio":
            return None
        from importlib.util import find_spec

        # A new list, because an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            _keep_loops_open(module)

        spec.loader.exec_module = exec_module
        return spec
