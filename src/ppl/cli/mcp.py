"""The commands of one agent profile as MCP tools, run by the same pipeline as on a terminal."""

import asyncio
import json
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ppl import __version__
from ppl.access.profiles import AgentProfile
from ppl.cli.failures import explained
from ppl.cli.handling import Cli
from ppl.cli.pipeline import execute
from ppl.cli.surface import Surface
from ppl.client import Client
from ppl.command.answers import json_line, with_help
from ppl.command.arguments import AnyOperation, steps_of
from ppl.command.catalogue import COMMANDS, nearest
from ppl.command.data import is_bare_text
from ppl.command.parser import parse_json
from ppl.command.schemas import arguments_schema
from ppl.command.skill import skill_text
from ppl.errors import PplError

_DATA = "The input: any JSON value. A string that holds JSON is read as JSON, and @FILE reads a file."
_TOOLS = {
    command.replace(" ", "_").replace("-", "_"): operation
    for command, operation in COMMANDS.items()
    if operation.tool
}


def serve(profile: AgentProfile) -> None:
    tools = [
        _tool(name, operation, profile) for name, operation in _TOOLS.items() if operation.offered_to(profile)
    ]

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
            instructions="Each command `ppl NOUN VERB` is the tool NOUN_VERB.\n\n" + skill_text(profile),
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await app.run(incoming, outgoing, app.create_initialization_options())

    asyncio.run(run())


def _tool(name: str, operation: AnyOperation, profile: AgentProfile) -> types.Tool:
    schema = arguments_schema(operation, profile)
    if "input" in steps_of(operation):
        schema["properties"]["data"] = {"description": _DATA}
    # With `output`, a read writes a file.
    changes = operation.kind == "mutation" or operation.changes_with or "output" in schema["properties"]
    return types.Tool(
        name=name,
        description=f"{operation.summary} Like: {operation.example}",
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=not changes),
    )


def _run(name: str, given: dict[str, Any], profile: AgentProfile) -> Any:
    if name not in _TOOLS:
        guess = nearest(name, (known for known, operation in _TOOLS.items() if operation.offered_to(profile)))
        raise PplError("usage", f"There is no tool {name[:100]!r}.", suggestion=guess or "List the tools.")
    if "input" in steps_of(_TOOLS[name]) and is_bare_text(given.get("data")):
        given = given | {"data": json.dumps(given["data"], ensure_ascii=False)}
    invocation = parse_json(_TOOLS[name], given, profile)
    return execute(invocation, Cli(Client(profile=profile), Surface(), has_stdin=False))
