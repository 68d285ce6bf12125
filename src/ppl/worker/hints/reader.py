"""Walks a hint and gives its form."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections import Counter, abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Annotated, Any, ForwardRef, TypeVar, get_args, get_origin

from ppl.typelang.shapes import look_alike
from ppl.typelang.types import STRING, Map, Var, members_of
from ppl.typelang.values import Convert, unchanged
from ppl.worker.hints import models
from ppl.worker.hints.annotations import evaluate
from ppl.worker.hints.containers import dump_map, list_form, map_form, tuple_form, union_form, union_type
from ppl.worker.hints.forms import Form, Unservable, checking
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


@dataclass(frozen=True)
class Reader:
    # True for arguments, and False for results.
    incoming: bool
    findings: Findings = field(default_factory=Findings)
    places: tuple[Place, ...] = ()
    # The forms that a generic class's type variables stand for.
    variables: Mapping[Any, Form] = field(default_factory=dict)
    # Inside a pydantic model, which builds the objects itself.
    in_model: bool = False

    def at(self, owner: Any, name: str) -> Reader:
        return replace(self, places=(*self.places, (owner, name)))

    def form(self, hint: Any) -> Form:
        """A hint that cannot be served is noted among the problems, so that one reading finds them all."""
        try:
            return self._form(self._resolved(hint))
        except Unservable as error:
            self.refuse(f"the hint {_named(hint)} {error}")
            return self.anything()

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
            if self.incoming and not self.in_model and models.has_constraints(arguments[1:]):
                return self._validated(hint, arguments[0])
            return self.form(arguments[0])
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
        if self.incoming and not self.in_model and models.is_validated(origin):
            return self._validated(hint, hint)
        if origin.__module__ in _COLLECTIONS and (collection := self._collection(hint, origin, arguments)):
            return collection
        is_leaf_of_pydantic = models.is_validated(origin) and not dataclasses.is_dataclass(origin)
        if not is_leaf_of_pydantic and (leaf := leaf_form(origin, arguments, self.incoming)):
            return leaf
        return self._once(hint, lambda: self._class(origin, arguments))

    def _once(self, hint: Any, read: Callable[[], Form]) -> Form:
        """Where a hint contains itself, which no type can, the type takes any value and the worker checks."""
        key, unfinished = (repr(hint), id(get_origin(hint) or hint), self.in_model), self.findings.unfinished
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

    def _validated(self, hint: Any, inner: Any) -> Form:
        form = replace(self, in_model=True).form(inner)
        try:
            return Form(form.type, models.validating(hint, form.convert))
        except (TypeError, RuntimeError, NameError) as error:
            raise Unservable(f"is refused by pydantic ({str(error).splitlines()[0]})") from None

    def _union(self, hints: Sequence[Any]) -> Form:
        members = [(hint, self.form(hint)) for hint in hints]
        type_ = union_type(form.type for _, form in members)
        if any(isinstance(part, Var) for _, form in members for part in members_of(form.type)):
            type_ = self.anything().type
        elif pair := look_alike(type_):
            type_ = self.anything(f"JSON cannot tell {pair[0]} from {pair[1]}, so the type is any value").type
        return union_form(type_, members, self.incoming)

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
        if models.is_model(kind):
            return inside._model(kind)
        if hasattr(kind, "__pydantic_fields__"):
            return inside._record(kind, models.model_fields(kind, self.incoming))
        if (fields := fields_of(kind, self.incoming, self.at(kind, "").resolve)) is not None:
            form = inside._record(kind, fields)
            is_built = self.incoming and not self.in_model and not is_typed_dict(kind)
            return Form(form.type, constructing(kind, form.convert)) if is_built else form
        if not (self.in_model or models.is_validated(kind)):
            raise Unservable("is not a kind of value that a caller can send or get")
        type_ = models.scalar_type(kind) or self.anything().type
        if self.incoming:
            return Form(type_)
        adapter = models.adapter(kind)
        return Form(type_, lambda value: adapter.dump_python(value, mode="json"))

    def _record(self, kind: type, fields: Sequence[Field]) -> Form:
        forms = []
        for each in fields:
            reader = self.at(kind, each.name)
            forms.append(
                reader.form(reader.or_none(each.hint) if defaults_to_none(kind, each.name) else each.hint)
            )
        return record_form(kind, fields, forms, self.incoming)

    def _model(self, kind: type) -> Form:
        inside = replace(self, in_model=True)
        if not self.incoming and models.has_serializers(kind):
            return Form(self.anything().type, lambda value: _plain(models.serialized(value)))
        if (root := models.root_hint(kind)) is not None:
            form = inside.at(kind, "root").form(root)
            if self.incoming:
                return form
            return Form(form.type, lambda v: form.convert(models.root_of(v) if isinstance(v, kind) else v))
        if models.is_open(kind):
            return Form(Map(self.anything().type), unchanged if self.incoming else models.serialized)
        return inside._record(kind, models.model_fields(kind, self.incoming))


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
    if kind in (list, tuple):
        return value if set(map(type, value)) <= _PLAIN else kind(map(_plain, value))
    if isinstance(value, Mapping):
        return dump_map(_plain, _plain, value)
    if is_path(kind):
        # Only a hint makes a path stand for its file, whose content could be private.
        return str(value)
    if hasattr(value, "tolist"):
        return value
    if kind not in _DUMPERS:
        reader = Reader(incoming=False).at(kind, "")
        convert = reader.form(kind).convert
        _DUMPERS[kind] = unchanged if reader.findings.problems else convert
    return _DUMPERS[kind](value)
