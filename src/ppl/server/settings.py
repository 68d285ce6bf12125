"""Keeps whoever happens to start the server from choosing how production runs.

Any command starts a stopped server, an agent's too, and the server inherits that command's variables. So
once the workspace has something to guard, the variables that matter are stored in the home. From then on
they, and the options of `server run`, change only at a start that a person asked for.
"""

import os
import re
import secrets
import time
from dataclasses import dataclass

import msgspec
from sqlalchemy import select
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
from ppl.services.common import confinement
from ppl.services.people import credentials
from ppl.store.assets import Secret
from ppl.store.database import Database
from ppl.store.deployments import Runtime
from ppl.store.identity import open_database
from ppl.store.oversight import AuditEntry

_FILE = "server-variables.json"
_SETTING = re.compile(r"(PPL|UV|PIP|RAY|OTEL|CONDA)_\w+|NETRC")
# These say which workspace it is, or concern only the client.
_NEVER_STORED = re.compile(r"PPL_(HOME|DATABASE_URL|IDLE_SECONDS|SERVER|TOKEN|AGENT|ALLOW_HTTP)")


@dataclass(frozen=True)
class Start:
    # The options of `server run`, or None for a server that starts in the background.
    options: Run | None
    # The token of the person who asked for this start, if one did, and where they asked.
    token: str
    terminal: str


def settle(home: Home, start: Start) -> list[str]:
    """Gives this process the variables that it is to run with, and names those of its own that it ignores."""
    path = home.root / _FILE
    stored = given = _variables()
    if path.exists():
        stored = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    variables = sorted(name for name in stored | given if stored.get(name) != given.get(name))
    flags = options.changes(home, start.options) if start.options else []
    if not (variables or flags) or not home.workspace_id.exists():
        return []

    database = open_database(home, os.environ.get("PPL_DATABASE_URL", ""))
    try:
        with database.writing() as db:
            if not _is_guarded(db):
                return []
            caller = _caller(db, start)
            refusal = _refusal(caller)
            if not refusal and "PPL_SANDBOX" in variables:
                allowed = bool(start.options and start.options.allow_unconfined)
                confinement.require("run this server, with `ppl server run`", allow_unconfined=allowed)
            db.add(_audit_entry(caller, start, refusal, [*flags, *variables]))
    finally:
        database.close()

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
        is_guarded = _is_guarded(db)
    path = home.root / _FILE
    if not is_guarded:
        path.unlink(missing_ok=True)
    elif renew or not path.exists():
        write_private(path, msgspec.json.encode(_variables()))


def _is_guarded(db: Session) -> bool:
    guarded = (
        select(Runtime.id).where(Runtime.protected),
        select(Secret.id).where(~Secret.agents | (Secret.header != "")),
    )
    return any(db.scalar(query.limit(1)) for query in guarded)


def _variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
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


def _audit_entry(caller: Caller, start: Start, refusal: PplError | None, changed: list[str]) -> AuditEntry:
    # Only names, since a value may be a password.
    verb = "kept the stored" if refusal else "changed"
    return AuditEntry(
        user_id=caller.user_id,
        user_name=caller.user,
        token_id=caller.token_id,
        profile=caller.profile,
        operation="server run" if start.options else "server start",
        target="settings",
        outcome=refusal.code if refusal else "ok",
        detail=f"{verb} {', '.join(changed)}",
        trace_id=secrets.token_hex(8),
    )
