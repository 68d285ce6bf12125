"""Forms and compressed bodies."""

import base64
import gzip
import json
import resource
import subprocess
import sys
import zlib
from codecs import BOM_UTF8

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.runtime.gateway.forms import read_body
from ppl.runtime.gateway.request import decompressed
from ppl.typelang.parse import parse_type
from runtime.rig import builtin, failure, request
from strategies import PNG

FORM = b"multipart/form-data; boundary=edge"


def form(*parts):
    """Each part is a name, its content, and any more lines of headers."""
    head = b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n%b\r\n%b\r\n'
    written = [head % (name.encode(), b"".join(more), content) for name, content, *more in parts]
    return b"".join(written) + b"--edge--\r\n"


def read_form(body, content_type, type_):
    return read_body(body, {b"content-type": content_type}, type_, validates=False)[0]


def read(type_, *parts):
    return json.loads(read_form(form(*parts), FORM, parse_type(type_)))


def curl(url, *words):
    return json.loads(subprocess.check_output(["curl", "-s", "--noproxy", "*", *map(str, words), url]))


def echo(rig, **inputs):
    """A graph that gives its inputs back in a list."""
    ports = [name if name == "input" else f"input.{name}" for name in inputs]
    return rig.deploy(builtin("pack", ports, list(inputs.values()), f"({', '.join(inputs.values())},)"))


def test_a_file_arrives_as_its_own_bytes_however_curl_sends_it(rig, tmp_path):
    content = bytes(range(256)) * 1000 + b"\r\n--"
    (plain := tmp_path / "f").write_bytes(content)
    (packed := tmp_path / "f.gz").write_bytes(gzip.compress(content))
    url, right = echo(rig, input="Bytes").expose(), [base64.b64encode(content).decode()]
    assert curl(url, "-F", f"file=@{plain}") == right
    assert curl(url, "--data-binary", f"@{packed}", "-H", "Content-Encoding: gzip") == right
    assert curl(url, "--data-binary", f"@{packed}") == [base64.b64encode(packed.read_bytes()).decode()]
    both = gzip.compress(form(("any", content)))
    assert request(url, both, {"content-type": FORM, "content-encoding": "gzip"}).json == right
    assert "one part of a form, and 2 were" in curl(url, "-F", "a=1", "-F", "b=2")["error"]["error"]
    assert "'br'" in request(url, b"x", {"content-encoding": "br"}).json["error"]["error"]


def test_fields_go_by_name_and_the_graph_checks_them(rig, tmp_path):
    (picture := tmp_path / "p.png").write_bytes(PNG)
    url = echo(rig, photo="Image", size="Int64", title="String").expose()
    sent = ["-F", f"photo=@{picture}", "-F", "title=007 é"]
    assert curl(url, *sent, "-F", "size=3") == [base64.b64encode(PNG).decode(), 3, "007 é"]
    misspelt = curl(url, *sent, "-F", "sise=3")["error"]
    assert misspelt["fields"] == {"size": "missing", "sise": "unknown field"}
    assert "'size' is not of type Int64" in curl(url, *sent, "-F", "size=big")["error"]["error"]


@pytest.mark.parametrize(
    ("type_", "parts", "value"),
    [
        ("String", [("file", BOM_UTF8 + "é".encode())], "é"),
        ("String", [("file", "é".encode("utf-16"))], "é"),
        ("String", [("file", b"\xe9", b"Content-Type: text/plain; charset=ISO-8859-1\r\n")], "é"),
        ("String", [("file", b'"null"')], '"null"'),
        ("{a: Maybe<String>}", [("a", b"null")], {"a": "null"}),
        ("[Bytes]", [("f", b"[1]")], ["WzFd"]),
        ("[Bytes]", [("f", b"a"), ("f", b"b")], ["YQ==", "Yg=="]),
        ("[String]", [("f", b' ["a", "b"]\n')], ["a", "b"]),
        ("[String]", [("f", b"[draft]")], ["[draft]"]),
        ("Embedding", [("f", b"1"), ("f", b"2.5")], [1, 2.5]),
        ("Map<Int64>", [("a", b"1"), ("é", b"2")], {"a": 1, "é": 2}),
        ("{at: Point<Int64>}", [("at", BOM_UTF8 + b'{"x":1,\r\n"y":2}')], {"at": {"x": 1, "y": 2}}),
        ('{on: Bool, mode: Enum<"a", 1>}', [("on", b"on"), ("mode", b"1")], {"on": True, "mode": 1}),
        ("{a?: Int64, b: Maybe<Image>, c: String}", [("a", b""), ("c", b"")], {"b": None, "c": ""}),
    ],
)
def test_a_part_is_read_by_its_type(type_, parts, value):
    assert read(type_, *parts) == value


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (form(("a", b"1"))[:-12], FORM, "ends before"),
        (b"", FORM, "ends before"),
        (form(("a", b"1")), b"multipart/form-data", "names no boundary"),
        (form(("a", b"1")).replace(b"name=", b"nom="), FORM, "no name"),
        (form(("a", b"MQ==", b"Content-Transfer-Encoding: base64\r\n")), FORM, "is encoded"),
        (form(("a", b"\xff")), FORM, "not text in UTF-8"),
        (form(*[("a", b"")] * 10_001), FORM, "more than 10,000 parts"),
    ],
    ids=range(7),
)
def test_a_broken_form_is_refused_with_its_cause(body, content_type, cause):
    error = failure(read_form, body, content_type, parse_type("String"))
    assert cause in error.message + error.detail


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.binary(max_size=40), st.sampled_from([1, 70_000])), min_size=1, max_size=3))
def test_decompression_gives_what_was_compressed_and_refuses_a_cut(members):
    contents = [piece * times for piece, times in members]
    for level in (0, 1):
        packed = b"".join(gzip.compress(content, level) for content in contents)
        assert decompressed(packed, b"GZIP") == b"".join(contents)
        assert failure(decompressed, packed[:-1], b"gzip").detail == "It ends early."
    assert decompressed(zlib.compress(contents[0]), b"deflate") == contents[0]


def test_endless_empty_members_are_refused():
    assert failure(decompressed, gzip.compress(b"") * 10_001, b"gzip").code == "too_large"


@pytest.mark.skipif(sys.platform != "linux", reason="It caps the memory of another process.")
def test_a_gzip_bomb_is_refused_within_a_memory_cap(own_rig):
    own_rig.gateway.ensure()
    url = echo(own_rig, input="Bytes").expose()
    headers = {"content-encoding": "gzip"}
    assert request(url, gzip.compress(b"a"), headers).json == ["YQ=="]
    gateway = psutil.Process(own_rig.gateway.attach().pid)
    cap = gateway.memory_info().data + 64 * 2**20
    gateway.rlimit(resource.RLIMIT_DATA, (cap, cap))
    refused = request(url, gzip.compress(bytes(2**24)) * 256, headers)
    assert refused.status == 413
    assert "decompressed body is past the limit" in refused.json["error"]["error"]
    assert request(url, gzip.compress(b"a"), headers).json == ["YQ=="]
