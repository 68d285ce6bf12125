"""A FastAPI app beside the same under bare uvicorn, and the gateway's memory during a large upload."""

import http.client
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from tests.harness import Workspace

from bench import peers
from bench.installing import SERVED
from bench.load import load
from bench.report import Row, check, interleaved
from bench.stages import Payload
from ppl.home import Home
from ppl.runtime.control import Gateway

_BODY = Payload("small JSON", "record", "application/json", b'{"n":1}', {"n": 1})
_ROUTES = {"work": "works for 1 ms", "wait": "waits for 1 ms"}
_ROUNDS = 5
_MB = 2**20


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace, peers.fastapi(_BODY, scratch) as uvicorn:
        workspace.login()
        workspace.write("web/main.py", (SERVED / "web_app.py").read_bytes())
        workspace.write("web/requirements.txt", f"fastapi=={version('fastapi')}")
        url = workspace.person("deploy web/main.py:app")["url"]
        for route, name in _ROUTES.items():
            urls = {"ppl": f"{url}/{route}", "uvicorn": f"{uvicorn.url}/{route}"}
            ours, theirs = interleaved(_ROUNDS, *(partial(_rate, scratch, *each) for each in urls.items()))
            work = f"A FastAPI route that {name}, 32 connections"
            yield Row(work, "req/s", ours, "bare uvicorn", theirs, "at least", 0.7)
        (gateway,) = (psutil.Process(each.pid) for each in Gateway(Home(workspace.home)).processes())
        small, large = (_peak_during_upload(gateway, f"{url}/upload", size) for size in (16, 1024))
    work = "The gateway's peak memory (RSS) during a 1 GB upload to a web app"
    yield Row(work, "MB", [large], "during one of 16 MB", [small], "at most", 1.1)


def _rate(scratch: Path, who: str, url: str) -> float:
    return load(scratch, _BODY, who, url, 32).requests_a_second


def _peak_during_upload(gateway: psutil.Process, url: str, megabytes: int) -> float:
    peak, block = 0, bytes(_MB)

    def blocks() -> Iterator[bytes]:
        nonlocal peak
        for _ in range(megabytes):
            yield block
            peak = max(peak, gateway.memory_info().rss)

    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", urlsplit(url).path, blocks(), {"Content-Length": str(megabytes * _MB)})
    check("The size that the app counted", connection.getresponse().read(), b"%d" % (megabytes * _MB))
    connection.close()
    return peak / _MB
