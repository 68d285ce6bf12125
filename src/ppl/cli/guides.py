"""Commands that teach, and need no login: the manual, schemas, the skill, completion and the demo."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ppl.api import manual
from ppl.api.status import STATUS
from ppl.cli.context import Cli, handles
from ppl.client import Client
from ppl.client.transfer import save
from ppl.command.answers import json_line, mutation
from ppl.command.completion import SCRIPTS, completions
from ppl.command.parser import Invocation
from ppl.command.schemas import describe
from ppl.command.skill import skill_text
from ppl.errors import PplError

_MOST_NAMES = 500
# Their names are labels, which no argument takes.
_KNOWN_BY_ID = ("audit", "proposal")


@handles(manual.DOCS_TREE, manual.DOCS_SEARCH, manual.DOCS_GET)
def docs(invocation: Invocation, cli: Cli) -> Any:
    if not cli.client.is_embedded:
        try:
            return cli.client.send(invocation.operation, invocation.request)
        except PplError as error:
            # The local manual stands in, since it explains what to do about a server that is down.
            if error.code != "unavailable":
                raise
    from ppl.docs import registry

    if invocation.operation is manual.DOCS_GET:
        return msgspec.to_builtins(registry.get(invocation.arguments.path))
    if invocation.operation is manual.DOCS_TREE:
        return msgspec.to_builtins(registry.tree())
    return msgspec.to_builtins(registry.search(invocation.arguments.whole))


@handles(manual.SCHEMA)
def schema(invocation: Invocation, cli: Cli) -> Any:
    return describe(invocation.arguments.noun, invocation.arguments.verb, cli.profile)


@handles(manual.SKILL)
def skill(invocation: Invocation, cli: Cli) -> Any:
    guide = skill_text(cli.agent_profile)
    if not cli.client.login.token:
        return {"content": guide}
    try:
        state = cli.client.send(STATUS, {"brief": True, "team": invocation.arguments.team})
    except PplError as error:
        # The guide is still of use, and the error says what to do first.
        state = error.envelope()
    heading = "## Now (`ppl status`; it names every backend, unless `cut` says so)"
    return {"content": f"{guide}{heading}\n{json_line(state).decode()}"}


@handles(manual.INSTALL_SKILL)
def install_skill(invocation: Invocation, cli: Cli) -> Any:
    path = Path(invocation.arguments.dir, "ppl", "SKILL.md").absolute()
    if not invocation.arguments.dry_run:
        save([skill_text(cli.agent_profile).encode()], path)
    return mutation({"path": str(path)}, dry_run=invocation.arguments.dry_run)


@handles(manual.COMPLETION)
def completion(invocation: Invocation, cli: Cli) -> Any:
    return {"content": SCRIPTS[invocation.arguments.shell]}


@handles(manual.DEMO)
def demo(invocation: Invocation, cli: Cli) -> Any:
    from ppl.demo.story import run

    if cli.surface.is_human:
        return mutation(msgspec.to_builtins(run(invocation.arguments.keep, cli.surface.say)))
    lines: list[str] = []
    return mutation(msgspec.to_builtins(run(invocation.arguments.keep, lines.append)) | {"transcript": lines})


def complete(words: Sequence[str]) -> int:
    """Answers the shell's completion scripts, one word a line."""
    *before, current = words or [""]
    with contextlib.suppress(PplError, OSError):
        client = Client()
        client.starts_server = False
        found = completions(before, current, client.login.profile)
        for word in dict.fromkeys([*found.words, *_names(found.names, client)]):
            if word.startswith(current) and word.isprintable():
                print(word)
    return 0


def _names(noun: str, client: Client) -> list[str]:
    if not noun:
        return []
    if noun == "docs":
        from ppl.docs import registry

        return [page.path for page in registry.tree()]
    rows = client.call(f"{noun} list", limit=_MOST_NAMES)["items"]
    return [row["id" if noun in _KNOWN_BY_ID else "name"] for row in rows]
