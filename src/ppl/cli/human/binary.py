"""Shows the size of each `Bytes` or `Image` inside a value, in place of its base64."""

from typing import Any

from rich.filesize import decimal

from ppl.typelang.catalogue import structure_of
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import List, Map, Named, Record, Tuple, Type, Union


def without_base64(value: Any, kind: Type) -> Any:
    if is_binary(kind) and isinstance(value, str):
        return f"<{decimal(len(value.rstrip('=')) * 3 // 4)}>"
    match kind, value:
        case Named() as named, _:
            return without_base64(value, structure_of(named))
        case Union(members), _:
            # Members never look alike in JSON, so at most one of them changes the value.
            return next((shown for each in members if (shown := without_base64(value, each)) != value), value)
        case List(item), list():
            return [without_base64(each, item) for each in value]
        case Tuple(items), list() if len(items) == len(value):
            return list(map(without_base64, value, items))
        case Map(item), dict():
            return {key: without_base64(each, item) for key, each in value.items()}
        case Record(fields) as whole, dict() if whole.allows(value):
            return {name: without_base64(value[name], part) for name, part in fields if name in value}
    return value
