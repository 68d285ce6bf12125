"""Writes the reference pages that follow from the code: `python -m ppl.docs.reference [--check]`."""

import sys
from collections.abc import Iterable, Sequence

from ppl import limits
from ppl.access.profiles import AGENT_PROFILES, holds
from ppl.access.seals import Seal
from ppl.api.table import NOUNS
from ppl.command.arguments import AnyOperation, arguments_of
from ppl.command.catalogue import offered, verb_of
from ppl.command.help import described, own_arguments
from ppl.command.parser import usage
from ppl.command.schemas import outline, output_schema
from ppl.docs.registry import PAGES
from ppl.errors import STATUS_CODES, Code

_MARK = "<!-- Written by `python -m ppl.docs.reference`. Change the code, not this page. -->"

_MEANINGS: dict[Code, str] = {
    "usage": "A command, flag or argument is wrong. `fields` names each one.",
    "not_logged_in": "There is no token, or it has expired or been revoked.",
    "login_required": "A person has to type the password.",
    "sealed": "Only a person may do this. File a proposal.",
    "not_in_profile": "Another profile has this verb, and the error names it.",
    "forbidden": "The user's role or the token does not allow it.",
    "not_found": "Nothing that you can see has this name or id.",
    "ambiguous": "The name fits several things. Use an id, `--team` or `--runtime`.",
    "conflict": "The name is taken, or the state does not allow it.",
    "in_use": "Something depends on it, and the error names what.",
    "stale": "What the request was based on has changed.",
    "too_large": "It is past a limit in `reference/limits`.",
    "invalid": "A file, value or graph has the problems in `fields`.",
    "type_mismatch": "Two types, or a value and its type, do not fit.",
    "build_failed": "Dependencies did not resolve, the code does not compile, or its hints cannot be read.",
    "deploy_failed": "A vertex did not become ready. What ran before still runs.",
    "test_failed": "A case in `tests.yml` failed.",
    "confirmation_required": "Read `detail`, then repeat the command with `--yes`.",
    "overloaded": "A queue is full. The call did not run, so try it again.",
    "rate_limited": "Too many attempts. Wait, then try again.",
    "component_error": "Your own code failed. `detail` has the end of its traceback.",
    "internal": "A bug in ppl. `trace_id` finds it in the server's log.",
    "interrupted": "A job had begun when its gateway or deployment stopped. It does not run again.",
    "unavailable": "The server, a worker or the disk cannot be used right now.",
    "timeout": "It took longer than it was given.",
}


def pages() -> dict[str, str]:
    """By path in the manual."""
    sections = {
        **{noun: _commands(noun) for noun in NOUNS},
        "commands": _commands(""),
        "errors": _errors(),
        "limits": _limits(),
        "profiles": _profiles(),
    }
    return {
        f"reference/{name}": "\n\n".join([title, _MARK, *filter(None, body)]) + "\n"
        for name, (title, *body) in sections.items()
    }


def main(arguments: Sequence[str]) -> int:
    drifted = []
    for path, content in pages().items():
        file = PAGES / f"{path}.md"
        if not file.exists() or file.read_text("utf-8") != content:
            drifted.append(path)
            if "--check" not in arguments:
                file.write_text(content, "utf-8")
    if drifted and "--check" in arguments:
        print(f"Out of date: {', '.join(drifted)}. Run python -m ppl.docs.reference.", file=sys.stderr)
        return 1
    return 0


def _commands(noun: str) -> list[str]:
    if noun:
        opening = [
            f"# ppl {noun}",
            f"{NOUNS[noun]}. `reference/commands` has the flags that all commands share.",
        ]
    else:
        shared = {each.name: each for op in offered("human") for each in arguments_of(op) if each.is_common}
        opening = [
            "# Shared flags, and commands without a noun",
            "Changes take `--dry-run` and `--idempotency-key`. The other flags go with any command.",
            _table(("Flag", "Meaning"), ((f"`{each.usage}`", described(each)) for each in shared.values())),
        ]
    return opening + [part for operation in offered("human", noun) for part in _command(operation)]


def _command(operation: AnyOperation) -> list[str]:
    only = {"": "", "human": " For people.", "agent": " For agents."}
    rows = [(f"`{each.usage}`", described(each) + only[each.surface]) for each in own_arguments(operation)]
    profiles = [profile for profile in AGENT_PROFILES if operation.offered_to(profile)]
    if not profiles:
        who = "For people only." + " An agent may propose it." * operation.proposable
    else:
        names = "all" if len(profiles) == len(AGENT_PROFILES) else ", ".join(profiles)
        who = f"Agent profiles: {names}." + " Some of its effects are sealed." * (
            operation.seal is Seal.BY_EFFECT
        )
    return [
        f"## {operation.command}",
        f"{operation.summary} {who}",
        f"```text\n{usage(operation)}\n```",
        _table(("Argument", "Meaning"), rows) if rows else "",
        f"`--query` matches {operation.matches}." if operation.matches else "",
        f"```sh\n{operation.example}\n```",
        f"Output: `{outline(output_schema(operation))}`",
    ]


def _errors() -> list[str]:
    return [
        "# Error codes",
        "Every failure exits with status 1. `concepts/output` describes the envelope that carries the code.",
        _table(
            ("Code", "HTTP status", "Meaning"),
            ((f"`{code}`", str(status), _MEANINGS[code]) for code, status in STATUS_CODES.items()),
        ),
    ]


def _limits() -> list[str]:
    stated = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    return [
        "# Limits",
        "Anything past a limit is refused with `too_large`. To change one, set its variable to a whole number"
        " (of bytes, for a size) for both the server and the client.",
        _table(
            ("What", "Limit", "Variable"),
            ((each.subject, _amount(each), f"`{each.variable}`") for each in stated),
        ),
    ]


def _amount(limit: limits.Limit) -> str:
    for unit, size in (("GB", limits.GB), ("MB", limits.MB)):
        if limit.unit == "bytes" and limit.default % size == 0:
            return f"{limit.default // size:,} {unit}"
    return f"{limit.default:,} {limit.unit}"


def _profiles() -> list[str]:
    def is_shared(operation: AnyOperation) -> bool:
        return all(operation.offered_to(profile) for profile in AGENT_PROFILES)

    def verbs(operations: Iterable[AnyOperation]) -> str:
        return ", ".join(f"`{verb_of(operation)}`" for operation in operations)

    def by_noun(chosen: Sequence[AnyOperation]) -> str:
        rows = [
            (noun or "(none)", verbs(op for op in offered("human", noun) if op in chosen))
            for noun in (*NOUNS, "")
        ]
        return _table(("Noun", "Verbs"), (row for row in rows if row[1]))

    differing = [operation for operation in offered("general") if not is_shared(operation)]
    return [
        "# Profiles",
        "The `human` profile has every command. A command in an agent profile is still `sealed`"
        " where it would change something released or protected.",
        "## In every agent profile",
        by_noun([operation for operation in offered("general") if is_shared(operation)]),
        "## In some agent profiles",
        _table(
            ("Command", *AGENT_PROFILES),
            (
                (
                    f"`{op.command}`",
                    *("yes" if holds(profile, op.capability) else "" for profile in AGENT_PROFILES),
                )
                for op in differing
            ),
        ),
        "## For people only",
        by_noun([operation for operation in offered("human") if not operation.offered_to("general")]),
    ]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
