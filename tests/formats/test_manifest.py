import msgspec
import pytest

from ppl.errors import PplError
from ppl.formats.manifest import parse_manifest
from ppl.formats.model import FileSlot, Manifest, Resources, slug
from ppl.formats.signature import signature

PORTS = "name: x\nworker:\n  input_type: String\n  output_type: String\n"
FULL = """\
name: Grüße Text
description: |
  Two
  lines.
tags: [latest, 1.10]
categories: [text]
install: apt
worker:
  input_types: [(String, Int64), {y: Double, x: (Bool, Char)}, Maybe<(Bool, Bool)>]
  output_type: [Double]
  streaming: true
  timeout: 2m
  concurrency: 8
  resources: {cpu: 500m, gpu: 1, memory: 2Gi}
  config_schema:
    size: &whole {type: Int64, default: 010}
    other: {<<: *whole, description: Merged.}
    key: {type: String, secret: true}
  file_schema:
    model: {file_type: onnx | weights, config_key: model_path, is_optional: true}
"""


def refusal(text):
    with pytest.raises(PplError) as caught:
        parse_manifest(text.encode())
    return caught.value


def test_every_key():
    manifest = parse_manifest(FULL.encode())
    assert (manifest.name, manifest.description, manifest.tags) == (
        "grüße_text",
        "Two\nlines.",
        ["latest", "1.10"],
    )
    assert manifest.input_types == ["(String, Int64)", "{x: (Bool, Char), y: Double}", "Maybe<(Bool, Bool)>"]
    assert manifest.output_types == ["[Double]"]
    assert (manifest.streaming, manifest.timeout, manifest.concurrency) == (True, 120, 8)
    assert manifest.resources == Resources(cpu=0.5, gpu=1, memory=2**31)
    assert [(each.default, each.required) for each in manifest.parameters.values()] == [
        (10, False),
        (10, False),
        (None, True),
    ]
    assert manifest.files == {
        "model": FileSlot(file_types=["onnx", "weights"], config_key="model_path", is_optional=True)
    }
    assert manifest.kept == {"categories": ["text"], "install": "apt"}
    assert manifest.warnings == [
        "component.yml:7: install is kept, but changes nothing here."
        " List programs under worker.system_packages."
    ]
    assert msgspec.json.decode(msgspec.json.encode(manifest), type=Manifest) == manifest
    found = signature(manifest)
    assert found.parameters["key"].secret and found.file_slots["model"].optional


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_on_windows(encoding):
    assert parse_manifest(FULL.replace("\n", "\r\n").encode(encoding)) == parse_manifest(FULL.encode())


@pytest.mark.parametrize(
    ("type_", "written", "value"),
    [
        *(("String", text, text) for text in ("1.10", "no", "010", "null", "2026-01-01")),
        ("Maybe<String>", "null", None),
        ("Maybe<String>", '"null"', "null"),
        ("String", r'"\ud83d\ude00"', "😀"),
        ("[Double]", "[1, 2.5]", [1.0, 2.5]),
    ],
)
def test_defaults_are_read_by_their_type(type_, written, value):
    manifest = parse_manifest(
        f"{PORTS}  config_schema:\n    p: {{type: {type_}, default: {written}}}".encode()
    )
    assert manifest.parameters["p"].default == value
    assert not manifest.parameters["p"].required


@pytest.mark.parametrize(
    ("added", "key", "problem"),
    [
        ("name: y", "name", "repeated key, first on line 1"),
        ("  streming: true", "worker.streming", "did you mean streaming?"),
        ("\tqueue: 1", "component.yml", "tab"),
        ("language: cpp", "language", "cpp is not supported"),
        ("depends_on: [a]", "depends_on", "not supported"),
        ("  input_types: [String]", "worker.input_types", "only one of"),
        ("  concurrency: 0", "worker.concurrency", "whole number"),
        ("  batch: 32", "worker.batch", "expected"),
        ("  batch: {wait: 5ms}", "worker.batch.size", "required"),
        ("  batch: {size: 2000}", "worker.batch.size", "raise queue"),
        ("  batch: {size: 8, wait: 20}", "worker.batch.wait", "such as 20ms"),
        ("  batch: {size: 8}\n  streaming: true", "worker.batch", "a generator cannot"),
        ("  timeout: 0", "worker.timeout", "more than 0"),
        ("  timeout: nan", "worker.timeout", "expected seconds"),
        ("  streaming: maybe", "worker.streaming", "true or false"),
        ("  resources: {memory: 512}", "worker.resources.memory", "give a unit"),
        ("  config_schema: {a: {type: Strin}}", "worker.config_schema.a.type", "did you mean String"),
        ("  config_schema: {a: {type: Int32, default: x}}", "worker.config_schema.a.default", "Int32"),
        ("  config_schema: {a-b: {type: Bool}}", "worker.config_schema.a-b", "Python name"),
        ("  file_schema: {m: {file_type: onx}}", "worker.file_schema.m.file_type", "did you mean onnx"),
        ("description: !important", "description", "quotes"),
        ("```", "component.yml", "Markdown"),
        ("description:\xa0a: b: c", "component.yml", "no-break space"),
        ('description: "a\\0"', "description", "NUL"),
        ("tags: [newest]", "tags[0]", "cannot be a tag"),
        ("--- {name: y}", "component.yml", "second document"),
        ("categories: &a [*a]", "categories[0]", "anchor"),
    ],
)
def test_a_fault_is_named_with_its_line(added, key, problem):
    error = refusal(PORTS + added)
    assert (error.code, list(error.fields)) == ("invalid", [key])
    assert error.fields[key].startswith("component.yml:5: ") and problem in error.fields[key]


def test_every_problem_comes_at_once():
    assert set(refusal("nme: x\nworker: {input_type: Nope}").fields) == {
        "nme",
        "name",
        "worker.input_type",
        "worker.output_type",
    }
    assert set(refusal("").fields) == {"name", "worker"}


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    "text", ["#" * 2**20 + "\n", "[" * 100_000, ALIASES, CHAIN], ids=["size", "depth", "aliases", "chain"]
)
def test_limits(text):
    assert refusal(text).code == "too_large"


@pytest.mark.parametrize(
    ("display_name", "name"),
    [
        ("Shout  Text!", "shout_text"),
        ("detect-objects v2", "detect_objects_v2"),
        ("हिन्दी पाठ", "हिन्दी_पाठ"),
        ("Cafe\u0301 ❤️", "café"),
    ],
)
def test_slug(display_name, name):
    assert slug(display_name) == name


def test_maps_enums_and_optional_fields_need_no_quotes_in_yaml():
    text = (
        'name: x\nworker:\n  input_type: {size?: Enum<s, m>, "why?": Map<Date>}\n  output_type: Enum<a, b>\n'
    )
    manifest = parse_manifest(text.encode())
    assert manifest.input_types == ['{size?: Enum<"m", "s">, "why?": Map<Date>}']
    assert manifest.output_types == ['Enum<"a", "b">']


@pytest.mark.parametrize(
    "spec", ["other::ffmpeg", "http://127.0.0.1/a.conda", "a[channel=b]", "ffmpeg jq", "-x"]
)
def test_a_system_package_is_only_a_name_and_versions(spec):
    text = "name: a\nworker:\n  input_type: Bool\n  output_type: Bool\n  system_packages: [jq, '{}']"
    assert parse_manifest(text.format("ffmpeg >=7,<9").encode()).system_packages == ["jq", "ffmpeg >=7,<9"]
    with pytest.raises(PplError) as caught:
        parse_manifest(text.format(spec).encode())
    assert "conda-forge" in caught.value.fields["worker.system_packages[1]"]
