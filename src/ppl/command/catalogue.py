"""The commands as they are typed, and which of them a profile is shown."""

from collections.abc import Iterable

from ppl.access.profiles import Profile
from ppl.api.table import NOUNS, TABLE
from ppl.command.arguments import AnyOperation

COMMANDS: dict[str, AnyOperation] = {operation.command: operation for operation in TABLE.values()}

# What people and agents type from habit, where the real verb looks nothing like it.
_HABITS = {
    "ls": ("list",),
    "show": ("get",),
    "describe": ("get",),
    "info": ("get",),
    "inspect": ("get",),
    "status": ("get",),
    "search": ("list",),
    "rm": ("delete",),
    "remove": ("delete",),
    "new": ("create", "init"),
    "create": ("init", "upload"),
    "add": ("create", "upload", "add-vertex"),
    "push": ("publish",),
    "build": ("publish",),
    "release": ("promote",),
    "invoke": ("call",),
    "run": ("call",),
    "url": ("forward",),
    "stop": ("undeploy",),
    "list": ("tree",),
}


def offered(profile: Profile, noun: str | None = None) -> list[AnyOperation]:
    """With `noun`, only its verbs; the noun "" stands for the commands that have none."""
    return [op for op in TABLE.values() if op.offered_to(profile) and noun in (None, noun_of(op))]


def noun_of(operation: AnyOperation) -> str:
    first = operation.command.split()[0]
    return first if first in NOUNS else ""


def verb_of(operation: AnyOperation) -> str:
    return operation.command.removeprefix(noun_of(operation)).strip()


def nearest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    known = list(known)
    usual = [verb for verb in _HABITS.get(word, ()) if verb in known]
    close = difflib.get_close_matches(word.lower()[:100].replace("_", "-"), known, n=1, cutoff=0.65)
    return next(iter(usual + close), None)
