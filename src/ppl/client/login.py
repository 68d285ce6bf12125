"""The login that a home stores, and the variables that replace it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

import msgspec

from ppl.access.profiles import Profile, hinted_profile
from ppl.home import Home, write_private


class Login(msgspec.Struct, frozen=True, kw_only=True):
    # Empty for this home's own server.
    server: str = ""
    token: str = ""
    # It picks the surface. The server's record of the token decides what is allowed.
    profile: Profile = "human"


def current_login(home: Home) -> Login:
    server = os.environ.get("PPL_SERVER", "").strip().rstrip("/")
    # An empty PPL_TOKEN is a secret that CI failed to fill in, and must not fall back to a person's login.
    if (token := os.environ.get("PPL_TOKEN")) is not None:
        return Login(server=server, token=token.strip(), profile=hinted_profile(token.strip()))
    stored = stored_login(home)
    return stored if server in ("", stored.server) else Login(server=server)


def stored_login(home: Home) -> Login:
    try:
        return msgspec.json.decode(home.login.read_bytes(), type=Login)
    except (OSError, ValueError):
        # A login that cannot be read is no login, and must not stand in the way of making one.
        return Login()


def store_login(home: Home, login: Login) -> None:
    write_private(home.login, msgspec.json.encode(login))


@contextlib.contextmanager
def locked(home: Home, name: str) -> Iterator[None]:
    """Keeps other `ppl` processes of this home out."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.run.mkdir(mode=0o700, exist_ok=True)
    with (home.run / f"{name}.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
