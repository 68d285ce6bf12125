"""Suggestions that other code acts on, each with a type of its own. Any other suggestion is plain text.

Each one is also its text, which is how it crosses the wire and what Python callers see. The CLI knows what
was typed, so it turns an outline into a whole command line.
"""

import shlex
from typing import Self


class WithFlag(str):
    """The same command, with one more flag."""

    lead = "Run the same command with "
    flag: str
    values: list[str]

    def __new__(cls, flag: str, *values: str) -> Self:
        self = super().__new__(cls, cls.lead + shlex.join([flag, *values]))
        self.flag, self.values = flag, list(values)
        return self


class _WithSubject(str):
    lead: str
    subject: str

    def __new__(cls, subject: str) -> Self:
        self = super().__new__(cls, cls.lead + subject)
        self.subject = subject
        return self


class InProfile(_WithSubject):
    """The same command, in another profile."""

    lead = "ppl mode "


class SeeDeployment(_WithSubject):
    lead = "ppl deployment get "


class AsProposal(str):
    """The same command, filed as a proposal."""

    lead = "ppl proposal create --reason TEXT -- "


class SealedCommand(str):
    """A command that only a person may run. An agent is told to propose it, or else `instead`."""

    proposal: str

    def __new__(cls, command: str, instead: str = "") -> Self:
        self = super().__new__(cls, command)
        self.proposal = AsProposal.lead + (instead or command).removeprefix("ppl ")
        return self


class Unproposed(str):
    """The command that was proposed, run by itself."""


class GraphCommand(str):
    """A command on a backend's newest graph. It is no help for an older revision or a backend file."""


AS_PROPOSAL = AsProposal(AsProposal.lead + "COMMAND")
UNPROPOSED = Unproposed("Run the command itself.")


def parse(text: str) -> str:
    """Gives a suggestion that came over the wire its type back."""
    if text.startswith(WithFlag.lead):
        return WithFlag(*shlex.split(text.removeprefix(WithFlag.lead)))
    for kind in (InProfile, SeeDeployment):
        if text.startswith(kind.lead):
            return kind(text.removeprefix(kind.lead))
    return next((known for known in (AS_PROPOSAL, UNPROPOSED) if known == text), text)
