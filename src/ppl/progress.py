"""How long work tells its caller what it is doing."""

from collections.abc import Callable
from typing import Literal

# A step is a short headline ("Locking dependencies"), build is a line of the build log,
# and log is a line that a starting worker printed.
Channel = Literal["step", "build", "log"]
Progress = Callable[[Channel, str], None]


def silent(channel: Channel, text: str) -> None:
    pass
