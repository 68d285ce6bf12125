"""Walks a hint and gives its form."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections import Counter, abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from typing import Annotated, Any, ForwardRef, TypeVar, get_args, get_origin

from ppl.typelang.catalogue import is_array
from ppl.typelang.scalars import is_missing
from ppl.typelang.shapes import is_binary, look_alike
from ppl.typelang.types import DOUBLE, NULL, STRING, Map, Var, members_of
from ppl.typelang.values import Convert, unchanged
from ppl.worker.hints import models, pydantic_v1, tables
from ppl.worker.hints.annotations import evaluate
from ppl.worker.hints.containers import dump_map, list_form, map_form, tuple_form, union_form, union_type
from ppl.worker.hints.forms import Form, Unservable, checking, loaded
from ppl.worker.hints.leaves import choice_form, is_path, leaf_form
from ppl.worker.hints.records import (
    Field,
    constructing,
    defaults_to_none,
    fields_of,
    is_typed_dict,
    record_form,
)

UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
# Each of these says something about a field, and holds its real hint.
_QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")
_COLLECTIONS = ("builtins", "collections", "collections.abc")
_PLAIN = {str, int, float, bool, bytes, type(None)}

# A function and one of its arguments, or a class and one of its fields.
Place = tuple[Any, str]


class Remark(typing.NamedTuple):
    # From the function's argument down to the field that the text is about.
    places: tuple[Place, ...]
    text: str


@dataclass
class Findings:
    """What all the readers of one function share."""

    problems: list[Remark] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=lambda: count(1))
    # The classes and aliases still being read, each with an empty list. Its conversion is put in the
    # list once it has been read, so that a recursive use of the hint can call it.
    unfinished: dict[Any, list[Convert]] = field(default_factory=dict)
    # The major versions of pydantic that the hints involve.
    pydantic: set[int] = field(default_factory=set)
    # Whether they hold bytes, a file, a picture, an array or a table.
    has_binary: bool = False


@dataclass(frozen=True)
class Reader:
    # True for arguments, and False for results.
    incoming: bool
    findings: Findings = field(default_factory=Findings)
    places: tuple[Place, ...] = ()
    # The forms that a generic class's type variables stand for.
    variables: Mapping[Any, Form] = field(default_factory=dict)
    # For a version that release 0.2.0 published, whose stored types say how it spells its values.
    is_old: bool = False
    # The parts that pydantic validates are typed as any value, so that ppl's own check passes them on.
    is_loose: bool = False

    def at(self, owner: Any, name: str) -> Reader:
        return replace(self, places=(*self.places, (owner, name)))

    def form(self, hint: Any) -> Form:
        """A hint that cannot be served is noted among the problems, so that one reading finds them all."""
        try:
            return self._form(self._resolved(hint))
        except Unservable as error:
            self.refuse(f"the hint {_named(hint)} {error}")
            return self.anything()

    def whole(self, read: Callable[[Reader], Form], hint: Callable[[], Any]) -> tuple[Form, bool]:
        """The form of a body or a result, and whether pydantic is involved, which needs no check before it.

        pydantic gets all of `hint`. If it cannot take that, `read` gives it the parts that are its own.
        """
        found = Findings()
        loose = read(replace(self, findings=found, is_loose=True))
        # Release 0.2.0 named arguments and the fields of dataclasses without their aliases.
        if found.pydantic == {2} and not (self.is_old and self.incoming):
            with suppress(Unservable):
                form = self._adapted(hint())
                # pydantic takes any class, such as a socket, that no caller could send. Its type is generic.
                if not (found.problems and form.type.is_generic):
                    self.findings.warnings += found.warnings
                    return form, True
        form = read(self)
        if found.pydantic and self.incoming:
            return form._replace(convert=checking(loose)), True
        return form, bool(found.pydantic)

    def refuse(self, problem: str) -> None:
        self.findings.problems.append(Remark(self.places, problem))

    def anything(self, warning: str = "") -> Form:
        if warning:
            self.findings.warnings.append(Remark(self.places, warning))
        variable = Var(f"any{next(self.findings.numbers)}")
        return Form(variable, unchanged if self.incoming else _plain)

    def resolve(self, hint: Any) -> Any:
        """The hint that a text stands for. One that cannot be evaluated stays text, for `form` to report."""
        try:
            return self._resolved(hint)
        except Unservable:
            return hint

    def or_none(self, hint: Any) -> Any:
        """The hint of something whose default is None, which people often leave out of the hint."""
        try:
            return typing.Optional[self._resolved(hint)]
        except (Unservable, TypeError):
            return hint

    def _resolved(self, hint: Any) -> Any:
        # Under `from __future__ import annotations`, a hint in quotes is text twice over.
        for _ in range(3):
            if isinstance(hint, ForwardRef):
                hint = hint.__forward_arg__
            if isinstance(hint, str):
                hint = evaluate(hint, self.places[-1][0])
        return type(None) if hint is None else hint

    def _form(self, hint: Any) -> Form:
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        name = getattr(origin, "_name", "")
        if hint is Any or hint is object:
            return self.anything()
        if isinstance(hint, TypeVar):
            return self.variables.get(hint) or self.form(hint.__bound__ or Any)
        if origin is Annotated:
            form = self._by_pydantic(hint) if models.has_marks(arguments[1:]) else self.form(arguments[0])
            return form.noted(described(hint))
        if name in _QUALIFIERS:
            return self.form(arguments[0] if arguments else Any)
        if isinstance(hint, dataclasses.InitVar):
            return self.form(hint.type)
        if hasattr(hint, "__supertype__"):
            return self.form(hint.__supertype__)
        if name == "LiteralString":
            return Form(STRING)
        if name == "Literal":
            return choice_form(arguments, self.incoming)
        if any(origin is each for each in UNIONS):
            return self._once(hint, lambda: self._union(arguments))
        if type(origin).__name__ == "TypeAliasType":
            return self._once(
                hint, lambda: self.form(origin.__value__[arguments] if arguments else origin.__value__)
            )
        if not isinstance(origin, type):
            raise Unservable("is not a type")
        if models.is_validated(origin):
            return self._by_pydantic(hint)
        if origin.__module__ in _COLLECTIONS and (collection := self._collection(hint, origin, arguments)):
            return collection
        return self._leaf(origin, arguments) or self._once(hint, lambda: self._class(origin, arguments))

    def _leaf(self, kind: type, arguments: Sequence[Any]) -> Form | None:
        if tables.is_table(kind):
            self.findings.has_binary = True
            return tables.table_form(kind, self.anything(), self.incoming)
        if form := self.variables.get(kind) or leaf_form(kind, arguments, self.incoming):
            self.findings.has_binary |= is_binary(form.type) or is_array(form.type)
        return form

    def _once(self, hint: Any, read: Callable[[], Form]) -> Form:
        """Where a hint contains itself, which no type can, the type takes any value and the worker checks."""
        key, unfinished = (repr(hint), id(get_origin(hint) or hint)), self.findings.unfinished
        if key in unfinished:
            finished = unfinished[key]
            return Form(self.anything().type, lambda value: finished[0](value))
        finished = unfinished[key] = []
        try:
            form = read()
        finally:
            del unfinished[key]
        finished.append(checking(form) if self.incoming else form.convert)
        return form

    def _by_pydantic(self, hint: Any) -> Form:
        self.findings.pydantic.add(2)
        if not self.is_loose:
            return self._adapted(hint)
        # Most loose readings only look for pydantic, and are never used to convert.
        form = cache(partial(self._adapted, hint))
        return Form(self.anything().type, lambda value: form().convert(value))

    def _adapted(self, hint: Any) -> Form:
        from ppl.worker.hints.pydantic_v2 import adapted

        return adapted(hint, self.places[-1][0], self.incoming, self.is_old, self._leaf, self.anything)

    def _union(self, hints: Sequence[Any]) -> Form:
        members = [(hint, self.form(hint)) for hint in hints]
        type_ = union_type(form.type for _, form in members)
        if any(isinstance(part, Var) for _, form in members for part in members_of(form.type)):
            type_ = self.anything().type
        elif pair := look_alike(type_):
            type_ = self.anything(f"JSON cannot tell {pair[0]} from {pair[1]}, so the type is any value").type
        notes = [form.notes for _, form in members if form.type != NULL]
        return union_form(type_, members, self.incoming).noted({"anyOf": notes})

    def _collection(self, hint: Any, kind: type, arguments: Sequence[Any]) -> Form | None:
        is_bare = hint is tuple or hint is typing.Tuple  # noqa: UP006
        if kind is tuple and not is_bare and ... not in arguments:
            # Before Python 3.11, the arguments of tuple[()] are ((),).
            return tuple_form([self.form(each) for each in arguments if each != ()])
        if issubclass(kind, abc.Mapping):
            key, item = (*arguments, int) if kind is Counter and arguments else arguments or (Any, Any)
            return map_form(kind, self.form(key), self.form(item), self.incoming)
        if issubclass(kind, abc.Iterable) and not issubclass(kind, (str, bytes, bytearray, abc.Iterator)):
            return list_form(kind, self.form(arguments[0] if arguments else Any), self.incoming)
        return None

    def _class(self, kind: type, arguments: Sequence[Any]) -> Form:
        inside = replace(
            self, variables=dict(zip(getattr(kind, "__parameters__", ()), map(self.form, arguments)))
        )
        if models.is_v1_model(kind):
            return self._v1_model(kind)
        if (fields := fields_of(kind, self.incoming, self.at(kind, "").resolve)) is None:
            raise Unservable("is not a kind of value that a caller can send or get")
        form = inside._record(kind, fields)
        is_built = self.incoming and not is_typed_dict(kind)
        return form._replace(convert=constructing(kind, form.convert)) if is_built else form

    def _record(self, kind: type, fields: Sequence[Field]) -> Form:
        forms = []
        for each in fields:
            reader = self.at(kind, each.name)
            forms.append(
                reader.form(reader.or_none(each.hint) if defaults_to_none(kind, each.name) else each.hint)
            )
        return record_form(kind, fields, forms, self.incoming)

    def _v1_model(self, kind: Any) -> Form:
        """One that holds bytes, files or arrays is converted field by field, since JSON cannot spell them."""
        self.findings.pydantic.add(1)
        # A class that only pydantic knows is no problem while the model converts it. Its type is any value.
        found = replace(self.findings, problems=[], warnings=[], has_binary=False)
        as_number = (
            {} if self.incoming or self.is_old else {loaded("decimal", "Decimal"): Form(DOUBLE, float)}
        )
        inside = replace(self, findings=found, variables=as_number, is_loose=False)
        fields = pydantic_v1.fields_of(kind, self.incoming)
        if kind.__custom_root_type__:
            type_, root, _ = inside.at(kind, "__root__").form(fields[0].hint)
            by_field = Form(type_, root if self.incoming else lambda v: root(getattr(v, "__root__", v)))
        else:
            by_field = inside._record(kind, fields)
        type_, is_by_field = by_field.type, found.has_binary or self.is_old
        if kind.__config__.json_encoders and not self.incoming:
            type_, is_by_field = self.anything().type, False
        elif kind.__config__.extra == "allow":
            type_, is_by_field = Map(self.anything().type), False
        self.findings.has_binary |= found.has_binary and is_by_field
        if not self.incoming:
            self.findings.problems += found.problems if is_by_field else []
            dump = by_field.convert if is_by_field else partial(pydantic_v1.written, kind)
            return Form(type_, dump, by_field.notes)
        parse, prepare = models.loading(kind.parse_obj), checking(by_field) if is_by_field else unchanged
        type_ = self.anything().type if self.is_loose else type_
        return Form(type_, lambda value: parse(prepare(value)), by_field.notes)


def described(hint: Any) -> dict[str, str]:
    """The text in `Annotated[int, "text"]` or `Annotated[int, Doc("text")]`."""
    texts = [getattr(each, "documentation", each) for each in getattr(hint, "__metadata__", ())]
    return next(({"description": each} for each in texts if isinstance(each, str)), {})


def _named(hint: Any) -> str:
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__
    is_class = isinstance(hint, type) and not get_origin(hint)
    return hint.__qualname__ if is_class else str(hint).replace("typing.", "")


_DUMPERS: dict[type, Convert] = {}


def _plain(value: Any) -> Any:
    """A result that has no hint, converted by its own class."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if is_missing(value):
        return None
    if kind in (list, tuple):
        return value if set(map(type, value)) <= _PLAIN else kind(map(_plain, value))
    if isinstance(value, Mapping):
        return dump_map(_plain, _plain, value)
    if is_path(kind):
        # Only a hint makes a path stand for its file, whose content could be private.
        return str(value)
    if tables.is_table(kind):
        return _plain(tables.plain(value))
    if hasattr(value, "tolist"):
        return value
    if kind not in _DUMPERS:
        reader = Reader(incoming=False).at(kind, "")
        convert = reader.form(kind).convert
        _DUMPERS[kind] = unchanged if reader.findings.problems else convert
    return _DUMPERS[kind](value)
