"""Defaults, descriptions, bounds and order reach OpenAPI and MCP as the author wrote them."""

import json

import msgspec
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from ppl.formats.model import Manifest, WorkerSettings
from ppl.services.components import gains
from ppl.typelang.json_schema import json_schema
from ppl.typelang.notes import Notes
from ppl.typelang.parse import parse_type
from runtime.rig import request

IMPORTS = """
import dataclasses, datetime, enum, math, pathlib
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Optional
"""
INT = {"type": "integer", "format": "int64"}


def schemas(projects, code):
    interface = projects.read(IMPORTS + code)
    return (
        json_schema(parse_type(interface.input_types[0]), interface.input_notes),
        json_schema(parse_type(interface.output_types[0]), interface.output_notes),
    )


def mcp(url, method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request(f"{url}/mcp", json.dumps(message)).json["result"]


def test_plain_hints_and_a_docstring(projects):
    takes, gives = schemas(
        projects,
        '''
class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"
@dataclasses.dataclass
class Box:
    width: Annotated[int, "In cm."]
    height: int = 3
    tags: list[str] = dataclasses.field(default_factory=list)
class Pair(NamedTuple):
    z: int
    a: int = 1
def f(text: str, size: Size = Size.LARGE, boxes: Optional[list[Box]] = None, pair: Pair = Pair(2),
      day: datetime.date = datetime.date(2024, 5, 17), price: Decimal = Decimal("1.50")) -> Box:
    """Packs.

    Args:
        text (str): What to write,
            on two lines.
        size: How big.

    :param day: When.
    """
''',
    )
    fields = takes["properties"]
    assert list(fields) == ["text", "size", "boxes", "pair", "day", "price"]
    assert fields["text"] == {"type": "string", "description": "What to write, on two lines."}
    assert fields["size"] == {
        "enum": ["small", "large"],
        "type": "string",
        "description": "How big.",
        "default": "large",
    }
    assert (fields["day"]["default"], fields["day"]["description"]) == ("2024-05-17", "When.")
    assert [fields[name]["default"] for name in ("boxes", "pair", "price")] == [
        None,
        {"z": 2, "a": 1},
        "1.50",
    ]
    assert list(fields["pair"]["properties"].items()) == [("z", INT), ("a", INT | {"default": 1})]
    assert list(fields["boxes"]["anyOf"][0]["items"]["properties"].items()) == [
        ("width", INT | {"description": "In cm."}),
        ("height", INT | {"default": 3}),
        ("tags", {"type": "array", "items": {"type": "string"}}),
    ]
    assert list(gives["properties"]) == ["width", "height", "tags"]


@pytest.mark.parametrize("module", ["pydantic", "pydantic.v1"])
def test_a_model(projects, module):
    takes, gives = schemas(
        projects,
        f"""
from {module} import BaseModel, Field, SecretStr
class Line(BaseModel):
    count: int = Field(1, ge=1, le=99, alias="howMany")
class Order(BaseModel):
    name: str = Field(..., min_length=2, description="Who.", title="Full name")
    lines: list[Line]
    age: Optional[int] = Field(None, gt=0, description="Years.")
    key: SecretStr = SecretStr("hunter2")
def f(order: Order) -> Line: ...
""",
    )
    fields = takes["properties"]
    assert list(fields) == ["name", "lines", "age", "key"]
    assert fields["name"] == {"type": "string", "minLength": 2, "description": "Who.", "title": "Full name"}
    assert fields["lines"]["items"]["properties"] == {
        "howMany": INT | {"minimum": 1, "maximum": 99, "default": 1}
    }
    assert fields["age"]["anyOf"][0] == INT | {"exclusiveMinimum": 0}
    assert fields["age"]["description"] == "Years."
    assert "default" not in fields["key"]
    assert gives["properties"] == {"howMany": INT}


def test_fields_as_arguments_and_members_of_a_union(projects):
    takes, _ = schemas(
        projects,
        """
from pydantic import BaseModel, Field
class Dog(BaseModel):
    kind: Literal["dog"]
    age: int = Field(le=30)
class Cat(BaseModel):
    kind: Literal["cat"]
    age: int = Field(le=40)
class Tree(BaseModel):
    parts: list["Tree"] = []
def f(pet: Dog | Cat, top: Annotated[int, Field(ge=1, alias="topK")] = 5, tree: Tree | None = None,
      huge: int = Field(7, le=2**62), price: Decimal = Field(1, gt=0),
      by: dict[str, Annotated[str, Field(pattern="^a")]] = {}) -> int: ...
""",
    )
    fields = takes["properties"]
    assert list(fields) == ["pet", "topK", "tree", "huge", "price", "by"]
    assert [each["properties"]["age"]["maximum"] for each in fields["pet"]["anyOf"]] == [40, 30]
    assert (fields["topK"], fields["huge"]) == (INT | {"minimum": 1, "default": 5}, INT | {"default": 7})
    assert fields["by"]["additionalProperties"]["pattern"] == "^a"
    assert fields["price"]["exclusiveMinimum"] == 0


def test_a_default_that_no_caller_could_send_is_left_out(projects):
    takes, _ = schemas(
        projects,
        """
def f(a: float = math.inf, b: Optional[float] = math.nan, c: int = "x", d: str = "\\0", e: str = "\\ud800",
      g: pathlib.Path = pathlib.Path("data"), h: bytes = b"x", i: str = "x" * 2_000_000,
      j=object(), k=10**30) -> int: ...
""",
    )
    assert len(takes["properties"]) == 10 and "default" not in json.dumps(takes)


def test_a_lone_argument_keeps_its_name(projects):
    url = projects.serve(
        """
        from typing import Annotated
        def f(question: Annotated[str, "What to ask."] = "why") -> str:
            return question.upper()
        """
    ).expose()
    document = request(f"{url}/openapi.json", method="GET").json
    OpenAPIV31SpecValidator(document).validate()
    said = {"type": "string", "description": "What to ask.", "default": "why"}
    assert document["components"]["schemas"]["Input"] == said | {"title": "question", "x-ppl-type": "String"}
    schema = mcp(url, "tools/list")["tools"][0]["inputSchema"]
    Draft202012Validator.check_schema(schema)
    assert (schema["properties"], schema["required"]) == ({"question": said}, [])
    for arguments, answer in [({"question": "a"}, "A"), ({"input": "b"}, "B"), ({}, "WHY")]:
        assert mcp(url, "tools/call", name="demo", arguments=arguments)["structuredContent"] == {
            "output": answer
        }
    refused = mcp(url, "tools/call", name="demo", arguments={"other": "a"})
    assert refused["content"][0]["text"].startswith("The tool takes one argument, question,")


def test_a_named_port_has_the_notes_of_its_function(projects):
    url = projects.serve("def f(n: int = 4) -> int: return n", port="input.count").expose()
    schema = mcp(url, "tools/list")["tools"][0]["inputSchema"]
    assert (schema["properties"], schema["required"]) == (
        {"count": {"type": "integer", "default": 4}},
        ["count"],
    )


def test_a_manifest_with_no_notes_gives_the_schema_of_its_type():
    stored = (
        '{"name": "f", "display_name": "f", "input_types": ["{b: Int64, a?: Int64}"], "output_types": []}'
    )
    manifest = msgspec.json.decode(stored, type=Manifest)
    schema = json_schema(parse_type(manifest.input_types[0]), manifest.input_notes)
    assert (schema["properties"], schema["required"]) == ({"a": INT, "b": INT}, ["b"])


def test_a_larger_default_is_no_gain_in_limits():
    old, new = (WorkerSettings(input_notes=Notes(keywords=each)) for each in ({}, {"default": 9}))
    assert list(gains._of_settings("f", old, new)) == []
