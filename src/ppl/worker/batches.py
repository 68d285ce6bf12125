"""Calls that come in one frame, and that the function answers together. Each has its own ending frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ppl.worker import Invalid
from ppl.worker.faults import Misuse, describe_error

_PAGE = "See `ppl docs get concepts/batching`."


def results_of(returned: Any, count: int) -> list[Any]:
    """One result for each of `count` calls. Where that is in doubt, no call gets any."""
    # A tuple is refused because it may well hold a list for each output, and not a result for each call.
    is_array = hasattr(returned, "tolist") and getattr(returned, "ndim", 0) > 0
    if not (isinstance(returned, list) or is_array):
        raise Misuse(
            f"takes batches, but returned a {type(returned).__name__}",
            f"With worker.batch, the function returns a list with one result for each call. {_PAGE}",
        )
    if len(returned) != count:
        raise Misuse(
            f"returned a list of {len(returned):,} for a batch of {count:,}",
            f"Each call needs a result in its own place. An exception there fails that call alone. {_PAGE}",
        )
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


def shared_failure(error: BaseException, source: str) -> Misuse:
    """What every call of a batch is told when the function raises. It may be about any one's value."""
    if isinstance(error, Misuse):
        return error
    if not isinstance(error, Invalid):
        return Misuse(*describe_error(error, source), code="batch_error")
    return Misuse(
        "raised Invalid for a whole batch",
        f"Return the Invalid in the place of that call's result, so that only its caller gets it. {_PAGE}",
    )
