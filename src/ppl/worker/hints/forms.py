"""What a hint becomes: a type and a conversion."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ppl.typelang.faults import located_faults
from ppl.typelang.scalars import MOST_FAULTS, Path
from ppl.typelang.types import Type
from ppl.typelang.values import Convert, ValueMismatch, from_json, from_python, unchanged
from ppl.worker.faults import Misuse


class Form(NamedTuple):
    """For an argument, `convert` takes a checked value and gives the hinted object, or raises Refusal.

    For a result it goes the other way. It leaves a value that it does not recognise as it is, so that the
    check of the type reports it.
    """

    type: Type
    convert: Convert = unchanged
    # What the hint says beyond the type, laid out as JSON Schema. Defaults may still be Python objects.
    notes: Mapping[str, Any] = {}

    def noted(self, notes: Mapping[str, Any]) -> Form:
        return self._replace(notes={**self.notes, **notes})


class Unservable(Exception):
    """A hint that no value from a caller could have. The text completes 'the hint ...'."""


class WrongResult(Misuse):
    def __init__(self, detail: str) -> None:
        super().__init__("returned a value of the wrong type", detail)


class Refusal(Exception):
    """A value that the hint does not accept. With `is_mismatch`, its very type is at fault."""

    def __init__(self, faults: list[tuple[Path, str]], is_mismatch: bool = False) -> None:
        super().__init__(faults)
        self.faults, self.is_mismatch = faults, is_mismatch


def refusal(problem: object) -> Refusal:
    return Refusal([((), str(problem))])


def convert_all(parts: Iterable[tuple[int | str, Convert, Any]]) -> list[Any]:
    """Converts each value by the function beside it. One Refusal has the faults of all of them."""
    done, faults, is_mismatch = [], [], False
    for step, convert, value in parts:
        try:
            done.append(convert(value))
        except Refusal as refused:
            faults += [((step, *path), problem) for path, problem in refused.faults]
            is_mismatch |= refused.is_mismatch
            if len(faults) >= MOST_FAULTS:
                break
    if faults:
        raise Refusal(faults, is_mismatch)
    return done


def checking(form: Form) -> Convert:
    """The conversion of an argument that nothing has checked, which may still be in its JSON form."""
    checks = from_python(form.type), from_json(form.type)

    def convert(value: Any) -> Any:
        for check in checks:
            try:
                checked = check(value)
            except ValueMismatch:
                continue
            return form.convert(checked)
        raise Refusal(located_faults(form.type, value), is_mismatch=True)

    return convert


def loaded(module: str, name: str) -> Any:
    """A library's class, if the project has imported the library. If not, `()`, which has no instances."""
    return getattr(sys.modules.get(module), name, ())


def is_subclass(hint: Any, parent: Any) -> bool:
    # Before Python 3.11, list[int] passes for a class until issubclass sees it.
    return isinstance(hint, type) and "__origin__" not in dir(hint) and issubclass(hint, parent)
