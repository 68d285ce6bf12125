"""Ray's client blocks, aborts, and joins one cluster for good. So it only ever runs in a child process."""

import importlib.util
import os
import sys
from pathlib import Path

from ppl.errors import PplError
from ppl.home import Home

MANUAL = "ppl docs get concepts/ray"


def command(module: str, address: str) -> list[str]:
    if importlib.util.find_spec("ray") is None:
        raise PplError(
            "unavailable",
            "Ray is not installed on the server.",
            detail="A runtime on a Ray cluster needs the extra called ray.",
            suggestion="pip install 'ppl-platform[ray]'",
        )
    return [sys.executable, "-P", "-m", f"{__package__}.{module}", address]


def variables(home: Home, address: str) -> dict[str, str]:
    # Under `uv run`, Ray would otherwise upload the working folder and start its actors with uv.
    inherited = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if (token := token_file(home, address)).exists():
        inherited.pop("RAY_AUTH_TOKEN", None)
        return inherited | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}
    # Ray's default is to send a token, and to abort if it has none.
    has_token = inherited.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} or os.path.exists(
        os.path.expanduser("~/.ray/auth_token")
    )
    return {"RAY_AUTH_MODE": "token" if has_token else "disabled"} | inherited


def token_file(home: Home, address: str) -> Path:
    return home.root / "ray-tokens" / address


def unreachable(address: str, cause: str) -> PplError:
    message = f"The Ray cluster at {address} cannot be reached."
    return PplError("unavailable", message, detail=cause, suggestion=MANUAL)
