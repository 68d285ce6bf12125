"""Handing over: switching the stored login, and running a program with a token or in a lease."""

import os
import signal
from typing import Any

import msgspec

from ppl.api import lease, session, token
from ppl.cli.context import Cli, handles
from ppl.cli.login import end_token
from ppl.cli.requests import send
from ppl.client import Client, embedded
from ppl.client.login import current_login, locked, store_login
from ppl.command.line import no_way_back
from ppl.command.parser import Invocation
from ppl.errors import PplError


@handles(session.MODE)
def mode(invocation: Invocation, cli: Cli) -> Any:
    client, arguments = cli.client, invocation.arguments
    if arguments.profile == "human":
        raise no_way_back()
    if not (arguments.profile and client.uses_stored_login and client.login.token):
        if arguments.profile and client.login.token and client.login.profile == "human":
            raise PplError(
                "usage",
                "A switch replaces the token, and this one is not stored.",
                suggestion=f"Add --agent={arguments.profile} to each command instead.",
            )
        return client.send(session.MODE, invocation.request)
    # Held until the new token is stored, since the server revokes the old one as it answers.
    with locked(client.home, "login"):
        login = current_login(client.home)
        switcher = Client(login.server, login.token, profile=client.profile, allow_http=True)
        body = switcher.send(session.MODE, invocation.request)
        issued = body["data"].pop("token", None) or login.token
        if not arguments.dry_run:
            store_login(client.home, msgspec.structs.replace(login, token=issued, profile=arguments.profile))
    return body


@handles(token.RUN_AGENT)
def run_agent(invocation: Invocation, cli: Cli) -> Any:
    command = _program(invocation)
    body = send(token.RUN_AGENT, invocation.request, cli)
    if invocation.arguments.dry_run:
        return body
    client = cli.client
    server = embedded.start(client.home).url if client.is_embedded else client.login.server
    agent = Client(server, body["data"]["token"], allow_http=True)
    environment = {key: value for key, value in os.environ.items() if key != "PPL_AGENT"}
    environment |= {"PPL_TOKEN": agent.login.token, "PPL_SERVER": server}
    if "lease" in invocation.values:
        environment["PPL_LEASE"] = client.lease
    if not client.is_embedded and server.startswith("http:"):
        environment["PPL_ALLOW_HTTP"] = "1"
    try:
        status = _supervise(command, environment)
    finally:
        end_token(agent)
    if status:
        raise _failure(command, status, "its token is revoked")
    return None


@handles(lease.RUN)
def run_in_lease(invocation: Invocation, cli: Cli) -> Any:
    command = _program(invocation)
    body = send(lease.RUN, invocation.request, cli)
    if invocation.arguments.dry_run:
        return body
    client, own, status = cli.client, {"lease": body["data"]["id"]}, None
    narrowed = {"PPL_AGENT": client.profile} if client.profile else {}
    try:
        status = _supervise(command, {**os.environ, **narrowed, "PPL_LEASE": own["lease"]})
    finally:
        if status == 0 and invocation.arguments.keep:
            client.send(lease.COMMIT, own)
        # The program may have committed the lease itself.
        elif client.send(lease.GET, own)["status"] != "committed":
            client.send(lease.ROLLBACK, own)
    if status:
        raise _failure(command, status, "its lease has ended")
    return None


def _program(invocation: Invocation) -> list[str]:
    import shutil

    command: list[str] = invocation.arguments.command
    if shutil.which(command[0]) is None:
        raise PplError(
            "not_found",
            f"There is no program {command[0]} to run.",
            suggestion="Name a program on PATH or give its path. Shell syntax needs: -- sh -c 'LINE'",
        )
    return command


def _failure(command: list[str], status: int, aftermath: str) -> PplError:
    ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
    return PplError("component_error", f"{command[0]} {ending}, and {aftermath}.")


def _supervise(command: list[str], environment: dict[str, str]) -> int:
    import subprocess

    with subprocess.Popen(command, env=environment) as program:

        def pass_on(number: int, _: object) -> None:
            # A terminal sends these to the whole foreground group, and some programs count them.
            if not (number in (signal.SIGINT, signal.SIGQUIT) and _is_foreground()):
                program.send_signal(number)

        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, pass_on)
        return program.wait()


def _is_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
