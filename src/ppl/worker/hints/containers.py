"""The forms of lists, tuples, maps and unions, made from the forms of their parts."""

from __future__ import annotations

import json
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import count, repeat
from typing import Any

from ppl.typelang.catalogue import is_maybe, maybe, structure_of, without_maybe
from ppl.typelang.types import (
    INT64,
    NULL,
    STRING,
    Enum,
    List,
    Map,
    Named,
    Tuple,
    Type,
    Var,
    members_of,
    union,
)
from ppl.typelang.values import Convert, ValueMismatch, from_python, unchanged
from ppl.worker.faults import Misuse
from ppl.worker.hints.forms import Form, Refusal, Unservable, WrongResult, checking, convert_all, refusal
from ppl.worker.hints.tables import rows_if_frame

_DIGITS = re.compile(r"-?[0-9]{1,20}")


def list_form(kind: type, item: Form, incoming: bool) -> Form:
    """For every collection of any length, sets too."""
    make: Any = kind if kind in (tuple, frozenset, deque) else set if issubclass(kind, Set) else unchanged

    def load(items: list[Any]) -> Any:
        if item.convert is not unchanged:
            items = convert_all(zip(count(), repeat(item.convert), items))
        try:
            return make(items)
        except TypeError:
            raise refusal("holds an item that a set cannot hold") from None

    def dump(items: Any) -> Any:
        items = rows_if_frame(items)
        if not isinstance(items, Iterable) or isinstance(items, (str, bytes, Mapping)):
            return items
        if item.convert is unchanged and (isinstance(items, list) or hasattr(items, "tolist")):
            return items
        dumped = list(map(item.convert, items))
        if isinstance(items, Set):
            # The same set should give the same answer from every worker.
            with suppress(TypeError):
                return sorted(dumped)
        return dumped

    is_plain = incoming and make is unchanged and item.convert is unchanged
    return Form(List(item.type), unchanged if is_plain else load if incoming else dump, {"items": item.notes})


def tuple_form(items: Sequence[Form]) -> Form:
    converts = [item.convert for item in items]

    def convert(value: Any) -> Any:
        is_tuple = isinstance(value, (tuple, list)) and len(value) == len(items)
        return tuple(convert_all(zip(count(), converts, value))) if is_tuple else value

    notes = {"prefixItems": [item.notes for item in items]}
    return Form(Tuple(tuple(item.type for item in items)), convert, notes)


def map_form(kind: type, key: Form, item: Form, incoming: bool) -> Form:
    """JSON's keys are text, so a key that is a number is written as its digits."""
    if not (is_text(key.type) or key.type == INT64 or isinstance(key.type, (Enum, Var))):
        raise Unservable("has keys that are neither text nor whole numbers")
    make: Any = kind if kind in (OrderedDict, Counter) else unchanged
    check_key = key.convert if key.type == STRING or isinstance(key.type, Var) else checking(key)

    def load_key(text: str) -> Any:
        is_number = not isinstance(key.type, Var) and not is_text(key.type) and _DIGITS.fullmatch(text)
        return check_key(int(text) if is_number else text)

    def load(value: dict[str, Any]) -> Any:
        keys = convert_all(zip(value, repeat(load_key), value))
        spellings: dict[Any, str] = {}
        for text, each in zip(value, keys):
            if (first := spellings.setdefault(each, text)) != text:
                raise Refusal([((text,), f"is the same key as {json.dumps(first, ensure_ascii=False)}")])
        return make(dict(zip(keys, convert_all(zip(value, repeat(item.convert), value.values())))))

    def dump(value: Any) -> Any:
        return dump_map(key.convert, item.convert, value) if isinstance(value, Mapping) else value

    is_plain = key[:2] == (STRING, unchanged) and item.convert is unchanged and make is unchanged
    return Form(Map(item.type), unchanged if is_plain else load if incoming else dump, {"items": item.notes})


def dump_map(dump_key: Convert, dump_item: Convert, value: Mapping[Any, Any]) -> dict[Any, Any]:
    dumped = {_key_text(dump_key(key)): dump_item(item) for key, item in value.items()}
    if len(dumped) < len(value):
        raise Misuse("returned a dict with two keys that JSON spells alike")
    return dumped


def _key_text(key: Any) -> Any:
    return str(int(key)) if hasattr(key, "__index__") and not isinstance(key, bool) else key


def is_text(type_: Type) -> bool:
    if isinstance(type_, Enum):
        return all(isinstance(value, str) for value in type_.values)
    return (structure_of(type_) if isinstance(type_, Named) and not is_maybe(type_) else type_) == STRING


def union_type(members: Iterable[Type]) -> Type:
    """The members as one type, without those that a wider member covers."""
    found: set[Type] = set()
    is_optional = False
    for member in members:
        is_optional |= member == NULL or is_maybe(member)
        found.update(members_of(without_maybe(member)))
    found.discard(NULL)
    if STRING in found:
        found = {STRING, *(member for member in found if not is_text(member))}
    whole = union(found or [NULL])
    return maybe(whole) if is_optional else whole


def union_form(type_: Type, members: Sequence[tuple[Any, Form]], incoming: bool) -> Form:
    """`members` pairs each hint with its form. The first member that takes a value converts it."""
    present = [(hint, form) for hint, form in members if form.type != NULL]
    if not isinstance(type_, Var) and all(form.convert is unchanged for _, form in present):
        return Form(type_)
    if not isinstance(type_, Var) and len(present) == 1:
        only = present[0][1].convert
        return Form(type_, lambda value: None if value is None else only(value))
    loaders = [checking(form) for _, form in members]
    dumpers = [(hint, form.convert, from_python(form.type)) for hint, form in members]

    def load(value: Any) -> Any:
        refusals = []
        for loader in loaders:
            try:
                return loader(value)
            except Refusal as refused:
                refusals.append(refused)
        # The member that got furthest into the value is most likely the one that was meant.
        raise max(refusals, key=lambda each: (max(len(path) for path, _ in each.faults), -len(each.faults)))

    def dump(value: Any) -> Any:
        # A value's own class goes first, so that it is not taken for its parent.
        fitting = []
        for _, convert, check in sorted(dumpers, key=lambda dumper: dumper[0] is not type(value)):
            with suppress(ValueMismatch, WrongResult):
                fitting.append(check(convert(value)))
                if not isinstance(value, Mapping):
                    return fitting[0]
        # A record drops the keys that it does not declare, so a dict goes to the member that keeps most.
        return max(fitting, key=_size, default=value)

    return Form(type_, load if incoming else dump)


def _size(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return 1 + sum(map(_size, parts))
