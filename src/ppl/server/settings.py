"""Keeps whoever happens to start the server from choosing how production runs.

Any command starts a stopped server, an agent's too, and the server inherits that command's variables. So
once the workspace has something to guard, the variables that matter are stored in the home. From then on
they, and the options of `server run`, change only at a start that a person asked for.
"""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from sqlalchemy.orm import Session

from ppl.access.authorizer import Attempt, Mode, authorize
from ppl.access.caller import ANONYMOUS, Caller
from ppl.access.profiles import Capability
from ppl.access.seals import Effect
from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home, write_private
from ppl.sandbox.variables import is_passed
from ppl.server import options
from ppl.server.upgrades import Upgrade, audit_entry, note_release
from ppl.server_record import Asker, Order
from ppl.services.common import confinement
from ppl.services.people import credentials
from ppl.services.server import is_guarded
from ppl.store.database import Database
from ppl.store.identity import open_database

_SETTING = re.compile(r"(PPL|UV|PIP|RAY|OTEL|CONDA)_\w+|NETRC")
# These say which workspace it is, or concern only the client.
_NEVER_STORED = re.compile(r"PPL_(HOME|DATABASE_URL|IDLE_SECONDS|SERVER|TOKEN|AGENT|LEASE|ALLOW_HTTP)")


@dataclass(frozen=True)
class Start:
    # The options of `server run`, or None for a server that starts in the background.
    options: Run | None
    # The token of the person who asked for this start, if one did, and where they asked.
    token: str
    terminal: str
    # An admin's, for an upgrade.
    password: str
    order: Order | None


def settle(home: Home, start: Start) -> list[str]:
    """Gives this process the variables that it is to run with, and names those of its own that it ignores.

    It also upgrades the workspace, if whoever asked for this start may.
    """
    if not home.workspace_id.exists():
        note_release(home)
        return []
    upgrade = Upgrade(home, start.order.asker if start.order else None, start.password)
    database = open_database(home, os.environ.get("PPL_DATABASE_URL", ""), upgrade.authorize)
    with contextlib.closing(database):
        upgrade.finish(database)
        return _settle(home, database, start)


def _settle(home: Home, database: Database, start: Start) -> list[str]:
    stored = given = among(os.environ)
    if home.server_variables.exists():
        stored = msgspec.json.decode(home.server_variables.read_bytes(), type=dict[str, str])
    variables = sorted(name for name in stored | given if stored.get(name) != given.get(name))
    flags = options.changes(home, start.options) if start.options else []
    if not (variables or flags):
        return []

    with database.writing() as db:
        if not is_guarded(db):
            return []
        asker: Asker | Caller
        if start.order and start.order.launches:
            # The server that wrote the order has authorized it.
            asker, refusal, operation = start.order.asker, None, "server restart"
        else:
            asker = _caller(db, start)
            refusal, operation = _refusal(asker), "server run" if start.options else "server start"
        if not refusal and "PPL_SANDBOX" in variables:
            allowed = bool(start.options and start.options.allow_unconfined)
            confinement.require("run this server, with `ppl server run`", allow_unconfined=allowed)
        # Only names, since a value may be a password.
        detail = f"{'kept the stored' if refusal else 'changed'} {', '.join([*flags, *variables])}"
        db.add(audit_entry(asker, operation, "settings", detail, refusal))

    if not refusal:
        return []
    if flags:
        refusal.detail = f"This home last ran as: {options.last_command(home)}"
        raise refusal
    for name in given:
        del os.environ[name]
    os.environ.update(stored)
    time.tzset()
    return variables


def store_if_guarded(home: Home, database: Database, *, renew: bool = False) -> None:
    """Stores this process's variables while anything is protected, or a secret is kept from agents."""
    with database.reading() as db:
        guards = is_guarded(db)
    path = home.server_variables
    if not guards:
        path.unlink(missing_ok=True)
    elif renew or not path.exists():
        write_private(path, msgspec.json.encode(among(os.environ)))


def among(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that are settings."""
    return {
        name: value
        for name, value in variables.items()
        if (is_passed(name) or _SETTING.fullmatch(name)) and not _NEVER_STORED.fullmatch(name)
    }


def _caller(db: Session, start: Start) -> Caller:
    token = credentials.find_token(db, start.token)
    if token is None or not credentials.is_active(token):
        return ANONYMOUS
    return credentials.caller_for(db, token, start.terminal)


def _refusal(caller: Caller) -> PplError | None:
    effect = Effect("change the settings of a server that guards production or a secret", None)
    try:
        attempt = Attempt("server run", Capability.ADMINISTER, False, [effect])
        authorize(caller, attempt, Mode.REAL, time.time())
    except PplError as error:
        return error
    return None
