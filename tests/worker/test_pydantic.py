"""Where a hint involves pydantic, ppl accepts, refuses and answers what FastAPI does."""

import base64
import json
import random
import sys
import textwrap
import types

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from ppl.runtime.plan import VertexPlan, WorkerPlan
from protocols.test_mcp import use
from runtime.rig import failure, request, store
from worker import random_hints
from worker.random_models import Models

JSON = {"Content-Type": "application/json"}


def fastapi_client(text, monkeypatch):
    module = types.ModuleType("app")
    monkeypatch.setitem(sys.modules, "app", module)
    exec(text, vars(module))
    app = FastAPI()
    app.post("/")(module.f)
    return TestClient(app, raise_server_exceptions=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [0, 12])
def test_random_models_and_bodies_get_the_answers_that_fastapi_gives(projects, monkeypatch, seed):
    models = Models(random.Random(seed), 40)
    url = projects.serve(models.text).expose()
    statuses = []
    with fastapi_client(models.text, monkeypatch) as client:
        for body in models.bodies(400):
            theirs, ours = client.post("/", json=body), request(url, json.dumps(body), JSON)
            statuses.append(ours.status)
            assert ours.status == theirs.status_code, (body, ours.json, theirs.text)
            if ours.status == 200:
                # As text, since to Python 1, 1.0 and True are equal.
                assert json.dumps(ours.json) == json.dumps(theirs.json()), body
    assert min(statuses.count(200), statuses.count(422)) > 50


CASES = """
from datetime import date
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, Field, PlainSerializer, field_serializer

class Badge(BaseModel):
    issued: date
    @field_serializer("issued")
    def short(self, value: date) -> str:
        return value.strftime("%m/%Y")
class StoredBadge(Badge):
    pin: str
def badge(pin: str) -> Badge:
    return StoredBadge(issued=date(2024, 5, 17), pin=pin)

class Wallet(BaseModel):
    card: Annotated[int, PlainSerializer(lambda number: f"****{number % 10_000}")] | None
def wallet(card: int) -> Wallet:
    return Wallet(card=card)

def chat(text: str, history: list[str] = Field(default_factory=list)) -> list[str]:
    history.append(text)
    return history

class Line(BaseModel):
    price: Decimal
    count: int = Field(gt=0)
def total(line: Line) -> Decimal:
    return line.price * line.count
"""
# What release 0.2.0 stored for them.
OLD_TYPES = {
    "badge": ("String", "any1"),
    "wallet": ("Int64", "{card: Maybe<Int64>}"),
    "chat": ("{history?: [String], text: String}", "[String]"),
}


def vertex(projects, code, name, takes, gives, source="input", validates=None):
    digest = store(projects.rig.home, {"app.py": textwrap.dedent(code)})
    worker = WorkerPlan(digest=digest, lock="", cache="tests", entry=f"app.py:{name}", validates=validates)
    return VertexPlan(name="v", worker=worker, sources=[source], input_types=[takes], output_types=[gives])


def serve_as_old(projects, *arguments):
    return projects.rig.deploy(vertex(projects, *arguments))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("name", "bodies", "answer"),
    [
        ("badge", ["0000"], {"issued": "05/2024"}),
        ("wallet", [4111111111111111], {"card": "****1111"}),
        ("chat", [{"text": "mine"}, {"text": "yours"}], ["yours"]),
    ],
)
def test_nothing_leaks_even_from_a_version_of_an_earlier_release(projects, is_old, name, bodies, answer):
    if is_old:
        served = serve_as_old(projects, CASES, name, *OLD_TYPES[name])
    else:
        served = projects.serve(CASES, f"app.py:{name}")
    assert list(map(served, bodies))[-1] == answer


def test_a_version_of_an_earlier_release_spells_its_values_as_before(projects):
    """That release read a model as a dataclass is still read, which gives the types that it stored."""
    model = "class {}(pydantic.BaseModel, arbitrary_types_allowed=True):"
    stored = projects.read(random_hints.Module(random.Random(0), 80, True).text)
    module = random_hints.Module(random.Random(0), 80, True, model)
    echo = serve_as_old(projects, module.text, "f", *stored.input_types, *stored.output_types)
    for name, sample in module.samples.items():
        assert json.dumps(echo({name: sample.sent})) == json.dumps({name: sample.answer}), sample.hint


def test_the_model_decides_and_the_error_codes_tell_a_type_from_a_rule(projects):
    total = projects.serve(CASES, "app.py:total")
    assert total.interface.input_types == ["{count: Int64, price: Decimal}"]
    line = {"price": 19.99, "count": 3}
    assert {total(line | more) for more in ({}, {"count": 3.0}, {"note": "x"})} == {"59.97"}
    wrong = [line | {"count": 0}, {"price": "x", "count": 1}, line | {"count": "x"}, {"count": 1}, []]
    assert [failure(total, body).code for body in wrong] == ["invalid"] * 2 + ["type_mismatch"] * 3


def test_what_built_ins_only_pass_on_reaches_the_model_unchecked(projects):
    line = "{count: Int64, price: Decimal}"
    total = vertex(projects, CASES, "total", line, "Decimal", "each.0", validates=True)
    each = VertexPlan(
        name="each", builtin="flatten", sources=["input"], input_types=[f"[{line}]"], output_types=[line]
    )
    graph = projects.rig.deploy(each, total)
    assert graph([{"price": 19.99, "count": 3.0, "note": "x"}]) == ["59.97"]
    assert failure(graph, {"price": 19.99}).code == "type_mismatch"


def test_a_later_vertex_gets_only_values_of_the_type_that_it_was_wired_to(projects):
    code = """
        from pydantic import BaseModel
        class Score(BaseModel):
            value: float
        def f(text: str) -> Score:
            return Score(value=text)
    """
    served = projects.serve(code)
    assert served("nan") == {"value": None}
    # An MCP client would reject it as structured content.
    _, _, fine, misfit = use(served.expose(), "auto", {"input": "1"}, {"input": "nan"})
    assert fine.structured_content == {"value": 1}
    assert misfit.is_error and misfit.content[0].text.endswith('{"value":null}')
    first = vertex(projects, code, "f", "String", "{value: Double}", validates=False)
    second = projects.rig.vertex("run(repr)", "b", ["v.0"], first.output_types[0], "String")
    graph = projects.rig.deploy(first, second)
    assert graph("1") == "{'value': 1.0}"
    assert failure(graph, "nan").code == "component_error"


@pytest.mark.parametrize("package", ["pydantic", "pydantic.v1"])
def test_files_and_arrays_in_a_model_keep_their_forms(projects, package):
    served = projects.serve(f"""
        import pathlib, typing, numpy as np, numpy.typing as npt
        from {package} import BaseModel, Field
        class Part(BaseModel):
            scan: pathlib.Path = Field(alias="Scan")
            def __init__(self, **fields):
                super().__init__(**fields)
        class Job(BaseModel, arbitrary_types_allowed=True):
            data: typing.Optional[bytes]
            parts: list[Part]
            first: Part
            pixels: {"npt.NDArray[np.uint8]" if package == "pydantic" else "np.ndarray"}
        def f(job: Job) -> tuple[Job, str]:
            return job, f"{{job.data}} {{job.first.scan.read_text()}} {{job.pixels.dtype}}"
    """)
    job = {"data": "/wA=", "parts": [{"Scan": "aGk="}], "first": {"Scan": "b2Fr"}, "pixels": [[1, 2]]}
    dtype = "uint8" if package == "pydantic" else "float32"
    assert served(job) == [job, f"b'\\xff\\x00' oak {dtype}"]
    assert "parts: [{Scan: Bytes}]" in served.interface.input_types[0]
    # A caller cannot name one of the worker's files.
    assert list(failure(served, job | {"first": {"Scan": "./app.py"}}).fields) == ["first.Scan"]


def test_a_model_that_writes_itself_gives_the_name_of_a_path(projects):
    served = projects.serve("""
        import pathlib
        from pydantic import Base64Bytes, BaseModel, field_serializer
        class Source(BaseModel):
            path: pathlib.Path
        class Report(BaseModel):
            source: Source
            token: Base64Bytes
            @field_serializer("token")
            def short(self, value):
                return value[:2]
        def f(token: Base64Bytes) -> tuple[Report, Source]:
            source = Source(path="hi.txt")
            source.path.write_bytes(token)
            return Report(source=source, token="b2Fr"), source
    """)
    assert served("aGk=") == [{"source": {"path": "hi.txt"}, "token": "oa"}, {"path": "aGk="}]


def test_version_1_models_read_and_write_themselves(projects):
    served = projects.serve("""
        from decimal import Decimal
        from pydantic.v1 import BaseModel, Field, SecretStr
        class Line(BaseModel):
            price: Decimal = Field(alias="Price")
            count: int = Field(gt=0)
            key: SecretStr = SecretStr("k")
            cost: int = Field(0, exclude=True)
        class StoredLine(Line):
            pin: str = "0000"
        class Order(BaseModel):
            lines: list[Line]
        def f(lines: list[Line]) -> Order:
            return Order(lines=[StoredLine(Price=line.price, count=line.count) for line in lines])
    """)
    assert served([{"Price": 19.99, "count": "3", "note": "x"}]) == {
        "lines": [{"Price": 19.99, "count": 3, "key": "**********"}]
    }
    errors = [failure(served, body) for body in ([{"Price": "1", "count": 0}], [{"count": 1}], 7)]
    assert [(error.code, *error.fields) for error in errors] == [
        ("invalid", "[0].count"),
        ("type_mismatch", "[0].Price"),
        ("type_mismatch", "body"),
    ]


def test_a_setting_keeps_the_default_that_its_serializer_masks(projects):
    served = projects.serve("""
        from pydantic import BaseModel, Field, SecretStr
        class Login(BaseModel):
            password: SecretStr
        class f(BaseModel):
            login: Login = Login(password="oak")
            tags: list[str] = Field(default_factory=lambda: ["a"])
            def __call__(self) -> str:
                return self.login.password.get_secret_value() + self.tags[0]
    """)
    assert served.interface.parameters["login"].default == {"password": "**********"}
    assert served({}) == "oaka"


def test_a_wrong_result_is_reported_without_its_values(projects):
    served = projects.serve(CASES + "def f(pin: str) -> Badge:\n    return {'pin': pin}")
    error = failure(served, "0000")
    assert (error.code, error.detail) == ("component_error", "issued: missing")


def test_a_hint_beside_a_model_must_still_be_one_that_can_be_served(projects):
    error = failure(
        projects.read, CASES + "import socket\ndef f(line: Line, link: socket.socket) -> int: ..."
    )
    assert "the hint socket is not a kind of value" in error.detail


def test_every_fault_that_a_model_finds_is_a_422_with_its_place(projects):
    served = projects.serve("""
        from dataclasses import dataclass
        from typing import Annotated, Literal
        from PIL.Image import Image
        from pydantic import BaseModel, Field, HttpUrl, computed_field, field_validator
        from pydantic import v1
        class Cat(BaseModel, strict=True):
            kind: Literal["cat"]
            lives: int = Field(le=9)
        class Dog(BaseModel):
            kind: Literal["dog"]
        class Order(BaseModel):
            first_name: str = Field(alias="firstName", min_length=2)
            pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
            site: HttpUrl | None = None
            parent: "Order | None" = None
            private: str = Field("", exclude=True)
            @field_validator("first_name")
            def known(cls, name):
                if name == "nobody":
                    raise ValueError("is not a customer")
                return name
            @computed_field
            def size(self) -> int:
                return len(self.pets)
        class Old(v1.BaseModel):
            n: int = v1.Field(gt=0, alias="N")
            links: v1.conlist(v1.HttpUrl, max_items=1) = []
        @dataclass
        class Span:
            low: int
            def __post_init__(self):
                if self.low < 0:
                    raise ValueError("low is negative")
        def f(order: Order, count: int = Field(1, gt=0), span: Span = None,
              old: Old = None, photo: Image = None) -> Order:
            assert count == 1
            return order
    """)
    order = {"firstName": "Al", "pets": [{"kind": "cat", "lives": 9}], "site": "http://a.example/"}
    child = {"firstName": "Bo", "pets": [], "parent": order}
    assert served({"order": child}) == child | {
        "site": None,
        "size": 0,
        "parent": order | {"parent": None, "size": 1},
    }

    wrong = {"firstName": "nobody", "pets": [{"kind": "dog"}, {"kind": "cat", "lives": 10}], "site": "x"}
    body = {
        "order": wrong | {"parent": order | {"firstName": "A"}},
        "count": 0,
        "span": {"low": -1},
        "old": {"N": 0, "links": ["x"]},
    }
    body["photo"] = base64.b64encode(b"\x89PNG\r\n\x1a\ncut short").decode()
    reply = request(served.expose(), json.dumps(body), {"Content-Type": "application/json"})
    assert (reply.status, reply.json["error"]["code"]) == (422, "invalid")
    fields = reply.json["error"]["fields"]
    assert set(fields) == {
        *("order.firstName", "order.pets[1].lives", "order.site", "order.parent.firstName"),
        *("count", "span", "old.N", "old.links[0]", "photo"),
    }
    assert (fields["order.firstName"], fields["span"]) == ("is not a customer", "low is negative")

    error = failure(served, {"order": {"firstName": None, "pets": [{"kind": "cat"}]}})
    assert (error.code, error.fields) == (
        "type_mismatch",
        {"order.firstName": "Input should be a valid string", "order.pets[0].lives": "missing"},
    )
    error = failure(served, {"order": order | {"parent": {"firstName": True, "pets": []}}})
    assert (error.code, error.fields) == (
        "invalid",
        {"order.parent.firstName": "Input should be a valid string"},
    )
