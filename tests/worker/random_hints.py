"""Writes a module of random hints, with a value of each in Python and in JSON."""

import base64
import io
from collections import namedtuple

from PIL import Image

# `family` is the kind of JSON value, by which a union keeps its members apart.
Sample = namedtuple("Sample", "hint python sent answer family")

HEADER = """
import dataclasses, datetime, decimal, enum, pathlib, uuid
from typing import *

class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2

def shown(value):
    '''Equal for two values only if their classes are too, all the way down.'''
    kind = type(value)
    if isinstance(value, (pathlib.Path, Upload)):
        return value.read_bytes(), "file"
    if kind.__name__ == "ndarray":
        return value.tolist(), value.dtype.name
    if kind.__module__.startswith("PIL."):
        return value.size, value.tobytes()
    if dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields"):
        return kind, shown(vars(value))
    if isinstance(value, dict):
        return kind, {key: shown(item) for key, item in value.items()}
    return kind, list(map(shown, value)) if isinstance(value, (list, tuple)) else value

class Upload(bytes):
    read_bytes = lambda self: bytes(self)
"""
LIBRARIES = "import numpy as np, numpy.typing as npt, PIL.Image, pydantic\n"
FOOTER = """
def f(body: Everything) -> Everything:
    for name, value in body.items():
        assert shown(value) == shown(EXPECTED[name]), (name, value, EXPECTED[name])
    return body
"""


def _picture():
    file = io.BytesIO()
    Image.new("RGB", (2, 1), "red").save(file, "png")
    return base64.b64encode(file.getvalue()).decode()


def _leaf(hint, python, json, family):
    return Sample(hint, python, json, json, family)


_UUID = "12345678-1234-5678-1234-567812345678"
_PLAIN = [
    _leaf("bool", "True", True, "truth"),
    _leaf("int", "-2**63", -(2**63), "number"),
    _leaf("float", "0.1", 0.1, "number"),
    Sample("float", "3.0", 3, 3.0, "number"),
    _leaf("str", "'ü語\\n'", "ü語\n", "text"),
    _leaf("bytes", "b'\\xff\\0'", "/wA=", "text"),
    _leaf("Literal['a', 'b c']", "'b c'", "b c", "text"),
    _leaf("Literal[0, 1]", "1", 1, "number"),
    _leaf("Colour", "Colour.BLUE", "blue", "text"),
    _leaf("Level", "Level.HIGH", 2, "number"),
    _leaf("datetime.date", "datetime.date(2024, 2, 29)", "2024-02-29", "text"),
    _leaf("datetime.time", "datetime.time(9, 30, 0, 500)", "09:30:00.000500", "text"),
    Sample(
        "datetime.datetime",
        "datetime.datetime(2024, 5, 17, 9, 30, tzinfo=datetime.timezone.utc)",
        "2024-05-17T09:30Z",
        "2024-05-17T09:30:00+00:00",
        "text",
    ),
    _leaf("datetime.timedelta", "datetime.timedelta(seconds=1.5)", 1.5, "number"),
    _leaf("uuid.UUID", f"uuid.UUID('{_UUID}')", _UUID, "text"),
    _leaf("decimal.Decimal", "decimal.Decimal('1.10')", "1.10", "text"),
    _leaf("pathlib.Path", "Upload(b'hi')", "aGk=", "text"),
    _leaf("set[int]", "{1, 2}", [1, 2], "list"),
]
_FROM_LIBRARIES = [
    _leaf("np.ndarray", "np.array([[0.5], [2]], 'float32')", [[0.5], [2.0]], "list"),
    _leaf("npt.NDArray[np.uint8]", "np.array([255], 'uint8')", [255], "list"),
    _leaf("PIL.Image.Image", "PIL.Image.new('RGB', (2, 1), 'red')", _picture(), "text"),
]


class Module:
    def __init__(self, random, count, with_libraries, model="@dataclasses.dataclass\nclass {}:"):
        self._random, self._classes, self._model = random, [], model
        self._leaves = _PLAIN + _FROM_LIBRARIES * with_libraries
        self._bases = ["dataclass", "TypedDict", "NamedTuple"] + ["model"] * 2 * with_libraries
        self.samples = {f"s{number}": self._sample(3) for number in range(count)}
        self.text = "\n".join(
            [
                random.choice(["", "from __future__ import annotations"]),
                LIBRARIES * with_libraries + HEADER,
                # pydantic takes a TypedDict only from there before Python 3.12.
                "from typing_extensions import TypedDict" * with_libraries,
                *self._classes,
                "class Everything(TypedDict, total=False):",
                *(f"    {name}: {sample.hint}" for name, sample in self.samples.items()),
                "EXPECTED = {" + ", ".join(f"{n!r}: {s.python}" for n, s in self.samples.items()) + "}",
                FOOTER,
            ]
        )

    def _sample(self, depth):
        if depth == 0 or self._random.random() < 0.15:
            return self._random.choice(self._leaves)
        makers = [self._list, self._tuple, self._map, self._optional, self._union, self._record, self._record]
        return self._random.choice(makers)(self._sample(depth - 1), self._sample(depth - 1))

    def _list(self, item, _):
        count = self._random.randrange(3)
        hint, python = self._random.choice(
            [("list[{}]", "[{}]"), ("List[{}]", "[{}]"), ("tuple[{}, ...]", "({})")]
        )
        items = python.format(f"{item.python}, " * count)
        return Sample(hint.format(item.hint), items, [item.sent] * count, [item.answer] * count, "list")

    def _tuple(self, a, b):
        python = f"({a.python}, {b.python})"
        return Sample(f"tuple[{a.hint}, {b.hint}]", python, [a.sent, b.sent], [a.answer, b.answer], "list")

    def _map(self, item, _):
        hint, python, key = self._random.choice(
            [("str", "'7'", "7"), ("int", "7", "7"), ("Colour", "Colour.RED", "red")]
        )
        python = f"{{{python}: {item.python}}}"
        return Sample(f"dict[{hint}, {item.hint}]", python, {key: item.sent}, {key: item.answer}, "object")

    def _optional(self, present, _):
        value = self._random.choice([present, _leaf("", "None", None, "")])
        return value._replace(hint=f"Optional[{present.hint}]", family="mixed")

    def _union(self, a, b):
        if a.family == b.family or "mixed" in (a.family, b.family):
            return a
        return self._random.choice([a, b])._replace(hint=f"Union[{a.hint}, {b.hint}]", family="mixed")

    def _record(self, a, b):
        name, base = f"C{len(self._classes)}", self._random.choice(self._bases)
        opening = {
            "dataclass": f"@dataclasses.dataclass\nclass {name}:",
            "model": self._model.format(name),
        }.get(base, f"class {name}({base}):")
        # The caller leaves out the field that has a default.
        third, default = ("", {}) if base == "TypedDict" else ("    c: int = 5", {"c": 5})
        self._classes.append(f"{opening}\n    a: {a.hint}\n    b: {b.hint}\n{third}")
        python = f"getattr({name}, 'model_construct', {name})(a={a.python}, b={b.python})"
        return Sample(
            name, python, {"a": a.sent, "b": b.sent}, {"a": a.answer, "b": b.answer} | default, "object"
        )
