"""A person's login: opening it, opening it again, and ending it."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ppl.access.seals import sealed
from ppl.api import server, session
from ppl.cli.context import Cli, handles, surface_for
from ppl.cli.readers import ask_hidden, read_line
from ppl.client import Client, embedded
from ppl.client.login import Login, locked, store_login, stored_login
from ppl.client.transport import with_scheme
from ppl.command.answers import mutation
from ppl.command.line import adding, command_line, without
from ppl.command.parser import Invocation
from ppl.errors import PplError

_PASSWORD_TRIES = 3


@handles(session.LOGIN)
def login(invocation: Invocation, cli: Cli) -> Any:
    if "PPL_TOKEN" in os.environ and not cli.client.profile:
        raise PplError(
            "usage",
            "PPL_TOKEN is set, so a stored login would never be used.",
            suggestion="Unset PPL_TOKEN, or run one command with: ppl login --once -- COMMAND",
        )
    opened = _open(invocation, cli)
    _store(opened, cli)
    cli.surface = surface_for("human", wants_json=invocation.options.json)
    return mutation(opened)


@contextlib.contextmanager
def logged_in_once(invocation: Invocation, cli: Cli) -> Iterator[Sequence[str]]:
    """Logs `cli` in as a person for the block, and yields the command that follows `--`."""
    arguments = invocation.arguments
    command = arguments.command[1:] if arguments.command[:1] == ["ppl"] else arguments.command
    if not (arguments.once and command):
        raise PplError(
            "usage", "--once and a command after -- go together.", suggestion=session.LOGIN.example
        )
    opened = _open(invocation, cli)
    cli.surface = surface_for("human", wants_json=invocation.options.json or "--json" in command)
    if "recovery_code" in opened:
        print(f"Recovery code, shown only now: {opened['recovery_code']}", file=sys.stderr)
    cli.client = Client(opened["server"], opened["token"], allow_http=True)
    try:
        yield command
    finally:
        # After `server stop`, this must not bring it back.
        cli.client.starts_server = False
        end_token(cli.client)


def log_in_again(cli: Cli, reason: str) -> None:
    """Reopen the commit window, which takes the password."""
    client = cli.client
    user = client.call("whoami")["user"]
    cli.surface.say(reason)
    for tries_left in reversed(range(_PASSWORD_TRIES)):
        try:
            password = ask_hidden(f"password for {user}")
            opened = client.call("login", user=user, password=password, once=not client.uses_stored_login)
            break
        except PplError as error:
            if error.code != "not_logged_in" or not tries_left:
                raise
            cli.surface.say("That password is wrong. Try again.")
    client.login = Login(server=client.login.server, token=opened["token"])
    if client.uses_stored_login:
        _store(opened | {"server": client.login.server}, cli)


@handles(session.LOGOUT)
def logout(invocation: Invocation, cli: Cli) -> Any:
    client = cli.client
    forgets = client.uses_stored_login and bool(client.login.token) and not invocation.arguments.dry_run
    try:
        body = client.send(session.LOGOUT, invocation.request)
    except PplError as error:
        # A login that is dead, or whose server is, must still be one that can be left.
        if not (forgets and error.code in ("not_logged_in", "unavailable")):
            raise
        body = mutation({"user": "", "warnings": [f"The login is forgotten here, but: {error.message}"]})
    if forgets:
        with locked(client.home, "login"):
            client.home.login.unlink(missing_ok=True)
    return body


def end_token(client: Client) -> None:
    """A token that cannot be revoked now still expires."""
    with contextlib.suppress(PplError):
        client.call("logout")


def machine_client(cli: Cli) -> Client:
    """Speaks to this home's server as the account that it runs under."""
    record = embedded.running(cli.client.home) or embedded.start(cli.client.home)
    return Client(token=record.machine_token, profile=cli.client.profile)


def _open(invocation: Invocation, cli: Cli) -> dict[str, Any]:
    arguments: session.LoginArguments = invocation.arguments
    if cli.client.profile:
        raise sealed("log in", proposable=False)
    if arguments.server and "://" not in arguments.server:
        corrected = adding(
            without(invocation.words, valued=["--server"]), "--server", with_scheme(arguments.server)
        )
        raise PplError(
            "usage",
            "A server's address starts with http:// or https://.",
            suggestion=command_line(corrected),
            fields={"--server": "has no scheme"},
        )
    if not (arguments.password_stdin or sys.stdin.isatty()):
        raise PplError(
            "login_required",
            "A login needs a password, and there is no terminal to ask for it on.",
            suggestion="A person runs ppl login on a terminal, or pipes the password to --password-stdin.",
        )
    known = cli.client.login
    address = arguments.server.rstrip("/") or known.server
    is_accepted = address == known.server and cli.client.uses_stored_login and bool(known.token)
    client = Client(address, allow_http=arguments.allow_http or is_accepted)
    if client.is_embedded:
        client = machine_client(cli)
    status = client.send(server.STATUS, {})
    current = _current_user(cli) if address == known.server else ""
    user = arguments.user or current
    if current and user == current and known.profile == "human":
        # The server then keeps this login's commit windows at other terminals open.
        client = cli.client

    request: dict[str, Any] = {"user": user, "once": arguments.once}
    read = read_line if arguments.password_stdin else ask_hidden
    if arguments.recover:
        request["recovery_code"] = read("recovery code").strip()
    if arguments.password_stdin:
        request["password"] = read_line("password")
    elif arguments.recover or (client.is_embedded and not status["claimed"]):
        cli.surface.say("Choose a password. Agents never need it; it is what lets you commit.")
        request["password"] = ask_hidden("new password", twice=True)
    else:
        request["password"] = ask_hidden(f"password for {user}" if user else "password")
    opened: dict[str, Any] = client.call("login", **request)
    # Behind a proxy a server does not know the address that it was reached at.
    return opened | {"server": embedded.start(client.home).url if client.is_embedded else address}


def _current_user(cli: Cli) -> str:
    with contextlib.suppress(PplError):
        return str(cli.client.call("whoami")["user"])
    return ""


def _store(opened: dict[str, Any], cli: Cli) -> None:
    """Takes the token out of `opened`, so that it is never shown."""
    home = cli.client.home
    with locked(home, "login"):
        replaced = stored_login(home)
        store_login(home, Login(server=opened["server"], token=opened.pop("token")))
    # Its commit window may still be open. An agent's token has none, and may be in use.
    if replaced.token and replaced.profile == "human":
        holder = Client(replaced.server, replaced.token, allow_http=True)
        holder.starts_server = False
        end_token(holder)
