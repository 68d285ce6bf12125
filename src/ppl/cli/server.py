"""Starting, watching and stopping this home's server."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ppl import __version__
from ppl.access.seals import sealed
from ppl.api import server
from ppl.cli.context import Cli, handles
from ppl.cli.login import machine_client
from ppl.cli.requests import send, submit
from ppl.client import Client, embedded
from ppl.client.transport import Unanswered, Undelivered
from ppl.command.answers import mutation
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.home import Home

_STOP_SECONDS = 120


@handles(server.START)
def start(invocation: Invocation, cli: Cli) -> Any:
    if invocation.arguments.dry_run:
        return mutation(_status(cli.client), dry_run=True)
    if cli.client.is_embedded:
        embedded.start(cli.client.home, _persons_token(cli))
    found = cli.client.send(server.STATUS, {})
    return mutation(found | {"warnings": [found["spans_refused"]] if "spans_refused" in found else []})


@handles(server.STATUS)
def status(invocation: Invocation, cli: Cli) -> Any:
    return _status(cli.client)


@handles(server.STOP)
def stop(invocation: Invocation, cli: Cli) -> Any:
    client, dry_run = cli.client, invocation.arguments.dry_run
    if not client.is_embedded:
        return send(server.STOP, invocation.request, cli)
    if not embedded.running(client.home) and _gateway_pid(client.home) is None:
        cli.require_capability(server.STOP)
        return mutation({"running": False}, dry_run=dry_run)
    # With only the gateway alive this starts the server, which alone can tell what is protected.
    pid = embedded.start(client.home).pid
    body = _with_any_login(cli, lambda: send(server.STOP, invocation.request, cli))
    if not dry_run:
        cli.surface.progress("step", "Stopping")
        _await_end(pid)
    return body


@handles(server.RUN)
def run(invocation: Invocation, cli: Cli) -> Any:
    settings: server.Run = invocation.arguments
    if settings.allow_unconfined and cli.profile != "human":
        raise sealed("run components unconfined", proposable=False)
    settings.tls_cert = settings.tls_cert and os.path.abspath(settings.tls_cert)
    settings.tls_key = settings.tls_key and os.path.abspath(settings.tls_key)
    with embedded.token_pipe(_persons_token(cli)) as pipe:
        command = embedded.server_command(msgspec.json.encode(settings).decode(), str(pipe.fileno()))
        os.execve(command[0], command, embedded.server_environment(cli.client.home))


@handles(server.RESTORE)
def restore(invocation: Invocation, cli: Cli) -> Any:
    return _with_any_login(cli, lambda: submit(invocation, cli))


def _persons_token(cli: Cli) -> str:
    return cli.client.login.token if cli.profile == "human" else ""


def _with_any_login(cli: Cli, action: Callable[[], Any]) -> Any:
    """With no login that works, the server's own account may still ask. A given token never falls back."""
    try:
        return action()
    except PplError as error:
        if not (error.code == "not_logged_in" and cli.client.uses_stored_login and cli.client.is_embedded):
            raise
    cli.client = machine_client(cli)
    return action()


def _status(client: Client) -> dict[str, Any]:
    client.starts_server = False
    try:
        found: dict[str, Any] = client.send(server.STATUS, {})
    except (Undelivered, Unanswered):
        if not client.is_embedded:
            raise
        from ppl import sandbox

        stopped = server.ServerStatus(
            running=False,
            pid=None,
            url=None,
            sandbox=sandbox.level(),
            sandbox_gaps=[server.Gap(*gap) for gap in sandbox.gaps().items()] or msgspec.UNSET,
            version=__version__,
            gateway_pid=_gateway_pid(client.home),
        )
        found = msgspec.to_builtins(stopped)
    return found


def _gateway_pid(home: Home) -> int | None:
    if not any(home.run.glob("gateway*.json")):
        return None
    from ppl.runtime.control import Gateway

    gateway = Gateway(home).attach()
    return gateway.pid if gateway else None


def _await_end(pid: int) -> None:
    import psutil

    deadline = time.monotonic() + _STOP_SECONDS
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise PplError(
                    "timeout", f"The server (pid {pid}) is still stopping.", suggestion="ppl server status"
                )
            time.sleep(0.01)
