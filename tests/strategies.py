"""Hypothesis strategies for types, and for the values of a type in Python form."""

from base64 import b64decode
from datetime import UTC

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from ppl.typelang.catalogue import (
    CATALOGUE,
    IMAGE,
    INTEGER_RANGES,
    TENSOR,
    is_array,
    is_maybe,
    structure_of,
)
from ppl.typelang.shapes import look_alike
from ppl.typelang.types import Atom, Enum, List, Map, Named, Record, Tuple, Union, Var, enum, record, union

PNG = b64decode(CATALOGUE["Image"].example)

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

_GROUND = [entry.type for entry in CATALOGUE.values() if not entry.parameters]
_GENERIC = [entry.name for entry in CATALOGUE.values() if entry.parameters and entry.name != "Array"]
_GROUND += [Named("Array", (Atom(name),)) for name in ("Float", "Int64")]
_CHARACTERS = st.sampled_from("ab01 \n\"'\\,:{[(|ü語🙂")
_TEXT = st.text(_CHARACTERS, max_size=6)
_ATOMS = {
    "Null": st.none(),
    "Bool": st.booleans(),
    "Char": _CHARACTERS,
    "String": _TEXT,
    "Bytes": st.binary(max_size=8),
    "Float": st.floats(allow_nan=False, allow_infinity=False, width=32),
    "Double": st.floats(allow_nan=False, allow_infinity=False),
} | {name: st.integers(low, high) for name, (low, high) in INTEGER_RANGES.items()}
_MOMENTS = {"Date": st.dates(), "Time": st.times(), "DateTime": st.datetimes(timezones=st.just(UTC))}


def types(variables=False):
    leaves = _GROUND + ([Var("t"), Var("u"), Var("item_2")] * 2 if variables else [])
    return st.recursive(
        st.sampled_from(leaves) | st.lists(_TEXT | st.integers(-2, 2) | st.booleans(), min_size=1).map(enum),
        lambda inner: st.one_of(
            inner.map(List),
            inner.map(Map),
            st.lists(inner, max_size=3).map(lambda items: Tuple(tuple(items))),
            st.dictionaries(_TEXT, inner, max_size=3).map(record),
            st.dictionaries(_TEXT, inner, max_size=3).map(lambda fields: record(fields, list(fields)[::2])),
            st.lists(inner, min_size=2, max_size=3).map(union),
            st.builds(Named, st.sampled_from(_GENERIC), st.tuples(inner)),
        ),
        max_leaves=6,
    )


def values(type_):
    """Valid values, in Python form, of a type with no variables."""
    match type_:
        case Atom(name):
            return _ATOMS[name]
        case List(item):
            return st.lists(values(item), max_size=12 if isinstance(item, Atom) else 3)
        case Tuple(items):
            return st.tuples(*map(values, items))
        case Record(fields):
            parts = {name: values(part) for name, part in fields}
            optional = {name: parts.pop(name) for name in sorted(type_.optional)}
            return st.fixed_dictionaries(parts, optional=optional)
        case Map(item):
            return st.dictionaries(_TEXT, values(item), max_size=3)
        case Enum():
            return st.sampled_from(type_.values)
        case Union(members):
            return st.one_of(*map(values, members))
    if type_.name in _MOMENTS:
        return _MOMENTS[type_.name].map(lambda moment: moment.isoformat())
    if is_array(type_):
        return values(structure_of(type_)).flatmap(lambda row: st.sampled_from([row, [row, row]]))
    if type_ == IMAGE:
        return st.just(PNG)
    if type_ == TENSOR:
        return st.lists(_ATOMS["Double"], max_size=4).map(lambda data: {"shape": [len(data)], "data": data})
    inner = values(structure_of(type_))
    return st.none() | inner if is_maybe(type_) else inner


def typed_values():
    """Pairs of a type that may stand at a graph's edge and one of its values."""
    unambiguous = types().filter(lambda type_: look_alike(type_) is None)
    return unambiguous.flatmap(lambda type_: st.tuples(st.just(type_), values(type_)))
