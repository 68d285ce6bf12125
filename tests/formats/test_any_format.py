import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ppl.errors import PplError
from ppl.formats.application import parse_application
from ppl.formats.backend_file import parse_backend_file
from ppl.formats.cases import parse_cases
from ppl.formats.entry import Entry
from ppl.formats.function_settings import parse_function_settings
from ppl.formats.manifest import parse_manifest
from ppl.formats.schemas import SCHEMAS

SAMPLES = {
    "component.yml": b"""name: a
tags: [b]
worker:
  input_types: [Bytes, {x: Double}]
  output_type: [Double]
  resources: {memory: 1Gi}
  config_schema: {p: {type: Int64, default: 1}}
  file_schema: {m: {file_type: csv, is_optional: true}}
""",
    "tool.ppl": b"[tool.ppl.f]\nqueue = 2\ntags = ['b']\nconfig_schema.p = {type = 'Int64', default = 1}\n",
    "tests.yml": b"- input: [aGk=, {x: 1}]\n  parameters: {p: 2}\n  expect: [1]\n  tolerance: 0.1\n",
    "backend.yml": b"name: a\nvertices:\n  v: {component: c, runtimes: {r: {replicas: 2}}}\nedges: [a->b]\n",
    "application.json": b'{"name": "a", "needs": {"r": {"backend": "b"}, "s": "c"}}',
}
MANIFEST = parse_manifest(SAMPLES["component.yml"])
PARSERS = {
    "component.yml": parse_manifest,
    "tests.yml": lambda content: parse_cases(content, MANIFEST, Path(__file__).parent),
    "tool.ppl": lambda content: parse_function_settings(content, Entry("app.py", "f")),
    "backend.yml": parse_backend_file,
    "application.json": parse_application,
}
PIECES = [
    *(bytes([byte]) for byte in b"[]{}():,-?!&*#|>'\"\\%@ \t\n\r\0\xff"),
    b"",
    b"&a ",
    b"*a",
    b"<<: ",
    b"null",
]


@pytest.mark.parametrize("file", SCHEMAS)
def test_an_editor_accepts_what_the_parser_does(file):
    assert PARSERS[file](SAMPLES[file])
    is_toml, text = file == "tool.ppl", SAMPLES[file].decode()
    tree = tomllib.loads(text)["tool"]["ppl"] if is_toml else YAML(typ="safe", pure=True).load(text)
    jsonschema.validate(tree, SCHEMAS[file])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "a", "nmae": "a"}, SCHEMAS[file])


@pytest.mark.parametrize("file", PARSERS)
@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(0, 250), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=3
    )
)
def test_a_damaged_file_is_read_or_refused(file, edits):
    content = SAMPLES[file]
    for position, length, piece in edits:
        start = position % len(content)
        content = content[:start] + piece + content[start + length :]
    try:
        PARSERS[file](content)
    except PplError as error:
        assert error.code == "invalid" and error.fields
        assert json.dumps(error.envelope(), ensure_ascii=False).encode()
