"""The built-ins that map values one to one. The engine itself runs flatten, collect and filter."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter, methodcaller
from typing import Any

from ppl.graph.conversions import converter
from ppl.typelang.catalogue import is_array
from ppl.typelang.types import Record, Tuple, Type, walk
from ppl.typelang.values import from_json, from_python


def evaluator(
    builtin: str, config: Mapping[str, Any], input_types: Sequence[Type], output_type: Type
) -> Callable[..., Any]:
    """A function with one argument per input, over values in Python form. It may raise ValueMismatch.

    `config` is in JSON form, and the types are those that inference gave for a graph with no problems.
    An array that it makes is packed.
    """
    match builtin:
        case "pack" if fields := config.get("fields"):
            return lambda *values: dict(zip(fields, values, strict=True))
        case "pack":
            return lambda *values: values
        case "pick" if isinstance(input_types[0], Record) and config["field"] in input_types[0].optional:
            return methodcaller("get", config["field"])
        case "pick":
            return itemgetter(int(config["field"]) if isinstance(input_types[0], Tuple) else config["field"])
        case "constant":
            value = from_json(output_type, packed=True)(config["value"])
            return lambda: value
        case "convert" if convert := converter(input_types[0], output_type):
            if not any(map(is_array, walk(output_type))):
                return convert
            pack = from_python(output_type, packed=True)
            return lambda value: pack(convert(value))
    raise ValueError(f"builtin:{builtin} has no evaluator for these types")
