"""Makes a project's function or class into a function over plain values, as a component gives to `run`."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from ppl.typelang.scalars import place_of
from ppl.typelang.types import Var
from ppl.typelang.values import to_json
from ppl.worker import Invalid, config, event_loop, project
from ppl.worker.hints.forms import Refusal
from ppl.worker.hints.leaves import UPLOADS
from ppl.worker.hints.settings import load_settings
from ppl.worker.hints.signature import Signature, spread


def start(setup: dict[str, Any]) -> tuple[Callable[[Any], Any], list[Any]]:
    """Runs the set-up. Gives the function, and the values of its module's and its object's variables."""
    # Ordinary code takes its keys and settings from the environment.
    for name, value in vars(config).items():
        if name.isupper() and value is not None:
            os.environ[name] = _variable_text(value)
    project.enter(setup["source"])
    target = project.load(setup["source"], setup["entry"])
    signature = Signature(target)
    if isinstance(target, type):
        positional, named = spread(signature.settings, load_settings(signature.settings, vars(config)))
        target = event_loop.set_up(partial(target, *positional, **named))
    scopes = getattr(target, "__dict__", {}), getattr(signature.function, "__globals__", {})
    variables = [value for scope in scopes for value in scope.values()]
    adapter = _Adapter(target, signature, setup["sources"][0])
    streaming = setup["streaming"]
    if signature.is_async:
        return adapter.stream_async if streaming else adapter.answer_async, variables
    return adapter.stream if streaming else adapter.answer, variables


def _variable_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_json(Var("t"))(value))


class _Adapter:
    def __init__(self, function: Callable[..., Any], signature: Signature, port: str) -> None:
        """`port` is where in the graph the function's input comes from."""
        owner, _, key = port.partition(".")
        self._place = (key,) if owner == "input" and key else ()
        self._subject = "The body" if owner == "input" else f"The value that {owner} made from the body"
        self._function, self._bind, self._dump = function, signature.bind, signature.result.convert

    def answer(self, body: Any) -> Any:
        with _Uploads():
            return self._dump(self._call(body))

    async def answer_async(self, body: Any) -> Any:
        with _Uploads():
            return self._dump(await self._call(body))

    def stream(self, body: Any) -> Iterator[Any]:
        with _Uploads():
            yield from self._dumped(self._call(body))

    async def stream_async(self, body: Any) -> AsyncIterator[Any]:
        with _Uploads():
            values = self._call(body)
            if inspect.isawaitable(values):
                values = await values
            if not hasattr(values, "__aiter__"):
                for value in self._dumped(values):
                    yield value
                return
            try:
                async for value in values:
                    yield self._dump(value)
            finally:
                if hasattr(values, "aclose"):
                    await values.aclose()

    def _dumped(self, values: Any) -> Iterator[Any]:
        try:
            yield from map(self._dump, values)
        finally:
            if hasattr(values, "close"):
                values.close()

    def _call(self, body: Any) -> Any:
        try:
            positional, named = self._bind(body)
        except Refusal as refused:
            fields: dict[str, str] = {}
            for path, problem in refused.faults:
                fields.setdefault(place_of(self._place + path), problem)
            raise Invalid(f"{self._subject} is not valid.", fields) from None
        return self._function(*positional, **named)


class _Uploads:
    """Removes the files that a call's arguments were written to."""

    def __enter__(self) -> None:
        self._folders: list[str] = []
        UPLOADS.set(self._folders)

    def __exit__(self, *_: object) -> None:
        for folder in self._folders:
            import shutil

            shutil.rmtree(folder, ignore_errors=True)
