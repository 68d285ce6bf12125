"""A command line as words, before anything is known about the command."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from ppl.access.profiles import AGENT_PROFILES, AgentProfile
from ppl.errors import PplError

_FLAG = re.compile(r"--[A-Za-z][\w-]*(=.*)?", re.DOTALL)


def is_flag(word: str) -> bool:
    return _FLAG.fullmatch(word) is not None


def before_dashes(words: Sequence[str]) -> Sequence[str]:
    return words[: words.index("--")] if "--" in words else words


def after_dashes(words: Sequence[str]) -> Sequence[str]:
    return words[len(before_dashes(words)) + 1 :]


def command_line(words: Sequence[str]) -> str:
    return shlex.join(["ppl", *words])


def without(words: Sequence[str], *, switches: Sequence[str] = (), valued: Sequence[str] = ()) -> list[str]:
    return parted(words, switches=switches, valued=valued)[1]


def parted(
    words: Sequence[str], *, switches: Sequence[str] = (), valued: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """These flags with their values, and the other words."""
    head = before_dashes(words)
    taken: list[str] = []
    kept: list[str] = []
    for before, word in pairwise(["", *head]):
        is_value = before in valued and not is_flag(word)
        (taken if is_value or word in switches or word.partition("=")[0] in valued else kept).append(word)
    return taken, [*kept, *words[len(head) :]]


def adding(words: Sequence[str], *more: str) -> list[str]:
    head = before_dashes(words)
    return [*head, *more, *words[len(head) :]]


def in_same_lease(command: str, words: Sequence[str]) -> str:
    """A suggested command, with the `--lease` of `words`. Without it, names would mean other records."""
    flag, _ = parted(words, valued=["--lease"])
    is_unbound = re.match(r"ppl (docs|lease|login|mode|server|token) |.* (--|--help|--lease)( |=|$)", command)
    return (
        f"{command} {shlex.join(flag)}" if flag and command.startswith("ppl ") and not is_unbound else command
    )


def narrowing(words: Sequence[str], variable: str) -> AgentProfile | None:
    """The profile that `--agent` asks for, or failing that `variable`, the value of PPL_AGENT."""
    asked = variable or None
    for word, following in pairwise([*before_dashes(words), ""]):
        label, has_value, value = word.partition("=")
        if label == "--agent":
            asked = value if has_value else following
    if asked == "human":
        raise no_way_back()
    if asked is None:
        return None
    for profile in AGENT_PROFILES:
        if profile == asked:
            return profile
    raise PplError(
        "usage",
        f"There is no agent profile {asked[:60]!r}.",
        suggestion="ppl --agent=general --help",
        fields={"--agent": "expected one of " + ", ".join(AGENT_PROFILES)},
    )


def no_way_back() -> PplError:
    return PplError(
        "login_required",
        "Only a login with the password leads to the human profile.",
        suggestion="Ask a person to run: ppl login",
    )
