"""What a running command has to work with."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ppl.access.caller import Caller
from ppl.access.profiles import Profile
from ppl.client import Client
from ppl.client.transfer import Meter, unmetered
from ppl.command.answers import json_line
from ppl.command.arguments import AnyOperation, Verbosity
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


@dataclass
class Context:
    client: Client
    surface: Surface
    # False under MCP, where standard input is the protocol's.
    has_stdin: bool = True

    @property
    def profile(self) -> Profile:
        return self.client.profile or self.client.login.profile

    @property
    def may_ask(self) -> bool:
        return self.surface.is_human and sys.stdin.isatty()

    def require_capability(self, operation: AnyOperation) -> None:
        """For what no server is there to check."""
        caller = Caller(profile=self.profile, fixed_profile=not self.client.uses_stored_login, roles={})
        caller.require_capability(operation.capability, f"run {operation.command}")


def surface_for(profile: Profile, *, wants_json: bool = False) -> Surface:
    if profile != "human" or wants_json:
        return Surface()
    from ppl.cli.human.surface import HumanSurface

    return HumanSurface()
