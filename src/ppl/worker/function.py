"""The component's function, with its arguments decoded and its results checked and encoded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ppl.typelang.shapes import from_shape
from ppl.typelang.values import ValueMismatch, from_python
from ppl.worker import Invalid
from ppl.worker.codec import Buffer, Part, Unencodable, decode, encode, encode_to_send
from ppl.worker.faults import Misuse, describe_error, report
from ppl.worker.flat_records import FlatRecord
from ppl.worker.frames import ERROR, RESULT, Outgoing
from ppl.worker.ndarrays import as_argument, as_sent

# Not counted, so that a body at the limit can be passed on.
_TAG = len(encode(b""))
_BATCHING_PAGE = "See `ppl docs get concepts/batching`."


class Function:
    def __init__(self, process: Callable[..., Any], initial: tuple[Any, ...], setup: dict[str, Any]) -> None:
        """`initial` holds the initial state, or nothing for a function with no state."""
        if not callable(process):
            raise Misuse(f"gave run() a {type(process).__name__}, not a function")
        self._process = process
        self._source: str = setup["source"]
        # A function's hints decide what becomes of an array's digits and of a file's name.
        self._arrays = as_sent if setup["entry"] else as_argument
        self._takes_names: bool = setup.get("takes_names", False)
        self._limit: int = setup["limit"]
        self._checks = [from_python(from_shape(shape), packed=True) for shape in setup["outputs"]]
        self._flat_inputs = [FlatRecord(from_shape(shape)) for shape in setup["inputs"]]
        self._flat_outputs = [FlatRecord(from_shape(shape)) for shape in setup["outputs"]]
        self.streaming: bool = setup["streaming"]
        self.is_stateful = bool(initial)
        self.takes_batches: bool = setup["takes_batches"]
        if self.takes_batches and initial:
            raise Misuse("keeps state, so it cannot take batches", "Remove worker.batch, or the state.")
        self.inputs = len(setup["sources"])
        self.concurrency: int = 1 if initial else setup["concurrency"]
        # Kept encoded, so a call that changes the state and then fails leaves no trace in it.
        self._state = (setup["state"] or self._encoded_state(initial[0])) if initial else b""

        bodies = (process, inspect.unwrap(process), type(process).__call__)
        is_async_generator = any(map(inspect.isasyncgenfunction, bodies))
        self.is_async = is_async_generator or any(map(inspect.iscoroutinefunction, bodies))
        if not self.streaming and (is_async_generator or inspect.isgeneratorfunction(process)):
            raise Misuse("is a generator", "Set worker.streaming: true in component.yml.")
        self._state_by_name = self._check_signature(self.inputs)

    @property
    def takes_groups(self) -> bool:
        """Whether one frame may bring several calls, to be run one after another."""
        is_plain = not (self.is_async or self.streaming or self.takes_batches)
        return is_plain and self.concurrency == 1 and self.inputs > 0

    def call(self, parts: Sequence[Buffer]) -> Any:
        if self.inputs == 1 and not (self.takes_batches or self.is_stateful):
            flat = self._flat_inputs[0].decode(parts[0])
            return self._process(flat or decode(parts[0], self._arrays, self._takes_names))
        arguments = [decode(part, self._arrays, self._takes_names) for part in parts]
        if self.takes_batches:
            return self._process(*(arguments[port :: self.inputs] for port in range(self.inputs)))
        if not self.is_stateful:
            return self._process(*arguments)
        if self._state_by_name:
            return self._process(*arguments, state=decode(self._state))
        return self._process(*arguments, decode(self._state))

    def results(self, value: Any) -> list[Part]:
        """One part for each output, and then the new state if there is one."""
        if not self.is_stateful:
            parts = self._outputs(value)
            return parts if len(parts) == 1 and len(parts[0]) <= self._limit else self._bounded(parts)
        if not isinstance(value, dict) or value.keys() != {"output", "state"}:
            raise Misuse('has state, so it must return {"output": ..., "state": ...}')
        outputs, state = self._outputs(value["output"]), self._encoded_state(value["state"])
        parts = self._bounded([*outputs, state])
        self._state = state
        return parts

    def answers(self, first: int, parts: Sequence[Buffer], returned: Any) -> list[Outgoing]:
        """A frame to end each call whose inputs are in `parts`: one call, or a batch of them."""
        if not self.takes_batches:
            return [(RESULT, first, self.results(returned))]
        outcomes = converted(self.results, results_of(returned, len(parts) // self.inputs))
        return [
            (ERROR, call, self._report(each)) if isinstance(each, BaseException) else (RESULT, call, each)
            for call, each in enumerate(outcomes, first)
        ]

    def failures(self, first: int, parts: Sequence[Buffer], error: BaseException) -> list[Outgoing]:
        """As `answers`, for an error that was raised. In a batch it may be about any call's value."""
        if not self.takes_batches:
            return [(ERROR, first, self._report(error))]
        if isinstance(error, Invalid):
            advice = "Return the Invalid in the place of that call's result, so that only its caller gets it."
            error = Misuse("raised Invalid for a whole batch", f"{advice} {_BATCHING_PAGE}")
        elif not isinstance(error, Misuse):
            error = Misuse(*describe_error(error, self._source), code="batch_error")
        shared = self._report(error)
        return [(ERROR, first + index, shared) for index in range(len(parts) // self.inputs)]

    def values(self, returned: Any) -> Any:
        """The generator that a streaming function returned."""
        if inspect.isgenerator(returned) or (self.is_async and inspect.isasyncgen(returned)):
            return returned
        raise Misuse(
            f"is streaming, but returned a {type(returned).__name__}",
            "With worker.streaming: true, the function yields its values.",
        )

    def _report(self, error: BaseException) -> list[bytes]:
        return [report(error, self._source)]

    def _outputs(self, value: Any) -> list[Part]:
        count, parts = len(self._checks), []
        try:
            if count == 1:
                return [self._flat_outputs[0].encode(value) or encode_to_send(self._checks[0](value))]
            if count and not (isinstance(value, (tuple, list)) and len(value) == count):
                raise Misuse(f"has {count} outputs, so it must return a tuple of {count} values")
            for port, check in enumerate(self._checks):
                parts.append(encode_to_send(check(value[port])))
        except ValueMismatch as mismatch:
            where = f" on output {len(parts)}" if count > 1 else ""
            raise Misuse(f"returned a value of the wrong type{where}", str(mismatch)) from None
        return parts

    def _encoded_state(self, state: Any) -> bytes:
        try:
            return encode(state)
        except Unencodable as error:
            raise Misuse(
                f"keeps {error} in its state",
                "State is made of None, bool, int, float, str, bytes, list, tuple, set and dict.",
            ) from None

    def _bounded(self, parts: list[Part]) -> list[Part]:
        if (size := sum(map(len, parts)) - _TAG * len(parts)) > self._limit:
            detail = f"It takes {size:,} bytes, and PPL_MAX_CALL_BYTES allows {self._limit:,}."
            raise Misuse("returned a result that is too large", detail, "too_large")
        return parts

    def _check_signature(self, inputs: int) -> bool:
        """Fail the deploy rather than every call. True if the state is to be passed by name."""
        try:
            signature = inspect.signature(self._process, follow_wrapped=False)
        except ValueError:  # Some built-in functions have none.
            return False
        by_name = self.is_stateful and "state" in signature.parameters
        try:
            if by_name:
                signature.bind(*range(inputs), state=None)
            else:
                signature.bind(*range(inputs + self.is_stateful))
        except TypeError as error:
            wanted = f"{inputs} input{'s' * (inputs != 1)}{' and then state' * self.is_stateful}"
            detail = f"Its parameters are ({', '.join(signature.parameters)}): {error}."
            if code := getattr(self._process, "__code__", None):
                detail = (
                    f"{code.co_filename.removeprefix(self._source + '/')}:{code.co_firstlineno}: {detail}"
                )
            if "state" in signature.parameters:
                detail += " The state comes after the inputs, and only if run is given an initial_state."
            raise Misuse(f"has a function that cannot take {wanted}", detail) from None
        return by_name


def results_of(returned: Any, count: int) -> list[Any]:
    """One result for each of a batch's `count` calls. Where that is in doubt, no call gets any."""
    # A tuple is refused because it may well hold a list for each output, and not a result for each call.
    is_array = hasattr(returned, "tolist") and getattr(returned, "ndim", 0) > 0
    if not (isinstance(returned, list) or is_array):
        advice = "With worker.batch, the function returns a list with one result for each call."
        raise Misuse(f"takes batches, but returned a {type(returned).__name__}", f"{advice} {_BATCHING_PAGE}")
    if len(returned) != count:
        advice = "Each call needs a result in its own place. An exception there fails that call alone."
        summary = f"returned a list of {len(returned):,} for a batch of {count:,}"
        raise Misuse(summary, f"{advice} {_BATCHING_PAGE}")
    return list(returned)


def converted(convert: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    """An exception stays in its place, and one that `convert` raises takes the place of its value."""
    done = []
    for value in values:
        try:
            done.append(value if isinstance(value, BaseException) else convert(value))
        except Exception as error:
            done.append(error)
    return done
