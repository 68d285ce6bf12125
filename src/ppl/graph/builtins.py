"""The ports and parameters of the vertices that run with no process of their own."""

from contextlib import suppress

from msgspec.structs import replace

from ppl.errors import PplError
from ppl.graph.model import Parameter, Signature, Signatures, Vertex
from ppl.typelang.catalogue import is_maybe, maybe, structure_of
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Named, Record, Tuple, Type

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
