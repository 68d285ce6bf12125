"""Finds this home's own server, and starts it when it is needed."""

import contextlib
import os
import shutil
import socket
import time
from typing import BinaryIO
from urllib.parse import urlsplit

from ppl.client.login import locked
from ppl.errors import PplError
from ppl.home import Home
from ppl.launcher import terminal
from ppl.limits import MB
from ppl.server_record import ALREADY_RUNS, ServerRecord, error_in, read_record, server_command

_START_SECONDS = 120


def recorded(home: Home) -> ServerRecord | None:
    """The record, unless its process is gone: a crashed server's port may be another program's by now."""
    record = read_record(home)
    try:
        if record:
            os.kill(record.pid, 0)
    except (ProcessLookupError, PermissionError):
        return None
    return record


def running(home: Home) -> ServerRecord | None:
    if record := recorded(home):
        address = urlsplit(record.url)
        with contextlib.suppress(OSError), socket.create_connection((address.hostname, address.port), 10):
            return record
    return None


def start(
    home: Home,
    token: str = "",
    password: str = "",
    argument: str = "--embedded",
    variables: dict[str, str] | None = None,
) -> ServerRecord:
    """The running server, or a new one that outlives this process.

    With a person's `token`, this process's variables may replace those that the home has stored. With an
    admin's `password`, it may upgrade a guarded workspace.
    """
    deadline = time.monotonic() + _START_SECONDS
    with locked(home, "start"):
        while not (record := running(home)):
            try:
                return _launch(
                    home,
                    deadline,
                    token_pipe(token, password),
                    argument,
                    variables or server_environment(home),
                )
            except PplError as error:
                # The lock belongs to a server that is still closing, or that `server run` is starting.
                if error.message != ALREADY_RUNS or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
    return record


def server_environment(home: Home) -> dict[str, str]:
    kept = {
        key: value for key, value in os.environ.items() if key not in ("PPL_TOKEN", "PPL_AGENT", "PPL_LEASE")
    }
    return kept | {"PPL_HOME": str(home.root)}


def token_pipe(token: str, password: str = "") -> BinaryIO:
    """A pipe that gives a new server this terminal's id, the token and the password.

    In its arguments or variables, they could be read for as long as it runs.
    """
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(f"{terminal()}\n{token}\n{password}".encode(errors="replace")[:4096])
    os.set_inheritable(reading, True)
    return open(reading, "rb")


def _launch(
    home: Home, deadline: float, pipe: BinaryIO, argument: str, variables: dict[str, str]
) -> ServerRecord:
    import subprocess
    import threading

    home.logs.mkdir(mode=0o700, exist_ok=True)
    path = home.logs / "server.log"
    with path.open("a+b") as log, pipe:
        start_of_output = log.tell()
        process = subprocess.Popen(
            server_command(argument, str(pipe.fileno())),
            pass_fds=[pipe.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=variables,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, name="server reaper", daemon=True).start()
        while process.returncode is None:
            if record := running(home):
                return record
            if time.monotonic() > deadline:
                process.terminate()
                break
            time.sleep(0.01)
        log.seek(start_of_output)
        said = log.read().decode(errors="replace").strip()
    if error := error_in(said):
        raise error
    # A server on a full disk cannot even write down why it failed.
    if shutil.disk_usage(home.root).free < MB:
        raise PplError(
            "unavailable", f"The disk that holds {home.root} is full.", suggestion="Free some space."
        )
    raise PplError(
        "unavailable", "The server did not start.", detail=said[-2000:], suggestion=f"Read its log: {path}"
    )
