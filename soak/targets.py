"""What the fuzzer feeds: each parser, the refusals that it may raise, and inputs to start from."""

import contextlib
import io
import json
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from ppl import archive, limits
from ppl.cli.each.inputs import inputs_at
from ppl.errors import PplError
from ppl.formats.application import parse_application
from ppl.formats.backend_file import dump_backend_file, parse_backend_file
from ppl.formats.cases import parse_cases
from ppl.formats.document import LinedDict, LinedList
from ppl.formats.manifest import parse_manifest
from ppl.formats.yaml_reader import read_in_python, read_yaml
from ppl.runtime.gateway.adapters.jobs import prefers_async
from ppl.typelang.literals import parse_literal
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import from_shape, to_shape
from ppl.typelang.values import from_json
from ppl.worker import codec, frames
from soak import bodies


@dataclass(frozen=True)
class Target:
    read: Callable[[bytes], object]
    samples: list[bytes]

    def survive(self, content: bytes) -> None:
        """Whatever is read or refused must also be fit to send."""
        try:
            msgspec.json.encode(self.read(content), enc_hook=str.__str__)
        except PplError as error:
            assert error.code in ("invalid", "type_mismatch", "too_large"), error.envelope()
            msgspec.json.encode(error.envelope())


_TYPES = [
    "String",
    "Char",
    "Bytes",
    "[Double]",
    "(String, Int64, Bool)",
    "{name: String, score: Float, tags: [String]}",
    "Int32 | String | [UInt64]",
    "Maybe<{a: (Int64,), b: ()}>",
    "Rectangle<Double>",
    "[BoundingBox]",
    "Image",
    "Tensor",
    "[t]",
]
_LITERALS = ['"a\\n"', "é", "aGk=", "[1, 2e3]", "('a', -1, true)", "{name: a, score: 0.5, tags: [b]}", "null"]
_MANIFEST = b"""name: Shout Text
tags: [latest]
categories: &c [a]
modalities: *c
worker:
  input_types: [Bytes, {x: Double}]
  output_type: "[Maybe<Double>]"
  streaming: false
  concurrency: 2
  timeout: 30s
  resources: {cpu: 0.5, gpu: 1, memory: 1Gi}
  config_schema:
    p: &p {type: Int64, default: 1, description: "\\u00e9"}
    q: {<<: *p, type: "Int64 | [String]"}
    key: {type: String, secret: true}
  file_schema:
    m: {file_type: csv | json, config_key: path, is_optional: true}
"""
_CASES = b"""- name: one
  input: [aGk=, {x: 1}]
  parameters: {p: 2}
  expect: [1, null]
  tolerance: 0.1
- input: ['', {x: -1e3}]
  error: >
    negative
"""
_BACKEND = b"""name: demo
description: |
  Text
vertices:
  a: {component: ./a, parameters: {p: "?", q: [1, {r: s}]}, files: {m: f}, replicas: 2}
  b: {component: "builtin:pick", runtimes: {staging: {replicas: 2, parameters: {p: x}}}}
edges: [input.x -> a.1, a -> b -> output]
"""
_VALUE = {"a": [1, 2.5, None, True, b"b", ("t",), {2**70}], "n": list(range(9)), "f": [0.5] * 9}
_ROW_TYPES = [
    parse_type(text) for text in ("{a: Double, b?: [Int32], c: Maybe<Date>}", "Map<Int64>", "String")
]
_TABLES = [b'Title\r\nA;b;c\r\n1.234,5;"[1,\n2]";17/5/2024\r\n;;', "sep=,\na\n1 000\n".encode("utf-16")]
_LINES = [b'\xef\xbb\xbf{"a": 1}\r\n\n"\xc3\xa9"', "1\n2\n".encode("utf-16")]
_TESTED = parse_manifest(_MANIFEST)
_LITERAL_TYPES = [parse_type(text) for text in _TYPES]


def _type(content: bytes) -> None:
    parsed = parse_type(content.decode(errors="replace"))
    assert parse_type(str(parsed)) == parsed == from_shape(json.loads(json.dumps(to_shape(parsed))))


def _literal(content: bytes) -> object:
    """The first byte chooses the type."""
    type_ = _LITERAL_TYPES[sum(content[:1]) % len(_LITERAL_TYPES)]
    value = parse_literal(content[1:].decode(errors="replace"), type_)
    from_json(type_)(value)
    return value


def _cases(content: bytes) -> object:
    with tempfile.TemporaryDirectory() as folder:
        return parse_cases(content, _TESTED, Path(folder))


def _backend_file(content: bytes) -> object:
    backend = parse_backend_file(content)
    assert parse_backend_file(dump_backend_file(backend).encode()) == backend
    return backend


def _yaml(content: bytes) -> None:
    """The compiled parser must change no result."""
    expected = read_in_python(content, "file", "page")
    found = read_yaml(content, "file", "page")
    assert (_outline(found.value), found.problems) == (_outline(expected.value), expected.problems)


def _outline(value: object) -> object:
    if isinstance(value, LinedDict):
        return value.lines, [(key, _outline(each)) for key, each in value.items()]
    if isinstance(value, LinedList):
        return value.lines, [_outline(each) for each in value]
    return type(value), value


def _frames(content: bytes) -> None:
    """The first byte says how many arrive at a time."""
    most, stream, reader = sum(content[:1]) + 1, io.BytesIO(content[1:]), frames.FrameReader(limits.MB)
    with contextlib.suppress(codec.Malformed, EOFError):
        while True:
            for _, _, parts in reader.read(
                lambda _: stream.read(most), lambda to: stream.readinto(to[:most])
            ):
                for part in parts:
                    codec.decode(part)


def _inputs(name: str, content: bytes) -> None:
    """The first byte chooses the type. A row may be refused by itself, and the others are still read."""
    type_ = _ROW_TYPES[sum(content[:1]) % len(_ROW_TYPES)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content[1:])
        for each in inputs_at(Path(folder, name), type_).all():
            Target(lambda _: each.read(), []).survive(b"")  # noqa: B023 (it is called at once)


def _with_each_row_type(samples: list[bytes]) -> list[bytes]:
    return [bytes([number]) + sample for number in range(len(_ROW_TYPES)) for sample in samples]


def _archive(content: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "packed").write_bytes(_with_checksums(content))
        archive.unpack(Path(folder, "packed"), Path(folder, "inside"), limits.PACKAGE)
        assert {path.name for path in Path(folder).iterdir()} == {"packed", "inside"}


def _with_checksums(content: bytes) -> bytes:
    """A fuzzer would hardly ever get a header's checksum right."""
    blocks = [content[at : at + tarfile.BLOCKSIZE] for at in range(0, len(content), tarfile.BLOCKSIZE)]
    return b"".join(
        b"%b%06o\0 %b" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])
        if b"ustar" in block
        else block
        for block in blocks
    )


def _tar(style: Literal[1, 2]) -> bytes:
    headers = (tarfile.TarInfo(name).tobuf(style) for name in ("a", "src/" + "é" * 60))
    return b"".join(headers) + bytes(tarfile.BLOCKSIZE)


def _frame(*values: object) -> bytes:
    return b"".join(frames.pieces(frames.RESULT, 1, [codec.encode(value) for value in values]))


TARGETS = {
    "types": Target(_type, [text.encode() for text in _TYPES]),
    "literals": Target(
        _literal, [bytes([n]) + text.encode() for n in range(len(_TYPES)) for text in _LITERALS]
    ),
    "yaml": Target(_yaml, [_MANIFEST, _CASES, _BACKEND]),
    "component.yml": Target(parse_manifest, [_MANIFEST]),
    "tests.yml": Target(_cases, [_CASES]),
    "backend.yml": Target(_backend_file, [_BACKEND]),
    "application.json": Target(
        parse_application, [b'{"name": "a", "needs": {"r": {"backend": "b", "runtime": "c"}, "s": "c"}}']
    ),
    "frames": Target(_frames, [b"\xff" + _frame("one"), b"\x07" + _frame(_VALUE, 1) + _frame()]),
    "multipart": Target(bodies.form, bodies.FORMS),
    "gzip": Target(bodies.compressed, bodies.COMPRESSED),
    "chat": Target(bodies.chat, bodies.CHATS),
    "embeddings": Target(bodies.embeddings, bodies.EMBEDDINGS),
    "mcp": Target(bodies.mcp_message, bodies.MESSAGES),
    "prefer": Target(prefers_async, [b'wait=1; a="b,\\"", Respond-Async ;c']),
    "csv": Target(partial(_inputs, "in.csv"), _with_each_row_type(_TABLES)),
    "jsonl": Target(partial(_inputs, "in.json"), _with_each_row_type(_LINES)),
    "archives": Target(_archive, [_tar(tarfile.PAX_FORMAT), _tar(tarfile.GNU_FORMAT)]),
}
