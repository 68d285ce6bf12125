"""The commands as they are typed: which a profile is shown, and which a line names or nearly names."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice, pairwise

from ppl.access.profiles import Profile
from ppl.api.table import NOUNS, TABLE
from ppl.command.arguments import AnyOperation, arguments_of
from ppl.command.line import before_dashes, command_line, is_flag
from ppl.errors import PplError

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
SHORT_FLAGS = {"-h": "--help", "-y": "--yes", "-o": "--output"}
# Flags that make sense with no command at all.
_GLOBAL_SWITCHES = ("--json", "--yes", "--help")
_VALUED_GLOBALS = ("--agent", "--team", "--lease", "--verbosity", "--fields", "--idempotency-key")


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


def find_command(words: Sequence[str], profile: Profile) -> tuple[str, AnyOperation | None, list[str]]:
    """The noun, the operation if a whole command is named, and the other words."""
    head = before_dashes(words)
    places = _plain_places(head, 2)
    if places and head[places[0]] == "help":
        places = _plain_places(head, 3)[1:]
    names = [head[index] for index in places[:2]]
    for length in (2, 1):
        if len(names) >= length and (operation := COMMANDS.get(" ".join(names[:length]))):
            others = [word for index, word in enumerate(words) if index not in places[:length]]
            return noun_of(operation), operation, others
    if names and (names[0] not in NOUNS or len(names) == 2):
        raise _unknown_command(words, places, profile)
    if not asks_help(words):
        _refuse_stray_flags(head, names)
    return "".join(names), None, []


def asks_help(words: Sequence[str]) -> bool:
    head = before_dashes(words)
    return "--help" in head or "-h" in head or [head[place] for place in _plain_places(head, 1)] == ["help"]


def _plain_places(head: Sequence[str], most: int) -> list[int]:
    """Where the first words stand that are neither a flag nor a flag's value."""
    places = (
        place
        for place, (before, word) in enumerate(pairwise(["", *head]))
        if not is_flag(word) and word not in SHORT_FLAGS and not _takes_value(SHORT_FLAGS.get(before, before))
    )
    return list(islice(places, most))


def _takes_value(word: str) -> bool:
    # Reading every command's flags takes time, so the usual cases are settled first.
    if not is_flag(word) or "=" in word or word in _GLOBAL_SWITCHES:
        return False
    return word in _VALUED_GLOBALS or word in _valued_flags()


@cache
def _valued_flags() -> frozenset[str]:
    arguments = (argument for operation in TABLE.values() for argument in arguments_of(operation))
    return frozenset(argument.label for argument in arguments if not argument.is_switch)


def _refuse_stray_flags(head: Sequence[str], names: list[str]) -> None:
    known = (*_VALUED_GLOBALS, *_GLOBAL_SWITCHES)
    if stray := [word.partition("=")[0] for word in head if is_flag(word) and not word.startswith(known)]:
        raise PplError(
            "usage",
            f"There is no flag {stray[0]} without a command.",
            suggestion=command_line([*names, "--help"]),
            fields=dict.fromkeys(stray, "unknown flag"),
        )


def _unknown_command(words: Sequence[str], places: list[int], profile: Profile) -> PplError:
    first = words[places[0]]
    noun = first if first in NOUNS else ""
    place = places[1] if noun else places[0]
    known = [verb_of(operation) for operation in offered(profile, noun)]
    if not noun:
        known = [name for name in NOUNS if offered(profile, name)] + known
    word = words[place]
    # `ppl publish` and `ppl deployment logs` name a real verb under the wrong noun.
    elsewhere = [op.command for op in offered(profile) if noun_of(op) and verb_of(op) == word]
    if len(places) > 1 and not noun and f"{words[places[1]]} {word}" in COMMANDS:
        corrected = [*words[:place], words[places[1]], word, *words[places[1] + 1 :]]
    elif elsewhere and not noun and len(elsewhere) < 3:
        corrected = [*words[:place], *elsewhere[0].split(), *words[place + 1 :]]
    elif guess := nearest(word, known):
        corrected = [*words[:place], *guess.split(), *words[place + 1 :]]
    elif len(elsewhere) == 1:
        corrected = [*words[: places[0]], *elsewhere[0].split(), *words[place + 1 :]]
    else:
        corrected = [*noun.split(), "--help"]
    return PplError(
        "usage",
        f"There is no command {f'{noun} {word}'.strip()[:100]!r}.",
        detail=f"{'Verbs' if noun else 'Commands'}: {', '.join(known)}.",
        suggestion=command_line(corrected),
    )
