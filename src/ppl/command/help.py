"""Help as plain text. It shows what the profile may run, and nothing else."""

import textwrap
from collections.abc import Sequence

import msgspec

from ppl.access.profiles import Profile, holds, profiles_with
from ppl.access.seals import Seal
from ppl.api.table import NOUNS
from ppl.command.arguments import AnyOperation, Argument, arguments_of
from ppl.command.catalogue import offered, verb_of
from ppl.command.parser import Help, usage
from ppl.command.schemas import outline, output_schema

_WIDTH = 80

_FOR_AGENTS = """\
Output: one JSON value. Lists {"count","items"} (20 rows; --limit, --offset), changes {"ok":true,"data"}.
Errors: exit 1, {"ok":false,"error":{"code","detail","suggestion",...}} on stderr. Follow the suggestion.
Reads take --fields a,b. Changes take --dry-run and --idempotency-key KEY. Names work wherever ids do.
Sealed commands go to a person: ppl proposal create --reason TEXT -- COMMAND
Start with: ppl skill. Arguments, example and output: ppl NOUN VERB --help"""

_FOR_PEOPLE = """\
Start here:
  ppl demo                        See the whole story in a throwaway home
  ppl login                       Create your workspace
  ppl docs get flows/quickstart   From a function to a live endpoint

Every command takes --help, --json, --team TEAM and --agent PROFILE."""


def help_text(topic: Help, profile: Profile) -> str:
    if topic.operation:
        sections = _command(topic.operation, profile)
    elif topic.noun:
        sections = _noun(topic.noun, profile)
    else:
        sections = _overview(profile)
    return "\n\n".join(filter(None, sections)) + "\n"


def described(argument: Argument) -> str:
    notes = [argument.description]
    if argument.choices:
        notes.append(f"One of: {', '.join(argument.choices)}.")
    if argument.repeats and argument.place == "flag":
        notes.append("Repeatable.")
    if argument.default and argument.default is not msgspec.NODEFAULT:
        default = f"{argument.default:g}" if isinstance(argument.default, float) else argument.default
        notes.append(f"Default: {default}")
    return " ".join(notes)


def own_arguments(operation: AnyOperation) -> list[Argument]:
    own = [argument for argument in arguments_of(operation) if not argument.is_common]
    return sorted(own, key=lambda argument: ("positional", "flag", "rest").index(argument.place))


def _overview(profile: Profile) -> list[str]:
    nouns = [noun for noun in NOUNS if offered(profile, noun)]
    if profile == "human":
        return [
            "ppl: agents build and deploy Python services, and people release them.",
            "Usage: ppl NOUN VERB [arguments] [flags]",
            "Nouns:\n" + _columns([(noun, NOUNS[noun]) for noun in nouns]),
            "Commands:\n" + _columns([(op.command, op.summary) for op in offered(profile, "")]),
            _FOR_PEOPLE,
        ]
    lines = [f"{noun}: {' '.join(map(verb_of, offered(profile, noun)))}" for noun in nouns]
    lines.append("Also: " + ", ".join(operation.command for operation in offered(profile, "")))
    return [f"Usage: ppl NOUN VERB [arguments] [flags]   (profile: {profile})", "\n".join(lines), _FOR_AGENTS]


def _noun(noun: str, profile: Profile) -> list[str]:
    verbs = [(verb_of(operation), operation.summary) for operation in offered(profile, noun)]
    return [
        f"{NOUNS[noun]}.",
        f"Usage: ppl {noun} VERB [arguments] [flags]",
        "Verbs:\n" + _columns(verbs, wrap=profile == "human") if verbs else "These are for people only.",
        f"More: ppl {noun} VERB --help",
    ]


def _command(operation: AnyOperation, profile: Profile) -> list[str]:
    is_person = profile == "human"
    own = [argument for argument in own_arguments(operation) if argument.offered_to(profile)]
    common = [
        argument.usage if not argument.choices else f"{argument.label} {'|'.join(argument.choices)}"
        for argument in arguments_of(operation)
        if argument.is_common and _is_useful(argument, operation, profile)
    ]
    rows = _columns([(argument.usage, described(argument)) for argument in own], wrap=is_person)
    sections = [
        operation.summary,
        f"Usage: {usage(operation)}",
        rows,
        "Also: " + ", ".join(common),
        _restriction(operation, profile),
        f"--query matches {operation.matches}." if operation.matches and not is_person else "",
        f"Example:\n  {operation.example}",
    ]
    if not is_person:
        sections.append(f"Output schema:\n  {outline(output_schema(operation))}")
    return sections


def _is_useful(argument: Argument, operation: AnyOperation, profile: Profile) -> bool:
    useful = {
        "agent": False,
        "verbosity": operation.long,
        "yes": operation.kind == "mutation" or operation.changes_with is not None,
        "team": operation.served,
        "lease": operation.served,
    }
    return argument.offered_to(profile) and useful.get(argument.name, True)


def _restriction(operation: AnyOperation, profile: Profile) -> str:
    if profile == "human":
        return ""
    if operation.seal is Seal.ALWAYS:
        way = f" Propose it: ppl proposal create --reason TEXT -- {operation.command} ..."
        return "Sealed: only a person may run this." + (way if operation.proposable else "")
    if not holds(profile, operation.capability):
        return f"Not in the {profile} profile. It is in: {', '.join(profiles_with(operation.capability))}."
    return ""


def _columns(rows: Sequence[tuple[str, str]], *, wrap: bool = True) -> str:
    width = max((len(term) for term, _ in rows), default=0) + 4
    if not wrap:
        return "\n".join(f"  {term}  {text}" for term, text in rows)
    return "\n".join(
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"  {term}".ljust(width),
            subsequent_indent=" " * width,
            break_on_hyphens=False,
        )
        for term, text in rows
    )
