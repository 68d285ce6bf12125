"""The form in which a component gets an array."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ppl.typelang.arrays import Packed


def as_argument(packed: Packed) -> Any:
    """With the dtype that its type names."""
    array = as_sent(packed)
    return array.astype("f") if packed.is_unrounded and _numpy() else array


def as_sent(packed: Packed) -> Any:
    """An ndarray that the component may keep and change.

    A component with no NumPy gets nested lists, since one of type `t -> t` can be wired to anything.
    """
    if not (numpy := _numpy()):
        return packed.tolist()
    array = numpy.frombuffer(packed.data, f"<{packed.code}").reshape(packed.shape)
    # Bytes that can be written are this process's own copy of a large frame, and nothing else reads them.
    return array if array.flags.writeable and array.flags.aligned else array.copy()


@cache
def _numpy() -> Any:
    return find_spec("numpy") and import_module("numpy")
