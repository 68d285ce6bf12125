"""The commands of one agent profile as MCP tools, run by the same pipeline as on a terminal."""

import asyncio
import json
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ppl import __version__
from ppl.access.profiles import AgentProfile
from ppl.cli.context import Cli
from ppl.cli.failures import explained
from ppl.cli.pipeline import execute
from ppl.cli.surface import Surface
from ppl.client import Client
from ppl.command.answers import json_line, with_help
from ppl.command.arguments import AnyOperation, is_bare_text
from ppl.command.catalogue import COMMANDS, nearest
from ppl.command.help import help_text
from ppl.command.parser import Help, is_sealed_for, parse, parse_json
from ppl.command.schemas import arguments_schema, record
from ppl.command.skill import mcp_instructions
from ppl.errors import PplError

_DATA = "The input: any JSON value. A string that holds JSON is read as JSON, and @FILE reads a file."
_TOOLS = {
    command.replace(" ", "_").replace("-", "_"): operation
    for command, operation in COMMANDS.items()
    if operation.tool
}
# A client sends every listed tool to its model in each turn, so by default only these are listed.
_EVERYDAY = {
    *("skill", "status", "docs_search", "docs_get", "deploy", "delete"),
    *("component_list", "component_get", "component_run", "component_publish"),
    *("backend_list", "backend_get", "backend_pull", "backend_apply", "backend_deploy", "backend_call"),
    *("backend_logs", "application_deploy", "proposal_create", "proposal_get"),
}
_ANY_COMMAND = types.Tool(
    name="ppl",
    description='Run any ppl command. Like: ["backend", "undo", "demo"], or with "--help" for its flags.',
    input_schema=record({"command": {"type": "array", "items": {"type": "string"}}}),
    annotations=types.ToolAnnotations(read_only_hint=False),
)


def serve(profile: AgentProfile, *, lists_all: bool) -> None:
    tools = [
        _tool(name, operation, profile)
        for name, operation in _TOOLS.items()
        if operation.offered_to(profile) and (lists_all or name in _EVERYDAY)
    ]
    tools.append(_ANY_COMMAND)

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            body, failed = await asyncio.to_thread(_run, call.name, call.arguments or {}, profile), False
        except Exception as error:
            words = _TOOLS[call.name].command.split() if call.name in _TOOLS else []
            body, failed = with_help(explained(error), words).envelope(), True
        return types.CallToolResult(
            content=[types.TextContent(text=json_line(body)[:-1].decode())], is_error=failed
        )

    async def run() -> None:
        app = Server(
            "ppl",
            version=__version__,
            instructions=mcp_instructions(profile),
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await app.run(incoming, outgoing, app.create_initialization_options())

    asyncio.run(run())


def _tool(name: str, operation: AnyOperation, profile: AgentProfile) -> types.Tool:
    schema = arguments_schema(operation, profile)
    schema["properties"] = {key: _brief(key, each) for key, each in schema["properties"].items()}
    if "data" in schema["properties"]:
        schema["properties"]["data"] = {"description": _DATA}
    # With `output`, a read writes a file.
    changes = operation.kind == "mutation" or operation.changes_with or "output" in schema["properties"]
    return types.Tool(
        name=name,
        description=f"{operation.summary} Like: {operation.example}",
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=not changes),
    )


def _brief(name: str, argument: dict[str, Any]) -> dict[str, Any]:
    """A model reads this in every turn, so it leaves out length limits, null, and what a name says."""
    match argument:
        case {"anyOf": [given, {"type": "null"}], **rest}:
            argument = given | rest
    needless = ["minLength", "maxLength"] + ["description"] * (name in ("team", "lease", "dry_run"))
    return {key: value for key, value in argument.items() if key not in needless}


def _run(name: str, given: dict[str, Any], profile: AgentProfile) -> Any:
    cli = Cli(Client(profile=profile), Surface(), has_stdin=False)
    if name == _ANY_COMMAND.name:
        return _run_words(given.get("command"), cli, profile)
    if name not in _TOOLS:
        guess = nearest(name, (known for known, operation in _TOOLS.items() if operation.offered_to(profile)))
        raise PplError("usage", f"There is no tool {name[:100]!r}.", suggestion=guess or "List the tools.")
    if is_bare_text(given.get("data")):
        given = given | {"data": json.dumps(given["data"], ensure_ascii=False)}
    return execute(parse_json(_TOOLS[name], given, profile), cli)


def _run_words(words: Any, cli: Cli, profile: AgentProfile) -> Any:
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        raise PplError("usage", "command is the list of words after ppl.", fields={"command": "not a list"})
    invocation = parse(words[1:] if words[:1] == ["ppl"] else words, profile)
    if isinstance(invocation, Help):
        return {"content": help_text(invocation, profile)}
    if invocation.options.agent not in (None, profile):
        raise PplError("usage", f"These tools have the profile {profile}.", fields={"--agent": "not in MCP"})
    if not (invocation.operation.tool or is_sealed_for(invocation.operation, profile)):
        raise PplError("usage", f"{invocation.operation.command} needs a terminal, so it is not a tool.")
    return execute(invocation, cli)
