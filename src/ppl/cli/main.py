"""From the words after `ppl` to an exit status."""

import contextlib
import os
import sys
from collections.abc import Sequence

from ppl import __version__
from ppl.api import session
from ppl.cli import signin
from ppl.cli.context import Context, Surface, surface_for
from ppl.cli.failures import explained
from ppl.cli.naming import with_names
from ppl.cli.pipeline import execute, resume
from ppl.client import Client
from ppl.command.answers import with_help
from ppl.command.help import help_text
from ppl.command.line import before_dashes, narrowing, without
from ppl.command.parser import Help, parse


def main(words: Sequence[str], answer: bytes | None = None) -> int:
    """`answer` is set when the launcher has already sent the command, and holds what came back."""
    _prepare_streams()
    if list(words[:1]) == ["__complete"]:
        from ppl.cli.completing import complete

        return complete(words[1:])
    context = None
    try:
        context = _context(words)
        _run(words, context, answer)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python would otherwise complain as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        with contextlib.suppress(OSError):
            (context.surface if context else Surface()).fail(with_help(explained(error), words))
            sys.stderr.flush()
        return 1
    return 0


def _context(words: Sequence[str]) -> Context:
    profile = narrowing(words, os.environ.get("PPL_AGENT", ""))
    client = Client(profile=profile)
    # A switch answers on the surface that it leads to, and so do its failures.
    plain = without(before_dashes(words), switches=("--yes", "-y"))
    wants_json = "--json" in plain or (plain[:1] == ["mode"] and len(plain) > 1)
    return Context(client, surface_for(profile or client.login.profile, wants_json=wants_json))


def _run(words: Sequence[str], context: Context, answer: bytes | None = None) -> None:
    if without(words, switches=["--json"], valued=["--agent"]) in (["--version"], ["version"]):
        print(f"ppl {__version__}" if context.surface.is_human else f'{{"version":"{__version__}"}}')
        return
    invocation = parse(words, context.profile)
    if isinstance(invocation, Help):
        sys.stdout.write(help_text(invocation, context.profile))
        return
    context.surface.verbosity = invocation.options.verbosity
    if invocation.operation is session.LOGIN and {"once", "command"} & invocation.values.keys():
        with signin.once(invocation, context) as command:
            _run(command, context)
        return
    body = execute(invocation, context) if answer is None else resume(invocation, context, answer)
    if body is not None:
        context.surface.show(invocation, with_names(invocation, context, body))


def _prepare_streams() -> None:
    """UTF-8 whatever the locale. A closed stream becomes /dev/null, so that no socket takes its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it lasts as long as the process)
        getattr(sys, name).reconfigure(encoding="utf-8", errors="replace")
