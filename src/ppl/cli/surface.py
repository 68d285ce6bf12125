"""Where a command's answer, progress and questions go."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ppl.client.transfer import Meter, unmetered
from ppl.command.answers import json_line
from ppl.command.arguments import Verbosity
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.progress import Channel


class Surface:
    """The agent surface: one JSON value, and no questions. The human surface overrides all of it."""

    is_human = False
    verbosity: Verbosity = "quiet"

    def show(self, invocation: Invocation, body: Any) -> None:
        sys.stdout.buffer.write(json_line(body))

    def fail(self, error: PplError) -> None:
        sys.stderr.flush()
        sys.stderr.buffer.write(json_line(error.envelope()))

    def say(self, line: str) -> None:
        """A line that only a person needs."""

    def progress(self, channel: Channel, text: str) -> None:
        if self.verbosity == "all" or (self.verbosity == "build" and channel != "log"):
            print(text, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def transfer(self, label: str) -> Iterator[Meter]:
        yield unmetered

    def settle(self) -> None:
        """Take any moving display off the screen."""

    def confirm(self, question: PplError) -> bool:
        return False
