"""From the words after `ppl` to an exit status."""

import contextlib
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from ppl import __version__
from ppl.api import manual, session
from ppl.cli.context import Cli, handles, surface_for
from ppl.cli.failures import explained
from ppl.cli.guides import complete
from ppl.cli.login import logged_in_once
from ppl.cli.output import with_names
from ppl.cli.pipeline import execute, resume
from ppl.cli.surface import Surface
from ppl.client import Client
from ppl.command.answers import with_help
from ppl.command.help import help_text
from ppl.command.line import before_dashes, narrowing, without
from ppl.command.parser import Help, Invocation, parse
from ppl.errors import PplError


def main(words: Sequence[str], answer: bytes | None = None) -> int:
    """`answer` is set when the launcher has already sent the command, and holds what came back."""
    _prepare_streams()
    if list(words[:1]) == ["__complete"]:
        return complete(words[1:])
    cli = None
    try:
        cli = _cli_for(words)
        _run(words, cli, answer)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python would otherwise complain as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        with contextlib.suppress(OSError):
            (cli.surface if cli else Surface()).fail(with_help(explained(error), words))
            sys.stderr.flush()
        return 1
    return 0


def _cli_for(words: Sequence[str]) -> Cli:
    profile = narrowing(words, os.environ.get("PPL_AGENT", ""))
    client = Client(profile=profile)
    # A switch answers on the surface that it leads to, and so do its failures.
    plain = without(before_dashes(words), switches=("--yes", "-y"))
    # The parser also takes it from the command in a proposal.
    own = words if "proposal" in plain and "create" in plain else plain
    wants_json = "--json" in own or (plain[:1] == ["mode"] and len(plain) > 1)
    return Cli(client, surface_for(profile or client.login.profile, wants_json=wants_json))


def _run(words: Sequence[str], cli: Cli, answer: bytes | None = None) -> None:
    if without(words, switches=["--json"], valued=["--agent"]) in (["--version"], ["version"]):
        print(f"ppl {__version__}" if cli.surface.is_human else f'{{"version":"{__version__}"}}')
        return
    invocation = parse(words, cli.profile)
    if isinstance(invocation, Help):
        sys.stdout.write(help_text(invocation, cli.profile))
        return
    cli.surface.verbosity = invocation.options.verbosity
    if invocation.operation is session.LOGIN and {"once", "command"} & invocation.values.keys():
        with logged_in_once(invocation, cli) as command:
            _run(command, cli)
        return
    body = execute(invocation, cli) if answer is None else resume(invocation, cli, answer)
    if body is not None:
        cli.surface.show(invocation, with_names(invocation, cli, body))


@handles(manual.MCP)
def _serve_mcp(invocation: Invocation, cli: Cli) -> None:
    """This handler lives here because MCP runs the pipeline, which imports all other handlers."""
    if find_spec("mcp") is None:
        raise PplError(
            "unavailable", "MCP needs the mcp extra.", suggestion="pip install 'ppl-platform[mcp]'"
        )
    from ppl.cli.mcp import serve

    serve(invocation.arguments.profile or cli.agent_profile, lists_all=invocation.arguments.all_tools)


def _prepare_streams() -> None:
    """UTF-8 whatever the locale. A closed stream becomes /dev/null, so that no socket takes its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it lasts as long as the process)
        getattr(sys, name).reconfigure(encoding="utf-8", errors="replace")
