"""A restart of the server's own process, which becomes the new server by `exec`.

So it keeps its pid, which is all that systemd or a container watches, and its lock and port, on which
requests wait meanwhile. A server that fails to take over execs the next of the order's launches.
"""

import os
import subprocess
import sys
import threading
from typing import NoReturn

import msgspec
import psutil

from ppl.api.server import Restart, Run
from ppl.errors import PplError
from ppl.home import Home
from ppl.server import options, settings
from ppl.server_record import Asker, Launch, Order, error_in, server_command, write_order


def launch_of(run: Run, *, is_embedded: bool) -> Launch:
    """How this process was launched."""
    return Launch(sys.executable, msgspec.to_builtins(run), settings.among(os.environ), is_embedded)


def plan(now: Launch, request: Restart, asker: Asker) -> Order:
    """Raises, with nothing changed, where the new server is sure to fail."""
    flags = {name.lstrip("-").replace("-", "_"): name for name in request.unset}
    if unknown := [
        name for key, name in flags.items() if key not in Run.__struct_fields__ and name not in now.variables
    ]:
        raise PplError("usage", f"The server has no option or variable called {unknown[0]}.")
    variables = now.variables | settings.among(request.variables)
    wanted = Launch(
        python=request.python or now.python,
        options={name: value for name, value in now.options.items() if name not in flags} | request.options,
        variables={name: value for name, value in variables.items() if name not in request.unset},
        is_embedded=now.is_embedded,
    )
    trial = subprocess.run(
        server_command("--check", python=wanted.python),
        input=msgspec.json.encode(wanted.options),
        env=_environment(wanted),
        capture_output=True,
    )
    if trial.returncode:
        said = trial.stderr.decode(errors="replace").strip()
        raise error_in(said) or PplError(
            "unavailable", "The new server cannot start, so nothing was changed.", detail=said[-2000:]
        )
    launches = [wanted, now]
    if wanted.python != now.python:
        # The old release cannot open a migrated database, so last comes the new one with old settings.
        launches.append(msgspec.structs.replace(now, python=wanted.python))
    return Order(python=wanted.python, asker=asker, launches=launches)


def check() -> None:
    """The new server's side of the trial in `plan`."""
    options.check(options.parsed(sys.stdin.buffer.read()))


def way_back(order: Order | None, error: PplError) -> Order | None:
    """The order for the next launch, if there is one. It reports the first failure."""
    if order is None or len(order.launches) < 2:
        return None
    launches, failure = order.launches[1:], order.failure or error.envelope()
    return Order(python=launches[0].python, asker=order.asker, launches=launches, failure=failure)


def carry_out(home: Home, order: Order, lock: int, port: int | None, database_url: str) -> NoReturn:
    for descriptor in filter(None, (lock, port)):
        os.set_inheritable(descriptor, True)
    write_order(home, msgspec.structs.replace(order, lock=lock, port=port))
    database = {"PPL_DATABASE_URL": database_url} if database_url else {}
    command = server_command("--restarted", python=order.python)
    os.execve(order.python, command, _environment(order.launches[0]) | database)


def reap_children() -> None:
    """The threads that waited for them ended with the `exec`."""
    for child in psutil.Process().children():
        threading.Thread(target=child.wait, name="reaper", daemon=True).start()


def _environment(launch: Launch) -> dict[str, str]:
    return {
        name: os.environ[name] for name in os.environ.keys() - settings.among(os.environ)
    } | launch.variables
