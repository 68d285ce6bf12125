"""`python -m ppl.server --embedded`, or with the JSON of `server run`'s options.

A second argument is a descriptor, from which it reads the terminal and token of whoever asked for this start.
"""

import fcntl
import gc
import os
import signal
import sys

import msgspec

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home
from ppl.server_record import ALREADY_RUNS, lock_path

_IDLE_SECONDS = 15 * 60


def serve(argument: str, token_descriptor: str = "") -> None:
    home = Home.from_environment()
    for folder in (home.root, home.run):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The descriptor is never closed: the kernel lets go of the lock when the process ends, however it does.
    lock = os.open(lock_path(home), os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise PplError("conflict", ALREADY_RUNS, suggestion="ppl server stop") from None

    # Imported objects live as long as the process, so the collector is kept from scanning them.
    gc.disable()
    from ppl.server import disk_room, options, settings
    from ppl.server.lifecycle import Server, start_logging

    gc.freeze()
    gc.enable()
    is_embedded = argument == "--embedded"
    disk_room.make_room(home)
    start_logging(home, to_stderr=not is_embedded)
    given = None if is_embedded else msgspec.json.decode(argument, type=Run)
    terminal, _, token = _read_pipe(token_descriptor).partition("\n")
    ignored = settings.settle(home, settings.Start(given, token, terminal))
    if given is None:
        idle_seconds = float(os.environ.get("PPL_IDLE_SECONDS", _IDLE_SECONDS))
        server = Server(home, options.recalled(home), idle_seconds=idle_seconds, ignored_variables=ignored)
    else:
        options.check(given)
        server = Server(home, given, idle_seconds=None, ignored_variables=ignored)
        options.remember(home, given)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    server.run()


def _read_pipe(descriptor: str) -> str:
    if not descriptor:
        return ""
    with open(int(descriptor), encoding="utf-8") as pipe:
        return pipe.read()


def main() -> int:
    try:
        serve(*sys.argv[1:])
    except PplError as error:
        failure = error
    except OSError as error:
        failure = PplError(
            "unavailable",
            "The server cannot use its home or a file that it was given.",
            detail=str(error),
            suggestion="ppl docs get troubleshooting/server",
        )
    else:
        return 0
    print(msgspec.json.encode(failure.envelope()).decode(), file=sys.stderr, flush=True)
    return 1


# An ordinary exit would wait for request threads that are still waiting for a person or a build.
os._exit(main())
