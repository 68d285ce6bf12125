"""Runs the servers that ppl is compared with, on loopback and with a scratch home."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.installing import SERVED
from bench.stages import SMALL, Payload

_PATIENCE = 120
_QUICK_UVICORN = ["--loop=uvloop", "--http=httptools", "--no-access-log", "--no-proxy-headers"]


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
    return _served([sys.executable, "-m", "uvicorn", "bare:app", "--lifespan=off", *_QUICK_UVICORN], scratch)


def fastapi(payload: Payload, scratch: Path) -> contextlib.AbstractContextManager[Peer]:
    command = [sys.executable, "-m", "uvicorn", "web_app:app", *_QUICK_UVICORN]
    return _served(command, scratch, route="wait", payload=payload)


def mosec(
    python: Path, arguments: list[str], payload: Payload, scratch: Path
) -> contextlib.AbstractContextManager[Peer]:
    sockets = tempfile.mkdtemp(dir=scratch)
    options = ["--log-level=error", "--timeout=30000", f"--path={sockets}"]
    command = [str(python), "mosec_stages.py", *arguments, *options]
    return _served(command, scratch, "--address", "inference", payload)


def environment(home: Path) -> dict[str, str]:
    """Nothing is inherited that could name a proxy, an account or a cluster."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "BENTOML_DO_NOT_TRACK": "True"}


@contextlib.contextmanager
def _served(
    command: list[str], scratch: Path, host: str = "--host", route: str = "record", payload: Payload = SMALL
) -> Iterator[Peer]:
    """`host` is the flag that takes the address. The server is ready once `route` answers `payload`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", scratch / f"peer-{port}.log"
    began = time.perf_counter()
    with log.open("wb") as output:
        process = psutil.Popen(
            [*command, host, "127.0.0.1", "--port", str(port)],
            cwd=SERVED,
            env=environment(scratch),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        while not _answers(f"{url}/{route}", payload):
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


def _answers(url: str, payload: Payload) -> bool:
    try:
        status, answer = payload.send(url)
    except OSError:
        return False
    return status == 200 and payload.is_answered_by(answer)
