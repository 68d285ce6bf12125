"""[tool.ppl.NAME] in pyproject.toml."""

import json

import pytest
from msgspec.structs import replace

from ppl.errors import PplError
from ppl.formats import schemas
from ppl.formats.entry import Entry
from ppl.formats.function_settings import parse_function_settings
from ppl.formats.manifest import parse_manifest, worker_settings
from ppl.formats.model import Parameter
from ppl.formats.yaml_reader import read_yaml

HINTED = {"input_types": ["String"], "output_types": ["Bool"], "streaming": True, "description": "From code."}
TABLE = """
[tool.ppl.predict]
name = "Find Faces"
tags = ["latest"]
timeout = 1.5
concurrency = 4
input_type = "[Double]"
resources = { cpu = "500m", memory = "2Gi" }
config_schema.labels = { type = "[String]", default = ["010", "null"] }
"""


def manifest(text, file="pyproject.toml", path="app.py", **hinted):
    content = text if isinstance(text, bytes) else text.encode()
    return parse_function_settings(content, Entry(path, "predict"), file).manifest(HINTED | hinted)


def test_a_table_means_what_the_same_keys_mean_in_a_manifest():
    worker = {
        "timeout": 1.5,
        "concurrency": 4,
        "input_type": "[Double]",
        "output_type": "Bool",
        "streaming": True,
        "resources": {"cpu": "500m", "memory": "2Gi"},
        "config_schema": {"labels": {"type": "[String]", "default": ["010", "null"]}},
    }
    written = {"name": "Find Faces", "tags": ["latest"], "description": "From code.", "worker": worker}
    assert manifest(TABLE) == replace(parse_manifest(json.dumps(written).encode()), entry="app.py:predict")


def test_every_key_of_worker_is_read_from_a_table():
    """A setting reaches the manifest only if its field is named as its key is."""
    settings = worker_settings(read_yaml(b"{}", "component.yml", ""))
    apart = {"input_type", "output_type", "config_schema", "file_schema", "name", "description", "tags"}
    assert settings.keys() == schemas.FUNCTION["properties"].keys() - apart


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert manifest(TABLE.replace("\n", "\r\n").encode(encoding)) == manifest(TABLE)


def test_a_declared_parameter_replaces_only_its_hinted_namesake():
    hinted = {"key": Parameter(type="String"), "count": Parameter(type="Int64")}
    found = manifest("tool.ppl.predict.config_schema.key = {type='String', secret=true}", parameters=hinted)
    assert found.parameters == hinted | {"key": Parameter(type="String", secret=True)}


def test_a_table_with_a_path_wins_over_one_without():
    text = "[tool.ppl.predict]\nqueue = 1\n[tool.ppl.'b/app.py:predict']\nqueue = 2"
    queues = [manifest(text, "api/pyproject.toml", f"api/{each}/app.py").queue for each in "ab"]
    assert queues == [1, 2]


def test_a_misspelt_table_is_pointed_out():
    assert "[tool.ppl.Predict]" in manifest("[tool.ppl.Predict]\nqueue = 1").warnings[0]
    assert manifest("[tool.ppl.embed]\nqueue = 1").warnings == []


@pytest.mark.parametrize(
    ("text", "key", "problem"),
    [
        ("[tool.ppl.predict]\ntimout = 1", "tool.ppl.predict.timout", "did you mean timeout?"),
        ("[tool.ppl.predict]\nqueue = 0", "tool.ppl.predict.queue", "whole number"),
        ("[tool.ppl.predict]\ntimeout = 2020-01-01", "tool.ppl.predict.timeout", "expected seconds"),
        ("[tool.ppl.predict]\ninput_type = 'Strng'", "tool.ppl.predict.input_type", "String"),
        ("[tool.ppl]\ntimeout = 1", "tool.ppl.timeout", "as in [tool.ppl.predict]"),
        ("[tool.ppl.predict]\ntimeout = 30s", "pyproject.toml", "pyproject.toml:2: this is not valid TOML"),
        ("a = " + "[" * 5000, "pyproject.toml", "not valid TOML"),
    ],
)
def test_a_fault_is_named(text, key, problem):
    with pytest.raises(PplError) as raised:
        manifest(text)
    assert problem in raised.value.fields[key]
