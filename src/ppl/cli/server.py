"""Starting, watching, restarting and stopping this home's server."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ppl import __version__
from ppl.access.seals import confirmation_required, sealed
from ppl.api import server
from ppl.api.requests import Request
from ppl.cli.context import Cli, handles
from ppl.cli.login import machine_client
from ppl.cli.readers import ask_hidden, read_line
from ppl.cli.requests import send, submit
from ppl.client import Client, embedded
from ppl.client.transport import Unanswered, Undelivered
from ppl.command.answers import mutation
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.home import Home
from ppl.server_record import NEEDS_UPGRADE, Asker, Order, order_path, server_command, write_order

_STOP_SECONDS = 120
# How long a restart waits for a service manager to start the server again.
_RETURN_SECONDS = 15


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


@handles(server.RESTART)
def restart(invocation: Invocation, cli: Cli) -> Any:
    client, arguments, options = cli.client, invocation.arguments, _options(invocation)
    request = invocation.request | ({"options": options} if options else {})
    if client.is_embedded:
        if not (record := embedded.running(client.home)) or not record.can_restart:
            if arguments.dry_run:
                return mutation(_status(client), dry_run=True)
            is_enough = _upgrade(record.pid, cli, arguments.yes) if record else _start_anew(cli, arguments)
            found = _await_restart(cli)
            if is_enough and not (options or arguments.unset):
                return mutation(found)
        # Text that is not Unicode has no place in JSON, and no setting needs it.
        variables = {name: value for name, value in os.environ.items() if (name + value).isprintable()}
        token = embedded.start(client.home).machine_token
        request |= {"machine_token": token, "python": sys.executable, "variables": variables}
    body = _with_any_login(cli, lambda: send(server.RESTART, request, cli))
    return body if arguments.dry_run else mutation(_await_restart(cli))


def _start_anew(cli: Cli, arguments: server.RestartArguments) -> bool:
    """Starts the stopped server. Tells whether its gateway is a new one too."""
    cli.require_capability(server.RESTART)
    had_gateway = _gateway_pid(cli.client.home) is not None
    try:
        embedded.start(cli.client.home, "" if had_gateway else _persons_token(cli))
    except PplError as error:
        may_answer = arguments.password_stdin or cli.may_ask
        if not (error.message == NEEDS_UPGRADE and may_answer and not cli.client.profile):
            raise
        cli.surface.say(f"This upgrades the workspace to ppl {__version__}.")
        password = (read_line if arguments.password_stdin else ask_hidden)("an admin's password")
        embedded.start(cli.client.home, password=password)
        return True
    return not had_gateway


def _upgrade(pid: int, cli: Cli, is_confirmed: bool) -> bool:
    """Replaces a server of 0.2.0 or earlier. It is killed, since a stop would end its gateway too."""
    import psutil

    home, action = cli.client.home, f"upgrade the server to ppl {__version__}"
    if cli.profile != "human":
        raise sealed(action, proposable=False)
    # The old server has no `server restart` to check the caller's rights. A backup's dry run checks the
    # same ones: those of an admin who has just logged in.
    send(server.BACKUP, {"dry_run": True}, cli)
    question = confirmation_required(action, "")
    if not (is_confirmed or (cli.may_ask and cli.surface.confirm(question))):
        raise question
    old, me = psutil.Process(pid), cli.client.call("whoami")
    argument = old.cmdline()[old.cmdline().index("ppl.server") + 1]
    variables = old.environ()
    write_order(home, Order(python=sys.executable, asker=Asker(user=me["user"], profile="human")))
    old.kill()
    # Its threads hold the port for a moment longer.
    while (record := embedded.running(home)) and record.pid == pid:
        time.sleep(0.01)
    deadline = time.monotonic() + (0 if argument == "--embedded" else _RETURN_SECONDS)
    while order_path(home).exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    new = psutil.Process(embedded.start(home, argument=argument, variables=variables).pid)
    if new.ppid() == os.getpid() and argument != "--embedded":
        cli.warnings.append("No service manager started the server again, so it now runs in the background.")
    return True


def _await_restart(cli: Cli) -> dict[str, Any]:
    cli.surface.progress("step", "Restarting. The old gateway serves until the new one is ready.")
    cli.client.starts_server = False
    deadline = time.monotonic() + _STOP_SECONDS
    while True:
        try:
            found: dict[str, Any] = cli.client.send(server.STATUS, {})
        except PplError as error:
            has_died = cli.client.is_embedded and not embedded.recorded(cli.client.home)
            if error.code != "unavailable" or has_died or time.monotonic() > deadline:
                raise
        else:
            if failure := not found.get("restarting") and found.get("restart_error"):
                message = f"The restart failed, and calls are served as before. {failure['error']}"
                raise PplError(
                    "unavailable", message, detail=failure["detail"], suggestion=failure["suggestion"]
                )
            if not found.get("restarting"):
                if names := ", ".join(found.get("restarted_without", ())):
                    cli.warnings.append(f"The restart went ahead without {names}. The server keeps trying.")
                return found
            deadline = time.monotonic() + _STOP_SECONDS
        time.sleep(0.2)


@handles(server.RUN)
def run(invocation: Invocation, cli: Cli) -> Any:
    settings: server.Run = invocation.arguments
    if settings.allow_unconfined and cli.profile != "human":
        raise sealed("run components unconfined", proposable=False)
    with embedded.token_pipe(_persons_token(cli)) as pipe:
        command = server_command(msgspec.json.encode(_options(invocation)).decode(), str(pipe.fileno()))
        os.execve(command[0], command, embedded.server_environment(cli.client.home))


@handles(server.RESTORE)
def restore(invocation: Invocation, cli: Cli) -> Any:
    return _with_any_login(cli, lambda: submit(invocation, cli))


def _options(invocation: Invocation) -> dict[str, Any]:
    """Those of `server run` that were given."""
    names = set(server.Run.__struct_fields__) - set(Request.__struct_fields__)
    return {
        name: os.path.abspath(value) if name.startswith("tls_") and value else value
        for name, value in invocation.values.items()
        if name in names
    }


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
