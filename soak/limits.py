"""Input past each default limit, with every process under a cap on its memory."""

import contextlib
import gzip
import http.client
import json
import os
import resource
import tarfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ppl import limits
from ppl.errors import PplError
from ppl.limits import GB, MB
from soak import processes
from soak.rig import Rig, rigged
from soak.run import Run

_MEMORY_CAP = 512 * MB
_PATIENCE = 20
# What is sent, the code that must come back, and the attempt, which gives the inner error.
_Case = tuple[str, str, Callable[[], Any]]


def soak(run: Run) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    with rigged(run) as rig:
        rig.publish(rig.write_component("echo"))
        url = rig.apply("steady", "echo", deploy=True)["url"]
        pids = {"server": rig.server_pid, "gateway": rig.gateway_pids[0]}
        for what, code, attempt in (*_sizes(rig, url), *_documents(rig), *_archives(rig)):
            began = time.monotonic()
            error = attempt()
            seconds = time.monotonic() - began
            run.say(f"{what}: {error['code']} in {seconds:.2f} s")
            run.expect(error["code"] == code, f"{what} was answered with {error}")
            run.expect(seconds < _PATIENCE, f"{what} was not refused quickly")
        run.expect(pids == {"server": rig.server_pid, "gateway": rig.gateway_pids[0]}, "a process died")
        kept = [row["name"] for noun in ("component", "backend", "file") for row in rig.rows(noun)]
        run.expect(kept == ["echo", "steady"], f"refused input left records: {kept}")
        run.expect(not any(rig.home.uploads.iterdir()), "refused input left uploads")
        peaks = ", ".join(f"{name} {processes.peak_memory(pid) / MB:.0f} MB" for name, pid in pids.items())
        run.say(f"peak memory under a cap of {_MEMORY_CAP // MB} MB: {peaks}")


def _sizes(rig: Rig, url: str) -> Iterator[_Case]:
    agent, api = rig.workspace.agent(), f"{rig.workspace.url}/v1"
    token = {"Authorization": f"Bearer {agent.token}"}
    _hollow(rig.write_component("heavy") / "weights", limits.PACKAGE)
    _hollow(rig.workspace.folder / "file", limits.FILE)
    _hollow(rig.workspace.folder / "body", limits.CALL_BODY)
    for what, limit, command, route in (
        ("package", limits.PACKAGE, "component publish heavy", "component/publish/upload"),
        ("file", limits.FILE, "file upload file --type binary --readme x", "file/upload/upload"),
        ("call body", limits.CALL_BODY, "backend call steady --data @body", "backend/call"),
    ):
        yield f"{what}, by the CLI", "too_large", partial(agent.fails, command)
        yield f"{what}, by HTTP", "too_large", partial(_announce, f"{api}/{route}", limit, token)
    yield "call body, to the URL", "too_large", partial(_announce, url, limits.CALL_BODY, {})
    yield "call body of no stated length", "too_large", partial(_pour, url, limits.CALL_BODY, {})
    bomb, packed = gzip.compress(bytes(10 * MB)) * 1024, {"Content-Encoding": "gzip"}
    yield "call body compressed from 10 GB", "too_large", partial(_post, url, iter([bomb]), packed)
    later = packed | {"Prefer": "respond-async"}
    yield "job compressed from 10 GB", "too_large", partial(_post, url, iter([bomb]), later)


def _documents(rig: Rig) -> Iterator[_Case]:
    def publish(name: str, manifest: str) -> Any:
        (rig.write_component(name) / "component.yml").write_text(manifest)
        return rig.workspace.agent().fails(f"component publish {name}")

    def apply(content: str) -> Any:
        return _refusal(rig, "backend apply", content=content.encode())

    def with_type(text: str) -> str:
        return f"name: deep\nworker:\n  output_type: String\n  input_type: {text}\n"

    def nested(levels: int) -> str:
        return "[" * levels + "String" + "]" * levels

    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    merges = "a0: &a0 {x: y}\n" + "".join(
        f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)
    )
    too_deep = json.dumps(nested(limits.TYPE_NESTING.value + 1))
    vertices = {f"v{number}": {"component": "echo"} for number in range(limits.VERTICES.value + 1)}
    dense = "name: dense\nunknown: [" + "x," * (limits.MANIFEST.value // 2 - 100) + "]"
    yield "manifest", "too_large", partial(publish, "long", "#" * (limits.MANIFEST.value + 1))
    yield "manifest of doubling aliases", "too_large", partial(publish, "aliased", aliases)
    yield "backend file of doubling merges", "too_large", partial(apply, merges)
    yield "backend file of 400,000 brackets", "too_large", partial(apply, nested(400_000))
    yield "densest backend file within the limit", "invalid", partial(apply, dense)
    yield "type one level too deep", "too_large", partial(publish, "deep", with_type(too_deep))
    yield (
        "type 100,000 levels deep",
        "too_large",
        partial(_refusal, rig, "component list", accepts=nested(10**5)),
    )
    yield (
        "one vertex too many",
        "too_large",
        partial(apply, json.dumps({"name": "wide", "vertices": vertices})),
    )


def _archives(rig: Rig) -> Iterator[_Case]:
    def publish(content: bytes) -> Any:
        upload = rig.agent.upload("component publish", rig.workspace.write("archive", content))
        return _refusal(rig, "component publish", package=upload)

    def member(name: str, size: int = 0, kind: bytes = tarfile.REGTYPE, **extended: str) -> bytes:
        header = tarfile.TarInfo(name)
        header.size, header.type, header.pax_headers = size, kind, extended
        return header.tobuf(tarfile.PAX_FORMAT if extended else tarfile.GNU_FORMAT)

    end = bytes(2 * tarfile.BLOCKSIZE)
    sparse = {"GNU.sparse.size": str(1000 * GB), "GNU.sparse.map": "0,0"}
    compressed = gzip.compress(member("zeros", 10 * GB)) + gzip.compress(bytes(10 * MB)) * 1024
    text = (rig.workspace.folder / "echo/component.yml").read_bytes().ljust(tarfile.BLOCKSIZE)
    manifest = member("component.yml", len(text)) + text
    # Few headers, each of which implies a hundred folders.
    folders = b"".join(member(f"{n}/" + "d/" * 100 + "f") for n in range(limits.ENTRIES.value // 100))
    yield "archive compressed from 10 GB", "invalid", partial(publish, compressed)
    yield "archive with a sparse 1,000 GB", "invalid", partial(publish, member("x", 0, b"0", **sparse) + end)
    yield "archive with a name of 4 GB", "invalid", partial(publish, member("x", 4 * GB, b"L") + end)
    yield "archive of too many folders", "too_large", partial(publish, manifest + folders + end)


def _hollow(path: Path, limit: limits.Limit) -> None:
    path.touch()
    os.truncate(path, limit.value + 1)


def _refusal(rig: Rig, operation: str, **request: Any) -> Any:
    try:
        rig.agent.call(operation, **request)
    except PplError as error:
        return error.envelope()["error"]
    return {"code": "accepted"}


def _announce(url: str, limit: limits.Limit, headers: dict[str, str]) -> Any:
    """State the length and send nothing: the refusal must not wait for the body."""
    return _post(url, iter(()), headers | {"Content-Length": str(limit.value + 1)})


def _pour(url: str, limit: limits.Limit, headers: dict[str, str]) -> Any:
    return _post(url, (bytes(MB) for _ in range(4 * limit.value // MB)), headers)


def _post(url: str, body: Iterator[bytes], headers: dict[str, str]) -> Any:
    address = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=_PATIENCE)) as connection:
        with contextlib.suppress(ConnectionError):
            connection.request("POST", address.path, body, headers | {"Content-Type": "application/json"})
        return json.load(connection.getresponse())["error"]
