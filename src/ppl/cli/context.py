"""What a running command has to work with, and how a command gets a handler of its own."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ppl.access.caller import Caller
from ppl.access.profiles import AgentProfile, Profile
from ppl.cli.surface import Surface
from ppl.client import Client
from ppl.command.arguments import AnyOperation
from ppl.command.parser import Invocation
from ppl.errors import PplError


@dataclass
class Cli:
    client: Client
    surface: Surface
    # False under MCP, where standard input is the protocol's.
    has_stdin: bool = True
    # Each may add to a failure what only this machine knows.
    explainers: list[Callable[[PplError], None]] = field(default_factory=list)
    # From the local steps, to be shown with the server's.
    warnings: list[str] = field(default_factory=list)

    @property
    def profile(self) -> Profile:
        return self.client.profile or self.client.login.profile

    @property
    def agent_profile(self) -> AgentProfile:
        return "general" if self.profile == "human" else self.profile

    @property
    def may_ask(self) -> bool:
        return self.surface.is_human and sys.stdin.isatty()

    def require_capability(self, operation: AnyOperation) -> None:
        """Checks the profile here, for a command that reaches no server."""
        caller = Caller(profile=self.profile, fixed_profile=not self.client.uses_stored_login, roles={})
        caller.require_capability(operation.capability, f"run {operation.command}")


# Gives the body to show, or None when the command has had the terminal to itself.
Handler = Callable[[Invocation, Cli], Any]
HANDLERS: dict[AnyOperation, Handler] = {}


def handles(*operations: AnyOperation) -> Callable[[Handler], Handler]:
    """Register the function for commands that are more than preparing one request and sending it."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(operations, handler))
        return handler

    return register


def surface_for(profile: Profile, *, wants_json: bool = False) -> Surface:
    if profile != "human" or wants_json:
        return Surface()
    from ppl.cli.human.surface import HumanSurface

    return HumanSurface()
