"""`python -m ppl.server --embedded`, or with the JSON of `server run`'s options.

A second argument is a descriptor, from which it reads the terminal and token of whoever asked for this start.
A restart runs it with `--check`, and then with `--restarted` (`restarts.py`).
"""

import gc
import os
import signal
import socket
import sys
from typing import TYPE_CHECKING

import msgspec

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home, try_lock
from ppl.server_record import ALREADY_RUNS, Order, lock_path, order_path, read_order

if TYPE_CHECKING:
    from ppl.server.lifecycle import Server

_IDLE_SECONDS = 15 * 60


def serve(argument: str, token_descriptor: str = "") -> None:
    if argument == "--check":
        # Importing the server is part of the check, since it finds a broken installation.
        from ppl.server import lifecycle, restarts

        return restarts.check()
    home = Home.from_environment()
    for folder in (home.root, home.run):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    order = read_order(home)
    if order and argument != "--restarted":
        # The order comes from an interrupted restart, or from one that stopped a server of 0.2.0.
        # Keep its permission to upgrade, and drop its launches and descriptors.
        order = Order(python=order.python, asker=order.asker)
    lock = order.lock if order and order.lock else _lock(home)
    port = socket.socket(fileno=order.port) if order and order.port else None
    for descriptor in (lock, *([port.fileno()] if port else [])):
        os.set_inheritable(descriptor, False)

    # Imported objects live as long as the process, so the collector is kept from scanning them.
    gc.disable()
    from ppl.server import dispatch, lifecycle, restarts  # noqa: F401 (it is imported here to be frozen)

    gc.freeze()
    gc.enable()
    restarts.reap_children()
    database_url = os.environ.get("PPL_DATABASE_URL", "")
    try:
        server = _server(home, argument, _read_pipe(token_descriptor), order, port)
    except Exception as cause:
        if not (order and len(order.launches) > 1):
            raise
        next_order = restarts.way_back(order, dispatch.as_error(cause, ""))
        kept_port = port.fileno() if port and port.fileno() >= 0 else None
    else:
        order_path(home).unlink(missing_ok=True)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        signal.signal(signal.SIGUSR1, lambda *_: server.stand_down())
        server.run()
        next_order, kept_port = server.next_order, server.kept_port
    if next_order:
        restarts.carry_out(home, next_order, lock, kept_port, database_url)
    return None


def _lock(home: Home) -> int:
    # The descriptor is never closed: the kernel lets go of the lock when the process ends, however it does.
    lock = os.open(lock_path(home), os.O_CREAT | os.O_WRONLY, 0o600)
    if not try_lock(lock):
        raise PplError("conflict", ALREADY_RUNS, suggestion="ppl server stop")
    return lock


def _server(
    home: Home, argument: str, piped: str, order: Order | None, port: socket.socket | None
) -> "Server":
    from ppl.server import disk_room, options, settings
    from ppl.server.lifecycle import Server, start_logging

    given: Run | None
    if order and order.launches:
        is_embedded, given = order.launches[0].is_embedded, msgspec.convert(order.launches[0].options, Run)
    else:
        is_embedded = argument == "--embedded"
        given = None if is_embedded else msgspec.json.decode(argument, type=Run)
    disk_room.make_room(home)
    start_logging(home, to_stderr=not is_embedded)
    terminal, token, password = f"{piped}\n\n".split("\n")[:3]
    ignored = settings.settle(home, settings.Start(given, token, terminal, password, order))
    if given:
        options.check(given)
    chosen = given or options.recalled(home)
    # One that faces the network would not start by itself again.
    may_idle = is_embedded and options.is_loopback(chosen.host)
    idle_seconds = float(os.environ.get("PPL_IDLE_SECONDS", _IDLE_SECONDS)) if may_idle else None
    server = Server(
        home, chosen, idle_seconds=idle_seconds, ignored_variables=ignored, order=order, inherited=port
    )
    if given:
        options.remember(home, given)
    return server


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
