"""Where a graph meets its callers: a body becomes checked values, and values become a reply."""

import asyncio
import contextlib
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ppl.errors import PplError
from ppl.runtime.engine.json_writer import json_writer
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.stage import LARGE, Row, is_slow_to_decode, read_value
from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.typelang.catalogue import DECIMAL, IMAGE, structure_of
from ppl.typelang.faults import faults
from ppl.typelang.notes import NO_NOTES, Notes
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import List, Map, Named, Record, Type, Var, record, walk, with_parts
from ppl.typelang.values import Convert, Spelt, ValueMismatch, from_json, from_python, to_json, unchanged
from ppl.worker.codec import Unencodable, encode, encoded_record
from ppl.worker.flat_records import FlatRecord

_encode_json = msgspec.json.Encoder().encode
UNCHECKED = Var("unchecked")


def _side(ports: Mapping[str, Type]) -> tuple[list[str] | None, Type]:
    """The keys of the object, or None for one bare value, and the type of the whole."""
    if len(ports) == 1 and "." not in (port := next(iter(ports))):
        return None, ports[port]
    fields = {port.partition(".")[2]: type_ for port, type_ in ports.items()}
    return list(fields), record(fields)


def _notes(plan: DeploymentPlan) -> tuple[Notes, Notes]:
    """On the input and the output. A port has the notes of the first function that it leads to or from."""
    taken: dict[str, Notes] = {}
    given: dict[str, Notes] = {}
    for vertex in reversed(plan.vertices):
        if vertex.worker and vertex.worker.entry:
            taken[vertex.sources[0]] = vertex.worker.input_notes
            given[f"{vertex.name}.0"] = vertex.worker.output_notes

    def whole(ports: dict[str, Notes]) -> Notes:
        fields = [replace(each, name=port.partition(".")[2]) for port, each in ports.items()]
        return next(iter(ports.values())) if len(fields) == 1 and not fields[0].name else Notes(parts=fields)

    return (
        whole({port: taken.get(port, NO_NOTES) for port in plan.inputs}),
        whole({port: given.get(output.source, NO_NOTES) for port, output in plan.outputs.items()}),
    )


def _holds_many(type_: Type) -> bool:
    """Whether a large value of this type can be many small ones, which are slow to convert."""
    if isinstance(type_, Named):
        return type_ != IMAGE and _holds_many(structure_of(type_))
    return isinstance(type_, List | Map | Var) or any(map(_holds_many, type_.parts))


class Boundary:
    def __init__(self, plan: DeploymentPlan, types: Mapping[str, Type], mask: Masker) -> None:
        self.description = plan.description
        self.input_notes, self.output_notes = _notes(plan)
        self._mask = mask
        self._sources = [output.source for output in plan.outputs.values()]
        self._input_keys, self.input_type = _side({port: types[text] for port, text in plan.inputs.items()})
        self._output_keys, self.output_type = _side(
            {port: types[out.type] for port, out in plan.outputs.items()}
        )
        self.takes_nothing = self._input_keys == []
        relied = relied_on(plan, types, by_callers=True)
        _, checked = _side({port: relied.get(port, types[text]) for port, text in plan.inputs.items()})
        # Whether a function checks the body, or a part of it, in the gateway's place.
        self.validates = UNCHECKED in walk(checked)
        self._checked_type = checked
        self._has_function = any(vertex.worker and vertex.worker.entry for vertex in plan.vertices)
        self.takes_raw = is_binary(self.input_type)
        self.gives_raw = is_binary(self.output_type)
        self._from_json = unchanged if checked == UNCHECKED else from_json(checked, packed=True)
        self._decode = msgspec.json.Decoder(float_hook=Spelt if DECIMAL in walk(checked) else None).decode
        self._from_raw = from_python(self.input_type)
        self._check, self._to_json = from_python(self.output_type), to_json(self.output_type)
        self._write_json = json_writer(self.output_type)
        self._flat_input = FlatRecord(checked if self._input_keys is None else UNCHECKED)
        self._flat_output = FlatRecord(self.output_type if self._output_keys is None else UNCHECKED)
        self._takes_rows = isinstance(self.input_type, List)
        self._takes_many = _holds_many(checked)
        self._gives_many = _holds_many(self.output_type)

    async def inputs(self, body: bytes, raw: bool) -> Row:
        if len(body) > LARGE and not raw and self._takes_many:
            return await asyncio.to_thread(self._inputs, body, raw)
        return self._inputs(body, raw)

    async def json(self, row: Row) -> bytes:
        if row and (value := self._flat_output.decode(row[0])):
            return _encode_json(value)
        if self._gives_many and is_slow_to_decode(row):
            return await asyncio.to_thread(self._large_json, row)
        return self._json(row)

    async def json_with_names(self, row: Row) -> bytes:
        """Each file that has a name is a data URL which holds it."""
        return await asyncio.to_thread(self._json, row, to_json(self.output_type, names=True))

    def _inputs(self, body: bytes, raw: bool) -> Row:
        if self.takes_nothing:
            return []
        if raw and not self.takes_raw:
            raise self._mismatch("Only Bytes and Image can be sent raw.", "Send the value as JSON.")
        value = body if raw else self._parsed(body)
        if encoded := self._flat_input.encode(value):
            return [encoded]
        try:
            value = self._from_raw(value) if raw else self._from_json(value)
        except ValueMismatch as mismatch:
            fields = {} if raw else faults(self._checked_type, value)
            lines = [f"{place}: {problem}".removeprefix("body: ") for place, problem in fields.items()]
            detail = "\n".join(lines) or str(mismatch)
            error = self._mismatch(detail, f"Send a value of type {self.input_type}.")
            error.fields = fields
            raise error from None
        try:
            return list(
                map(encode, [value] if self._input_keys is None else map(value.get, self._input_keys))
            )
        except Unencodable:
            raise self._mismatch("It is nested too deeply.", "Send a flatter value.") from None

    def value(self, row: Row) -> Any:
        """The reply in its Python form. It is checked again, since the first check ran beside user code."""
        return self._checked(row, self._check)

    def _checked(self, row: Row, check: Convert) -> Any:
        values = list(map(read_value, row, self._sources))
        try:
            if self._output_keys is None:
                return check(values[0])
            return check(dict(zip(self._output_keys, values, strict=True)))
        except ValueMismatch as mismatch:
            message = f"{', '.join(self._sources)} gave the output a value of the wrong type."
            raise PplError("component_error", message, detail=self._mask.shortened(str(mismatch))) from None

    def _json(self, row: Row, write: Convert | None = None) -> bytes:
        try:
            return _encode_json((write or self._to_json)(self.value(row)))
        except PplError:
            if not self._has_function:
                raise
        # The value does not fit the output type. Pydantic may write such values, such as null for NaN, so
        # this trusts the worker's own check and encodes the value without its type.
        return _encode_json(to_json(UNCHECKED)(self._checked(row, from_python(UNCHECKED))))

    def _large_json(self, row: Row) -> bytes:
        data = row[0] if self._output_keys is None else encoded_record(self._output_keys, row)
        out = bytearray()
        with contextlib.suppress(ValueError, IndexError):
            if self._write_json(memoryview(data), 0, out) == len(data):
                return bytes(out)
        # The slower way says what is wrong with the value.
        return self._json(row)

    def _mismatch(self, detail: str, suggestion: str) -> PplError:
        message = f"The body is not of the graph's input type, {self.input_type}."
        return PplError("type_mismatch", message, detail=detail, suggestion=suggestion)

    def _parsed(self, body: bytes) -> Any:
        try:
            return self._decode(body.removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            advice = """Send JSON in UTF-8. Text goes in double quotes: '"hello"'."""
            advice += " For CSV, send the header `content-type: text/csv`." * self._takes_rows
            message = "The body is not valid JSON."
            raise PplError("invalid", message, detail=str(error), suggestion=advice) from None


def relied_on(plan: DeploymentPlan, types: Mapping[str, Type], by_callers: bool) -> dict[str, Type]:
    """Each port's type, with UNCHECKED for the parts that no vertex relies on. An unread port is left out.

    A function whose input pydantic checks relies on none of it, and may accept more than its type says. So
    what only such functions read is passed on unchecked.
    """
    relied: dict[str, Type] = {}
    for output in plan.outputs.values():
        relied[output.source] = types[output.type] if by_callers else UNCHECKED
    for vertex in reversed(plan.vertices):
        for index, source in enumerate(vertex.sources):
            whole = types[vertex.input_types[index]]
            part = _by_vertex(vertex, index, whole, relied.get(f"{vertex.name}.0"))
            relied[source] = _by_both(relied.get(source, UNCHECKED), part, whole)
    return relied


def _by_vertex(vertex: VertexPlan, index: int, whole: Type, result: Type | None) -> Type:
    """`result` is what is relied on in the vertex's own result."""
    match vertex.builtin, whole:
        case "", _ if vertex.worker and vertex.worker.validates:
            return UNCHECKED
        case "pack" | "collect", _ if result == UNCHECKED:
            return UNCHECKED
        case "filter", _ if result and index == 0:
            return result
        case "flatten", List() if result:
            return List(result)
        case "pick", Record(fields) if result == UNCHECKED:
            return with_parts(whole, [UNCHECKED] * len(fields))
    return whole


def _by_both(one: Type, other: Type, whole: Type) -> Type:
    return other if one in (UNCHECKED, other) else one if other == UNCHECKED else whole
