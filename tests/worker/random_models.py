"""Writes a module of random pydantic models, and bodies that they may or may not accept."""

from collections import namedtuple

# `draw` gives a JSON value that is likely to be accepted.
Kind = namedtuple("Kind", "hint draw")

_HEADER = """
import datetime, decimal, enum, ipaddress, uuid
from typing import *
from typing_extensions import TypedDict
import pydantic
from pydantic import *
import dataclasses
from pydantic.alias_generators import to_camel

class Colour(enum.Enum):
    RED = "red"
    HALF = 0.5

class Pair(NamedTuple):
    left: int
    right: str = "r"

class Tree(BaseModel):
    size: int
    below: list["Tree"] = []

def refuse_7(value):
    if value == 7:
        raise ValueError("is 7")
    return value

def disguised(value):
    '''A model becomes a subclass with a field that must not be sent.'''
    if isinstance(value, list):
        return list(map(disguised, value))
    if not isinstance(value, BaseModel) or isinstance(value, RootModel) or value.model_extra is not None:
        return value
    stored = create_model("Stored", __base__=type(value), pin=(str, "0000"))
    return stored.model_construct(**{name: disguised(each) for name, each in value})
"""
_LEAVES = {
    "int": [7, 3.0, "12", True, 2**70 + 1],
    "float": [0.1, 3, "1e3", "nan", 9007199254740993],
    "bool": [True, 0, "yes"],
    "str": ["oak", " ü語 ", ""],
    "StrictInt": [7, 3.0],
    "int | float": [9007199254740993, 2.0],
    "int | str": [7, "7"],
    "decimal.Decimal": [19.99, "1.10", 3],
    "Annotated[decimal.Decimal, Field(max_digits=3)]": [1.5, "19.99"],
    "datetime.date": ["2024-02-29", "2024-05-17T00:00:00", 1715904000],
    "datetime.datetime": ["2024-05-17T09:30Z", "2024-05-17", 1715938200.5],
    "datetime.time": ["09:30", 60],
    "datetime.timedelta": [1.5, "PT2H", "01:00:00"],
    "uuid.UUID": ["12345678123456781234567812345678"],
    "ipaddress.IPv4Address": ["10.0.0.1", 1],
    "HttpUrl": ["http://A.example"],
    "SecretStr": ["hush"],
    "SecretBytes": ["hush"],
    "Base64Bytes": ["aGk="],
    "Json[list[int]]": ["[1]"],
    "Colour": ["red", 0.5],
    "Literal['a', 1, None]": ["a", 1, None],
    "Pair": [[1], {"left": "2", "right": "x"}],
    "Tree": [{"size": 1, "below": [{"size": "2", "more": 0}]}],
    "set[int]": [[8, 1, 1]],
    "dict[int, bool]": [{"7": 1, "08": False}],
    "Any": [{"a": [1, 2.0, None]}, 2**70 + 1],
    "Annotated[int, Field(gt=0), AfterValidator(refuse_7)]": [1, 7, "2"],
    "Annotated[int, AfterValidator(lambda n: n * 2)]": [4],
    "Annotated[list[int], BeforeValidator(lambda v: v.split(',') if isinstance(v, str) else v)]": [
        "1,2",
        [3],
    ],
    "Annotated[str, PlainValidator(repr)]": [3, 3.0, {"b": 1, "a": 2}],
    "Annotated[int, PlainSerializer(lambda n: f'**{n % 100}')]": [4111],
    "Annotated[str, PlainSerializer(len, return_type=int, when_used='json')]": ["oak"],
    "Annotated[str, WrapSerializer(lambda v, write: [write(v)])]": ["oak"],
    "Annotated[int, WithJsonSchema({'type': 'string'})]": [5],
}
_STRAYS = [None, "x", "", 7, 2.5, True, [], [1], {}, {"x": 1}]
_CONFIGS = [
    *("", "", "extra='allow'", "extra='forbid'", "strict=True", "str_strip_whitespace=True"),
    *(
        "alias_generator=to_camel, populate_by_name=True",
        "use_enum_values=True",
        "coerce_numbers_to_str=True",
    ),
    *("ser_json_timedelta='float'", "ser_json_inf_nan='strings'"),
]
# A field's options, and the ways in which a body may give its value.
_FIELDS = [
    ("", [lambda name, value: {name: value}]),
    ("default=None", [lambda name, value: {name: value}, lambda name, value: {}]),
    (
        "default_factory=lambda: None, exclude=True",
        [lambda name, value: {name: value}, lambda name, value: {}],
    ),
    ("alias='{0}!'", [lambda name, value: {f"{name}!": value}]),
    ("serialization_alias='{0}_out'", [lambda name, value: {name: value}]),
    ("exclude_if=lambda v: not v", [lambda name, value: {name: value}]),
    (
        "validation_alias=AliasChoices('{0}', AliasPath('{0}_in', 0))",
        [lambda name, value: {name: value}, lambda name, value: {f"{name}_in": [value]}],
    ),
]
_METHODS = [
    "",
    "    @computed_field\n    def size(self) -> int:\n        return len(str(self.field_a))",
    "    @field_serializer('field_a')\n    def hide(self, value):\n        return '***'",
    "    @model_serializer(mode='wrap')\n    def boxed(self, write):\n        return {'box': write(self)}",
    "    @model_validator(mode='before')\n    def unbox(cls, v):\n"
    "        return v.get('box', v) if isinstance(v, dict) else v",
    "    @field_validator('field_b')\n    def odd(cls, value):\n        return refuse_7(value)",
]


class Models:
    def __init__(self, random, count):
        self._random, self._classes = random, []
        self._kinds = {f"k{number}": self._class(2) for number in range(count)}
        self.text = "\n".join(
            [
                _HEADER,
                *self._classes,
                "class Everything(TypedDict, total=False):",
                *(f"    {name}: {kind.hint}" for name, kind in self._kinds.items()),
                "class Request(RootModel[Everything]): ...",
                "class Answer(BaseModel):",
                *(
                    f"    {name}: list[{kind.hint}] = Field([], exclude_if=lambda v: not v)"
                    for name, kind in self._kinds.items()
                ),
                "def f(body: Request, tree: Optional[Tree] = None) -> Answer:",
                "    return Answer.model_construct(**{k: [disguised(v)] for k, v in body.root.items()})",
            ]
        )

    def bodies(self, count):
        for name in self._random.choices(list(self._kinds), k=count):
            more = self._random.choice(
                [{}, {}, {"unknown": 1}, {"tree": self._drawn(Kind("", lambda: None))}]
            )
            yield {"body": {name: self._drawn(self._kinds[name])}} | more

    def _drawn(self, kind):
        return self._random.choice(_STRAYS) if self._random.random() < 0.04 else kind.draw()

    def _kind(self, depth):
        choice = self._random.choice
        if depth == 0 or self._random.random() < 0.5:
            hint = choice(list(_LEAVES))
            return Kind(hint, lambda: choice(_LEAVES[hint]))
        if self._random.random() < 0.3:
            return self._class(depth - 1)
        a, b = self._kind(depth - 1), self._kind(depth - 1)
        return choice(
            [
                Kind(f"list[{a.hint}]", lambda: [self._drawn(a) for _ in range(choice([0, 1, 2]))]),
                Kind(f"tuple[{a.hint}, {b.hint}]", lambda: [self._drawn(a), self._drawn(b)]),
                Kind(f"dict[str, {a.hint}]", lambda: {"key": self._drawn(a)}),
                Kind(f"Optional[{a.hint}]", lambda: choice([None, self._drawn(a)])),
                Kind(f"Union[{a.hint}, {b.hint}]", lambda: self._drawn(choice([a, b]))),
            ]
        )

    def _class(self, depth):
        choice = self._random.choice
        fields = [(name, self._kind(depth), *choice(_FIELDS)) for name in ("field_a", "field_b")]
        name, config = f"C{len(self._classes)}", choice(_CONFIGS)
        lines = [
            f"    {field}: Annotated[{kind.hint}, Field({options.format(field)})]"
            for field, kind, options, _ in fields
        ]
        if self._random.random() < 0.7:
            lines = [f"class {name}(BaseModel, {config}):", *lines, choice(_METHODS)]
        else:
            dataclass = f"dataclass(kw_only=True)\nclass {name}:"
            openings = [f"@dataclasses.{dataclass}", f"@pydantic.dataclasses.{dataclass}"]
            lines = [choice([*openings, f"class {name}(TypedDict):"]), *lines]
        self._classes.append("\n".join(lines))

        def draw():
            body = choice([{}, {}, {"extra": 1.0}])
            for field, kind, _, ways in fields:
                body |= choice(ways)(field, self._drawn(kind))
            return body

        return Kind(name, draw)
