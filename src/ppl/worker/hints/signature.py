"""What a function or a class takes and gives, as a component."""

from __future__ import annotations

import functools
import inspect
from binascii import crc32
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from ppl import __version__
from ppl.typelang.catalogue import maybe
from ppl.typelang.types import Type, record
from ppl.worker.faults import Misuse
from ppl.worker.hints import models
from ppl.worker.hints.annotations import LENIENTLY
from ppl.worker.hints.forms import Form, Refusal, checking, is_subclass, loaded
from ppl.worker.hints.reader import UNIONS, Findings, Reader
from ppl.worker.hints.records import Field, default_maker, record_form

NOTHING = inspect.Parameter.empty
_RELEASE = f"{__version__} "

_ASYNC_STREAMS = (abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable)
_STREAMS = (abc.Iterator, abc.Generator, abc.Iterable, *_ASYNC_STREAMS)


class Argument(NamedTuple):
    name: str
    # Both are NOTHING where the code states none.
    hint: Any
    default: Any
    is_positional: bool
    reader: Reader
    # The `Field(...)` that stands where the default would, if there is one.
    field: Any = None
    # Makes the default anew, unless calls can share it.
    make_default: Callable[[], Any] | None = None

    @property
    def full_hint(self) -> Any:
        hint = Any if self.hint is NOTHING else self.hint
        return Annotated[hint, self.field] if self.field else hint

    def form(self, reader: Reader) -> Form:
        """`reader` is put at this argument."""
        reader = replace(reader, places=self.reader.places)
        if self.hint is NOTHING and not self.field:
            return reader.anything(f"{self.name} has no type hint, so it takes any value")
        return reader.form(self.full_hint)


class Signature:
    def __init__(self, target: Any, takes_batches: bool = False, is_old: bool = False) -> None:
        """`target` is a function, another callable object, or a class whose instances are callable.

        If it takes batches, its hints are lists, and the signature is that of one call.
        `is_old` is for a version that release 0.2.0 published.
        """
        self.findings = Findings()
        self._reader = Reader(True, self.findings, is_old=is_old)
        is_class = isinstance(target, type)
        answering = target.__call__ if is_class else target
        self.function = _underlying(answering)
        signature = inspect.signature(answering, **LENIENTLY)
        parameters = list(signature.parameters.values())
        if is_class and inspect.isfunction(inspect.getattr_static(target, "__call__")):
            del parameters[0]
        self.arguments = self._arguments(self.function, parameters)
        if not self.arguments and any(each.kind is each.VAR_POSITIONAL for each in parameters):
            reader = self._reader.at(self.function, "")
            self.arguments = [Argument("*args", NOTHING, NOTHING, True, reader)]
        if takes_batches:
            self.arguments = [_one_of_batch(each) for each in self.arguments]
        self.settings = self._settings(target) if is_class else []

        # Whether pydantic checks the body.
        self._body, self.validates = self._reader.at(self.function, "").whole(
            self._body_form, self._body_hint
        )
        reader = replace(self._reader, incoming=False).at(self.function, "return")
        hint = reader.resolve(signature.return_annotation)
        kind = get_origin(hint) or hint
        bodies = (answering, self.function)
        yields_async = any(map(inspect.isasyncgenfunction, bodies)) or kind in _ASYNC_STREAMS
        self.is_async = yields_async or any(map(inspect.iscoroutinefunction, bodies))
        # A decorator may gather what a generator yields, so a hint has the last word.
        yields = yields_async or any(map(inspect.isgeneratorfunction, bodies))
        self.streams = kind in _STREAMS or (yields and (hint in (NOTHING, Any) or answering is self.function))
        if kind in _STREAMS:
            hint = next(iter(get_args(hint)), Any)
        if takes_batches and self.streams:
            reader.refuse("a generator cannot take batches")
        elif takes_batches and not self.arguments:
            reader.refuse("a function with no arguments cannot take batches")
        elif takes_batches:
            hint = _one_result(hint, reader)
        warning = "the result has no type hint, so it may be any value"
        # Whether pydantic writes the result.
        self.result, self.serializes = (
            (reader.anything(warning), False)
            if hint is NOTHING
            else reader.whole(lambda each: each.form(hint), lambda: hint)
        )

    @property
    def input_type(self) -> Type:
        return self._body.type

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._body.notes

    def load(self, body: Any) -> dict[str, Any]:
        """The arguments that a checked body gives, by name. Raises Refusal."""
        try:
            values: dict[str, Any] = self._body.convert(body)
        except Refusal as refused:
            # Text that is no UUID is still a String, so a mismatch is only what the type itself refuses.
            refused.is_mismatch &= self.validates and not _fits(self.input_type, body)
            raise
        return {self.arguments[0].name: values} if len(self.arguments) == 1 else values

    def _body_form(self, reader: Reader) -> Form:
        forms = [argument.form(reader) for argument in self.arguments]
        if not forms:
            return Form(maybe(record({})))
        if len(forms) == 1:
            return forms[0]
        fields = [
            Field(each.name, each.name, each.hint, each.default is not NOTHING) for each in self.arguments
        ]
        return record_form(dict, fields, forms, incoming=True)

    def _body_hint(self) -> Any:
        if len(self.arguments) == 1:
            return self.arguments[0].full_hint
        hints = {each.name: (each.full_hint, each.default is not NOTHING) for each in self.arguments}
        return models.body_hint(hints, self.function)

    def _settings(self, kind: type) -> list[Argument]:
        constructor = _underlying(kind.__init__)  # type: ignore[misc]
        # A dataclass's or a model's hints are in the class, and not in a function that anybody wrote.
        is_generated = hasattr(kind, "__dataclass_fields__") or models.is_model(kind)
        parameters = inspect.signature(kind if is_generated else constructor, **LENIENTLY).parameters
        return self._arguments(
            kind if is_generated else constructor, list(parameters.values())[not is_generated :]
        )

    def _arguments(self, owner: Any, parameters: list[inspect.Parameter]) -> list[Argument]:
        arguments = []
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            reader = self._reader.at(owner, each.name)
            hint, default = reader.resolve(each.annotation), each.default
            if field := default if models.is_field(default) else None:
                default = (
                    NOTHING if field.is_required() else field if field.default_factory else field.default
                )
            if default is None and hint is not NOTHING:
                hint = reader.or_none(hint)
            is_positional = each.kind is each.POSITIONAL_ONLY
            arguments.append(
                Argument(each.name, hint, default, is_positional, reader, field, default_maker(default))
            )
        return arguments


def spread(arguments: list[Argument], values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The values, or else the defaults, as positional and keyword arguments."""
    positional, named = [], {}
    for argument in arguments:
        if argument.name in values:
            value = values[argument.name]
        else:
            value = argument.make_default() if argument.make_default else argument.default
        if argument.is_positional:
            positional.append(value)
        # A class's signature shows only a stand-in for a default that a factory makes.
        elif value is not NOTHING and "HAS_DEFAULT_FACTORY" not in type(value).__name__:
            named[argument.name] = value
    return positional, named


def _fits(type_: Type, body: Any) -> bool:
    try:
        checking(Form(type_))(body)
    except Refusal:
        return False
    return True


def _one_of_batch(argument: Argument) -> Argument:
    """The argument as one caller gives it."""
    if argument.default is not NOTHING:
        argument.reader.refuse(f"with batch, {argument.name} holds every call's value, and has no default")
        return argument
    return argument._replace(hint=_item(argument.hint, argument.name, argument.reader))


def _one_result(hint: Any, reader: Reader) -> Any:
    """One caller's result, without the exceptions that may stand in its place."""
    if is_subclass(get_origin(hint) or hint, loaded("numpy", "ndarray")):
        return hint  # Each call gets a row.
    item = _item(hint, "the result", reader)
    members = map(reader.resolve, get_args(item) if get_origin(item) in UNIONS else [item])
    values = tuple(member for member in members if not is_subclass(member, BaseException))
    return item if item is NOTHING or not values else Union[values]


def _item(hint: Any, subject: str, reader: Reader) -> Any:
    # A hint that is still text could not be evaluated, which reading it will report.
    if hint is NOTHING or hint is Any or isinstance(hint, str):
        return hint
    if (get_origin(hint) or hint) not in (list, abc.Sequence):
        reader.refuse(f"with batch, {subject} has one item for each call, so its hint must be list[...]")
        return Any
    return reader.resolve(next(iter(get_args(hint)), Any))


def _underlying(function: Any) -> Any:
    """The function that somebody wrote, behind decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _underlying(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def hints_digest(signature: Signature) -> str:
    """Lets a worker notice hints other than those its build read, perhaps from only part of the module."""
    return f"{_RELEASE}{crc32(_types(signature).encode(errors='replace')):08x}"


def check_digest(signature: Signature, stored: str) -> None:
    """Another release of ppl may read the same hints differently, so its digest says nothing."""
    if stored.startswith(_RELEASE) and stored != hints_digest(signature):
        raise Misuse(
            "has other type hints than it had when it was published",
            f"They now give {_types(signature)[:2000]}.\n"
            "A hint depends on something that differs between a build and a worker, such as a parameter, or "
            "labels that loading a model fills in. Write its values out, or read them from a file in the "
            "project. See `ppl docs get reference/hints`.",
        )


def _types(signature: Signature) -> str:
    return f"{signature.input_type} -> {signature.result.type}"
