"""The vertices that run with no process of their own: their ports, parameters and functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter, methodcaller
from typing import Any

from msgspec.structs import replace

from ppl.errors import PplError
from ppl.graph.conversions import converter
from ppl.graph.model import Parameter, Signature, Signatures, Vertex
from ppl.typelang.catalogue import is_array, is_maybe, maybe, structure_of
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Named, Record, Tuple, Type, walk
from ppl.typelang.values import from_json, from_python

PREFIX = "builtin:"

_TEXT = Parameter(type="String", required=True)


def _builtin(name: str, inputs: list[str], output: str, **parameters: Parameter) -> Signature:
    return Signature(
        label=PREFIX + name,
        input_types=inputs,
        output_types=[output],
        parameters=parameters,
        streaming=name in ("flatten", "filter"),
    )


# Inference narrows the ports of pack, pick, constant and convert from their parameters and edges.
BUILTINS = {
    "pack": _builtin("pack", [], "t", fields=Parameter(type="[String]", default=[])),
    "pick": _builtin("pick", ["t"], "u", field=_TEXT),
    "flatten": _builtin("flatten", ["[t]"], "t"),
    "collect": _builtin("collect", ["t"], "[t]"),
    "filter": _builtin("filter", ["t", "Bool"], "t"),
    "constant": _builtin("constant", [], "t", type=_TEXT, value=Parameter(type="t", required=True)),
    "convert": _builtin("convert", ["t"], "u", to=_TEXT),
}

# The parameter that holds the output's type.
TYPE_PARAMETERS = {"constant": "type", "convert": "to"}


def signature_of(vertex: Vertex, signatures: Signatures) -> Signature | None:
    """None for a version or built-in that does not exist."""
    if not vertex.builtin:
        return signatures.get(vertex.version_id)
    signature = BUILTINS.get(vertex.builtin)
    if signature is None or (output := stated_type(vertex)) is None:
        return signature
    parameters = dict(signature.parameters)
    if vertex.builtin == "constant":
        parameters["value"] = Parameter(type=str(output), required=True)
    return replace(signature, output_types=[str(output)], parameters=parameters)


def stated_type(vertex: Vertex) -> Type | None:
    """The type that a constant or convert names, once it is set and well formed."""
    text = vertex.parameters.get(TYPE_PARAMETERS.get(vertex.builtin, ""))
    if isinstance(text, str):
        with suppress(PplError):
            return parse_type(text)
    return None


def packed_fields(vertex: Vertex) -> list[str]:
    """The names that a pack gives its inputs. Empty for a tuple, or while the parameter is malformed."""
    fields = vertex.parameters.get("fields")
    if isinstance(fields, list) and all(isinstance(name, str) for name in fields):
        return fields if len(set(fields)) == len(fields) else []
    return []


def pickable(type_: Type) -> dict[str, Type]:
    """What a pick can take from a value of this type, by its `field`. A field left out gives null."""
    match type_:
        case Record(fields):
            return {name: maybe(part) if name in type_.optional else part for name, part in fields}
        case Tuple(items):
            return {str(index): item for index, item in enumerate(items)}
        case Named() if not is_maybe(type_):
            return pickable(structure_of(type_))
    return {}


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
