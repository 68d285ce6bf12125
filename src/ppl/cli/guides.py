"""Commands that teach, and need no login: the manual, schemas, the skill, completion, MCP and the demo."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from ppl.access.profiles import AgentProfile
from ppl.api import manual
from ppl.cli.context import Context
from ppl.client.transfer import save
from ppl.command.answers import mutation
from ppl.command.completion import SCRIPTS
from ppl.command.parser import Invocation
from ppl.command.schemas import describe
from ppl.command.skill import skill_text
from ppl.errors import PplError


def docs(invocation: Invocation, context: Context) -> Any:
    if not context.client.is_embedded:
        try:
            return context.client.send(invocation.operation, invocation.request)
        except PplError as error:
            # The page on a server that cannot be reached is needed just then.
            if error.code != "unavailable":
                raise
    from ppl.docs import registry

    if invocation.operation is manual.DOCS_GET:
        return msgspec.to_builtins(registry.get(invocation.arguments.path))
    return msgspec.to_builtins(registry.search(invocation.values.get("text", "")))


def schema(invocation: Invocation, context: Context) -> Any:
    return describe(invocation.arguments.noun, invocation.arguments.verb, context.profile)


def skill(invocation: Invocation, context: Context) -> Any:
    return {"content": skill_text(_agent_profile(context))}


def install_skill(invocation: Invocation, context: Context) -> Any:
    path = Path(invocation.arguments.dir, "ppl", "SKILL.md").absolute()
    if not invocation.arguments.dry_run:
        save([skill_text(_agent_profile(context)).encode()], path)
    return mutation({"path": str(path)}, dry_run=invocation.arguments.dry_run)


def completion(invocation: Invocation, context: Context) -> Any:
    return {"content": SCRIPTS[invocation.arguments.shell]}


def mcp(invocation: Invocation, context: Context) -> None:
    if find_spec("mcp") is None:
        raise PplError(
            "unavailable", "MCP needs the mcp extra.", suggestion="pip install 'ppl-platform[mcp]'"
        )
    from ppl.cli.mcp import serve

    serve(invocation.arguments.profile or _agent_profile(context))


def demo(invocation: Invocation, context: Context) -> Any:
    from ppl.demo.story import run

    if context.surface.is_human:
        return mutation(msgspec.to_builtins(run(invocation.arguments.keep, context.surface.say)))
    lines: list[str] = []
    return mutation(msgspec.to_builtins(run(invocation.arguments.keep, lines.append)) | {"transcript": lines})


def _agent_profile(context: Context) -> AgentProfile:
    profile = context.profile
    return "general" if profile == "human" else profile
