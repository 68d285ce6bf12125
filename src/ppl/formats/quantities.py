"""Numbers with units, as manifests write them."""

import re

from ppl.errors import PplError
from ppl.formats.document import Node

_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]{1,2}))?\s*([A-Za-z]*)")

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def number(node: Node) -> float:
    return _amount(node, {"": 1}, "a number that is not negative")


def cores(node: Node) -> float:
    return _amount(node, {"": 1, "m": 0.001}, "a number of cores, such as 2 or 500m")


def memory(node: Node) -> int:
    size = round(_amount(node, _BYTES, "an amount of memory, such as 2Gi or 512MB"))
    if 0 < size < 1_000_000:
        node.fail(f"that is only {size:,} bytes; give a unit, as in 2Gi or 512MB")
    return size


def size_in_flag(flag: str, text: str) -> int:
    size = _parsed(text.strip(), _BYTES)
    # A small bare number is a forgotten unit.
    if size is None or (0 < size < 1_000_000 and not text.strip()[-1].isalpha()):
        message = f"--{flag} takes a size such as 2Gi or 512MB, or 0 for no bound, not {text[:40]!r}."
        raise PplError("usage", message, fields={flag.replace("-", "_"): "not a size"})
    return round(size)


def size_text(size: int) -> str:
    """As a person would write it, so that `size_in_flag` reads it back exactly."""
    units = ("Ti", "TB", "Gi", "GB", "Mi", "MB", "Ki", "kB", "B")
    unit = next(unit for unit in units if size % _BYTES[unit.lower()] == 0)
    return f"{size // _BYTES[unit.lower()]}{unit}"


def duration(node: Node) -> float:
    """In seconds, and 0 if it is not set."""
    units = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
    return _amount(node, units, "seconds, or a time such as 500ms, 30s or 5m")


def seconds(node: Node, default: float) -> float:
    amount = duration(node)
    if node.is_set and not amount:
        node.fail("expected more than 0 seconds")
    return amount or default


def _amount(node: Node, units: dict[str, float] | dict[str, int], expected: str) -> float:
    if not node.is_set:
        return 0.0
    if (amount := _parsed(node.text(), units)) is None:
        node.fail(f"expected {expected}, not {node.text()!r}")
    return amount or 0.0


def _parsed(text: str, units: dict[str, float] | dict[str, int]) -> float | None:
    written = _AMOUNT.fullmatch(text)
    if written and (unit := units.get(written[3].lower())):
        amount = float(f"{written[1]}e{written[2] or 0}") * unit
        if amount < 2**63:
            return amount
    return None
