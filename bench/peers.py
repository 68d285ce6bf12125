"""Runs the servers that ppl is compared with, on loopback and with a scratch home."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.installing import SERVED
from bench.stages import SMALL

_PATIENCE = 120


@dataclass(frozen=True)
class Peer:
    url: str
    process: psutil.Process
    # From the start of the command to its first right answer.
    start_ms: float

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def bentoml(program: Path, scratch: Path) -> contextlib.AbstractContextManager[Peer]:
    return _served([str(program), "serve", "bento:First"], scratch)


def uvicorn(scratch: Path) -> contextlib.AbstractContextManager[Peer]:
    options = ["--loop=uvloop", "--http=httptools", "--lifespan=off", "--no-access-log", "--no-proxy-headers"]
    return _served([sys.executable, "-m", "uvicorn", "bare:app", *options], scratch)


def environment(home: Path) -> dict[str, str]:
    """Nothing is inherited that could name a proxy, an account or a cluster."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "BENTOML_DO_NOT_TRACK": "True"}


@contextlib.contextmanager
def _served(command: list[str], scratch: Path) -> Iterator[Peer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", scratch / f"peer-{port}.log"
    began = time.perf_counter()
    with log.open("wb") as output:
        process = psutil.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=SERVED,
            env=environment(scratch),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        while not _answers(url):
            if process.poll() is not None or time.perf_counter() > began + _PATIENCE:
                sys.exit(f"`{' '.join(command)}` gave no right answer. It printed:\n{log.read_text()}")
            time.sleep(0.02)
        yield Peer(url, process, (time.perf_counter() - began) * 1000)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _answers(url: str) -> bool:
    try:
        return SMALL.send(f"{url}/record") == (200, SMALL.answer)
    except OSError:
        return False
