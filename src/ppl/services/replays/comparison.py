"""Compares answers in their JSON form, field by field, and learns which fields are noise."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

# Relative, and absolute near zero. It passes over the rounding of 32-bit floats.
TOLERANCE = 1e-6
# A field that varies in this share of the calls is noise in all of them: the others matched by chance.
_WIDESPREAD = 0.25

MISSING: Any = object()


class Field(NamedTuple):
    """Where a difference lies, in a form that holds from one call to the next."""

    # A path in which `[*]` stands for any item of a list.
    pattern: str
    # The value is of another kind, or absent. So a noisy field that is dropped is still noticed.
    is_reshaped: bool


class Pair(NamedTuple):
    """The old and the new value of one innermost field."""

    path: str
    pattern: str
    old: Any
    new: Any

    @property
    def differs(self) -> bool:
        if _kind(self.old) is not _kind(self.new):
            return True
        if float in (type(self.old), type(self.new)):
            return not math.isclose(self.old, self.new, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        return bool(self.old != self.new)

    @property
    def field(self) -> Field:
        return Field(self.pattern, _kind(self.old) is not _kind(self.new))


def pairs(old: Any, new: Any, path: str = "output", pattern: str = "") -> Iterator[Pair]:
    pattern = pattern or path
    if isinstance(old, dict) and isinstance(new, dict) and (old or new):
        for key in old | new:
            # The keys of a map may be noise themselves, so those that come and go share a pattern.
            member = f"{pattern}.{key if key in old and key in new else '*'}"
            yield from pairs(old.get(key, MISSING), new.get(key, MISSING), f"{path}.{key}", member)
    elif isinstance(old, list) and isinstance(new, list) and (old or new):
        for index, items in enumerate(zip_longest(old, new, fillvalue=MISSING)):
            yield from pairs(*items, f"{path}[{index}]", f"{pattern}[*]")
    else:
        yield Pair(path, pattern, old, new)


def leaves(value: Any, name: str) -> Iterator[Pair]:
    """The innermost fields of one value, each paired with itself."""
    return pairs(value, value, name)


def differing_fields(old: Any, new: Any) -> set[Field]:
    return {pair.field for pair in pairs(old, new) if pair.differs}


def noise_of_each(varied: Collection[set[Field]]) -> list[set[Field]]:
    """What to set aside in each call, given what differed between two runs of the same code."""
    counts = Counter(field for fields in varied for field in fields)
    widespread = {field for field, count in counts.items() if count >= _WIDESPREAD * len(varied)}
    return [fields | widespread for fields in varied]


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)
