"""The 99th percentile of a quick call while one call in a hundred takes 50 ms, beside release 0.2.0.

Calls come in bursts on a fixed schedule, so that they form groups and both sides get the same load. With
`wrk`, a quicker server would be sent more slow calls.
"""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import uvloop
from tests import harness

from bench import installing
from bench.contest import Settings, Stage, deploy
from bench.report import Row, check, interleaved

_STAGE = Stage("Int64", "Int64", "lambda n: n < 0 and time.sleep(0.05) or n", "import time")
_BURST, _BURSTS, _PERIOD, _ROUNDS = 10, 300, 0.01, 7

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def measure(scratch: Path) -> Iterator[Row]:
    with harness.Workspace(scratch / "ours") as ours, harness.Workspace(scratch / "release") as release:
        url = _deployed(ours)
        with mock.patch.object(harness, "PPL", str(installing.release())):
            release_url = _deployed(release)
        samples = interleaved(_ROUNDS, *(partial(_percentile, each) for each in (url, release_url)))
        work = "99th percentile of a quick call, while 1 in 100 takes 50 ms, 2 replicas"
        yield Row(work, "ms", samples[0], "release 0.2.0", samples[1], "at most", 1)


def _deployed(workspace: harness.Workspace) -> str:
    workspace.login()
    return deploy(workspace, [_STAGE], Settings(workers=2))


def _percentile(url: str) -> float:
    return statistics.quantiles(uvloop.run(_latencies(url)), n=100)[-1] * 1000


async def _latencies(url: str) -> list[float]:
    """The seconds that each quick call took."""
    address, latencies = urlsplit(url), []
    connect = partial(asyncio.open_connection, address.hostname, address.port)
    head = f"POST {address.path} HTTP/1.1\r\nhost: {address.netloc}\r\ncontent-type: application/json\r\n"
    idle: list[_Connection] = [await connect() for _ in range(3 * _BURST)]

    async def call(number: int) -> None:
        reader, writer = connection = idle.pop(0) if idle else await connect()
        body, began = str(number).encode(), time.perf_counter()
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        status = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        check("An answer", (status, await reader.readexactly(len(body))), (b"200", body))
        if number >= 0:
            latencies.append(time.perf_counter() - began)
        idle.append(connection)

    async with asyncio.TaskGroup() as calls:
        start = time.perf_counter()
        for burst in range(_BURSTS):
            await asyncio.sleep(start + burst * _PERIOD - time.perf_counter())
            for number in range(burst * _BURST, (burst + 1) * _BURST):
                # The slow call takes each place of its burst in turn.
                is_slow = number % 100 == number // 100 % _BURST
                calls.create_task(call(-1 if is_slow else number))
    for _, writer in idle:
        writer.close()
    return latencies
