"""Numbers as a shape and raw bytes, which is how arrays pass between vertices. Nothing here imports NumPy."""

from __future__ import annotations

import math
import struct
import sys
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ppl.typelang.catalogue import INTEGER_RANGES, LARGEST_FLOATS

# The letter by which both `struct` and NumPy know each type of item. The bytes are little-endian.
CODES = {"Bool": "?", "Int32": "i", "Int64": "q", "UInt32": "I", "UInt64": "Q", "Float": "f", "Double": "d"}
MOST_DIMENSIONS = 64
# A Double holds every whole number up to this size, and only some beyond it.
EXACT_IN_DOUBLE = 2**53


@dataclass
class Packed:
    """An array's items in row-major order."""

    code: str
    shape: tuple[int, ...]
    data: bytes | memoryview
    # Whether it stands for a plain list, which its receiver must not get as an array.
    is_list: bool = False
    # Whether it is an Array<Float> with 64 bits to an item. It is rounded only for code that takes float32.
    is_unrounded: bool = False

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<an array of shape {self.shape}>"

    def rows(self, start: int, stop: int) -> Packed:
        """What `array[start:stop]` would be."""
        stop, size = min(stop, len(self)), len(self.data) // len(self)
        return Packed(self.code, (stop - start, *self.shape[1:]), self.data[start * size : stop * size])

    def row(self, index: int) -> Packed:
        """What `array[index]` would be, in an array of several dimensions."""
        return Packed(self.code, self.shape[1:], self.rows(index, index + 1).data)

    def tolist(self) -> list[Any]:
        """Nested lists. The name is NumPy's, so that a check treats the two alike."""
        items = list(struct.unpack(f"<{math.prod(self.shape)}{self.code}", self.data))
        for depth in range(len(self.shape) - 1, 0, -1):
            length = self.shape[depth]
            items = [items[at * length : (at + 1) * length] for at in range(math.prod(self.shape[:depth]))]
        return items


def is_ndarray(value: Any) -> bool:
    """Not a subclass, since a masked array's bytes are not all of its value."""
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def pack_lists(item: str, rows: list[Any], shape: tuple[int, ...]) -> Packed:
    """`rows` has been checked against the type of item that is named, and has this shape."""
    for _ in shape[1:]:
        rows = list(chain.from_iterable(rows))
    code = "d" if item == "Float" else CODES[item]
    return Packed(code, shape, struct.pack(f"<{len(rows)}{code}", *rows), is_unrounded=item == "Float")


def pack_ndarray(item: str, array: Any, is_list: bool = False) -> Packed | None:
    """Checks it with no loop in Python. None means that each item must be checked after all."""
    if not array.ndim or (array.size and not _holds_only(item, array)):
        return None
    # A list's numbers are Python's own, which are 64 bits wide whatever its type.
    code = CODES[item] if not is_list else "d" if item in LARGEST_FLOATS else "q"
    if is_unrounded := code == "f" and not sys.modules["numpy"].can_cast(array.dtype, "f"):
        code = "d"
    data = array.astype(f"<{code}", order="C", copy=False).reshape(-1).view("B").data if array.size else b""
    return Packed(code, array.shape, data, is_list, is_unrounded)


def _holds_only(item: str, array: Any) -> bool:
    kind = array.dtype.kind
    low: float
    high: float
    if item in INTEGER_RANGES and kind in "iu":
        low, high = INTEGER_RANGES[item]
    elif item in LARGEST_FLOATS and kind in "iu":
        low, high = -EXACT_IN_DOUBLE, EXACT_IN_DOUBLE
    elif item in LARGEST_FLOATS and kind == "f":
        low, high = -LARGEST_FLOATS[item], LARGEST_FLOATS[item]
    else:
        return item == "Bool" and kind == "b"
    # If any item is NaN then so is the least, and a comparison with NaN is false.
    return bool(low <= array.min().item() and array.max().item() <= high)
