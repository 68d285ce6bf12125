import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.errors import PplError
from ppl.formats.backend_file import dump_backend_file, parse_backend_file, to_scalars
from ppl.formats.model import BackendFile, FileVertex, Override
from ppl.typelang.literals import from_scalars
from ppl.typelang.parse import parse_type

EXPORTED = """\
name: demo
vertices:
  loud:
    component: ./shout
    parameters:
      suffix: "?"
      sizes: [1, -2.5]
    files:
      model: tiny.onnx
    replicas: 2
    runtimes:
      staging:
        replicas: 1
edges:
  - input -> loud
  - loud.1 -> output.text
"""


def test_an_export_reads_back_to_the_same_text():
    backend = parse_backend_file(EXPORTED.encode())
    assert backend.vertices["loud"].is_folder
    assert backend.vertices["loud"].runtimes == {"staging": Override(replicas=1)}
    assert dump_backend_file(backend) == EXPORTED


def test_short_forms():
    backend = parse_backend_file(
        b"name: a\nvertices: {v: builtin:pack}\nedges: [input->v -> output, v -> output]"
    )
    assert backend.vertices == {"v": FileVertex(component="builtin:pack")}
    assert backend.edges == [("input", "v"), ("v", "output")]


def test_every_problem_comes_at_once():
    with pytest.raises(PplError) as caught:
        parse_backend_file(b"vertices:\n  v: {parameter: {}, replicas: 0}\nedges: [a, a -> ]", "demo.yml")
    fields = caught.value.fields
    assert set(fields) == {
        "name",
        "edges[0]",
        "edges[1]",
        *(f"vertices.v.{key}" for key in ("parameter", "component", "replicas")),
    }
    assert fields["vertices.v.parameter"] == "demo.yml:2: unknown key; did you mean parameters?"


TEXT = st.sampled_from(
    ["null", "", "~", "<<", "1.10", " a", "a: b", "- a", "a\n", "#", "---", "\x85\ufeff\x01"]
) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
VALUES = {
    "Maybe<String>": st.none() | TEXT,
    "[Int64 | String]": st.lists(st.integers(-99, 99) | TEXT, max_size=3),
    "[[Maybe<Double>]]": st.lists(
        st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), max_size=2), max_size=2
    ),
    "{a: Bool, b: ()}": st.fixed_dictionaries({"a": st.booleans(), "b": st.just([])}),
}


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(TEXT.filter(bool), TEXT, st.fixed_dictionaries(VALUES))
def test_export_then_apply_gives_the_same_values(name, text, values):
    vertex = FileVertex(
        component="c", parameters=to_scalars(values), files={text: name}, runtimes={text: Override()}
    )
    backend = BackendFile(name=name, description=text, vertices={name: vertex})
    again = parse_backend_file(dump_backend_file(backend).encode())
    assert again == backend
    read = again.vertices[name].parameters
    assert {type_: from_scalars(tree, parse_type(type_)) for type_, tree in read.items()} == values


def test_origins_are_spelled_as_a_browser_sends_them():
    written = b'name: a\ncors: ["HTTPS://App.example:443/", https://app.example, "http://[::1]:5173", "*"]'
    backend = parse_backend_file(written)
    assert backend.cors == ["https://app.example", "http://[::1]:5173", "*"]
    assert parse_backend_file(dump_backend_file(backend).encode()) == backend


@pytest.mark.parametrize(
    "origin", ["a.example", "https://*.example", "https://a.example/app", "http://é.example"]
)
def test_what_no_browser_would_send_as_an_origin_is_refused(origin):
    with pytest.raises(PplError) as caught:
        parse_backend_file(f"name: a\ncors: {origin}".encode())
    assert "backend.yml:2: expected" in caught.value.fields["cors"]
