"""Makes a project's function or class into a function over plain values, as a component gives to `run`."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from ppl.typelang.scalars import native, place_of
from ppl.typelang.shapes import to_shape
from ppl.typelang.types import BYTES, Var, walk
from ppl.typelang.values import to_json
from ppl.worker import Invalid, config, event_loop, project
from ppl.worker.faults import Mismatch
from ppl.worker.function import converted, results_of
from ppl.worker.hints.files import RESULTS, CallFiles
from ppl.worker.hints.forms import Refusal
from ppl.worker.hints.settings import load_settings
from ppl.worker.hints.signature import Signature, check_digest, spread


def start(setup: dict[str, Any]) -> tuple[Callable[[Any], Any], list[Any]]:
    """Runs the set-up. Gives the function, and the values of its module's and its object's variables."""
    export_settings()
    project.enter(setup["source"])
    target = project.load(setup["source"], setup["entry"])
    signature = Signature(target, setup["takes_batches"], is_old=setup["validates"] is None)
    check_digest(signature, setup["hints_digest"])
    if signature.serializes and setup["is_last"]:
        # What pydantic wrote need not fit the type, and no later vertex relies on it.
        setup["outputs"] = [to_shape(Var("t"))]
    elif signature.result.type.is_generic and setup["is_last"] and setup["hints_digest"]:
        # The graph may have narrowed the type to that of a model, which takes more than its type says.
        setup["outputs"] = [to_shape(signature.result.type)]
    if isinstance(target, type):
        positional, named = spread(signature.settings, load_settings(signature.settings, vars(config)))
        target = event_loop.set_up(partial(target, *positional, **named))
    RESULTS.end_set_up()
    setup["takes_names"] = BYTES in walk(signature.input_type)
    scopes = getattr(target, "__dict__", {}), getattr(signature.function, "__globals__", {})
    variables = [value for scope in scopes for value in scope.values()]
    adapter = _Adapter(target, signature, setup["sources"][0])
    streaming = setup["streaming"]
    if setup["takes_batches"]:
        return adapter.answer_batch_async if signature.is_async else adapter.answer_batch, variables
    if signature.is_async:
        return adapter.stream_async if streaming else adapter.answer_async, variables
    return adapter.stream if streaming else adapter.answer, variables


def export_settings() -> None:
    """Ordinary code takes its keys and settings from the environment."""
    for name, value in vars(config).items():
        if name.isupper() and value is not None:
            os.environ[name] = _variable_text(value)


def _variable_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(to_json(Var("t"))(value), default=native)


class _Adapter:
    def __init__(self, function: Callable[..., Any], signature: Signature, port: str) -> None:
        """`port` is where in the graph the function's input comes from."""
        owner, _, key = port.partition(".")
        self._place = (key,) if owner == "input" and key else ()
        self._subject = "The body" if owner == "input" else f"The value that {owner} made from the body"
        self._function, self._signature, self._dump = function, signature, signature.result.convert

    def answer(self, body: Any) -> Any:
        with CallFiles():
            return self._dump(self._call(body))

    async def answer_async(self, body: Any) -> Any:
        with CallFiles():
            return self._dump(await self._call(body))

    def answer_batch(self, bodies: list[Any]) -> list[Any]:
        with CallFiles():
            taken, outcomes = self._load_batch(bodies)
            return self._dump_batch(self._call_batch(taken) if taken else [], len(taken), outcomes)

    async def answer_batch_async(self, bodies: list[Any]) -> list[Any]:
        with CallFiles():
            taken, outcomes = self._load_batch(bodies)
            return self._dump_batch(await self._call_batch(taken) if taken else [], len(taken), outcomes)

    def stream(self, body: Any) -> Iterator[Any]:
        with CallFiles():
            yield from self._dumped(self._call(body))

    async def stream_async(self, body: Any) -> AsyncIterator[Any]:
        with CallFiles():
            values = self._call(body)
            if inspect.isawaitable(values):
                values = await values
            if not hasattr(values, "__aiter__"):
                for value in self._dumped(values):
                    yield value
                return
            try:
                async for value in values:
                    yield self._dump_item(value)
            finally:
                if hasattr(values, "aclose"):
                    await values.aclose()

    def _dumped(self, values: Any) -> Iterator[Any]:
        try:
            yield from map(self._dump_item, values)
        finally:
            if hasattr(values, "close"):
                values.close()

    def _dump_item(self, value: Any) -> Any:
        # A stream may never end, so its earlier files cannot wait for that.
        RESULTS.sweep()
        return self._dump(value)

    def _load_batch(self, bodies: list[Any]) -> tuple[list[dict[str, Any]], list[Any]]:
        """The calls that the function gets, and all of them, with an exception for each that is refused."""
        outcomes = converted(self._load, bodies)
        return [each for each in outcomes if not isinstance(each, Exception)], outcomes

    def _call_batch(self, calls: list[dict[str, Any]]) -> Any:
        return self._call_with({name: [call[name] for call in calls] for name in calls[0]})

    def _dump_batch(self, returned: Any, count: int, outcomes: list[Any]) -> list[Any]:
        results = iter(converted(self._dump, results_of(returned, count)))
        return [each if isinstance(each, Exception) else next(results) for each in outcomes]

    def _call(self, body: Any) -> Any:
        return self._call_with(self._load(body))

    def _call_with(self, values: dict[str, Any]) -> Any:
        positional, named = spread(self._signature.arguments, values)
        return self._function(*positional, **named)

    def _load(self, body: Any) -> dict[str, Any]:
        try:
            return self._signature.load(body)
        except Refusal as refused:
            fields: dict[str, str] = {}
            for path, problem in refused.faults:
                fields.setdefault(place_of(self._place + path), problem)
            raise (Mismatch if refused.is_mismatch else Invalid)(
                f"{self._subject} is not valid.", fields
            ) from None
