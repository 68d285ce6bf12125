"""Answers on standard output; progress, questions and errors on standard error."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.status import Status
from rich.text import Text

from ppl.cli.human.text import one_line, plain
from ppl.cli.human.views import view
from ppl.cli.surface import Surface
from ppl.client.transfer import Meter, unmetered
from ppl.command.answers import data_of
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.progress import Channel


def _fields_to_show(error: PplError) -> dict[str, str]:
    """The faulty fields that neither the message nor the detail has already named."""
    if set(error.fields.values()) == {"missing"}:
        return {}
    if len(error.fields) == 1:
        [problem] = error.fields.values()
        # A few words, such as "taken", only tag the message for programs.
        if problem in error.message or len(problem.split()) <= 3:
            return {}
    return {
        key: problem
        for key, problem in error.fields.items()
        if not (key in error.detail and problem in error.detail)
    }


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


class HumanSurface(Surface):
    is_human = True

    def __init__(self) -> None:
        self._out = _Console(markup=False, highlight=False, emoji=False)
        self._err = _Console(markup=False, highlight=False, emoji=False, stderr=True)
        self._spinner: Status | None = None
        self._step = ""
        self._steps_seen: set[str] = set()

    def show(self, invocation: Invocation, body: Any) -> None:
        with self._out:
            for line in view(invocation, body, self._out.width if sys.stdout.isatty() else None):
                self._out.print(line, soft_wrap=isinstance(line, Text))
        data = data_of(body)
        for warning in data.get("warnings", ()) if isinstance(data, dict) else ():
            self._tell(Text.assemble(("! ", "yellow"), plain(warning)))

    def fail(self, error: PplError) -> None:
        self.settle()
        self._tell(
            Text.assemble(("✗ ", "bold red"), plain(error.message, "bold"), (f" ({error.code})", "dim"))
        )
        self._explain(error)
        if error.suggestion:
            lead = "  Try: " if error.suggestion.startswith("ppl ") else "  "
            self._tell(Text.assemble((lead, "dim"), plain(error.suggestion, "cyan")))
        if error.trace_id and error.code == "internal":
            self._tell(one_line(f"  trace_id: {error.trace_id}", "dim"))

    def say(self, line: str) -> None:
        self._out.print(plain(line, {"$ ": "bold", "# ": "bold cyan"}.get(line[:2], "")), soft_wrap=True)

    def progress(self, channel: Channel, text: str) -> None:
        is_asked_for = self.verbosity == "all" or (self.verbosity == "build" and channel == "build")
        if channel == "step":
            self._step = text
        # Each test case repeats the same steps, so print a step only the first time.
        is_new = channel == "step" and text not in self._steps_seen
        if is_new:
            self._steps_seen.add(text)
        if is_asked_for or (is_new and not sys.stderr.isatty()):
            self._tell(plain(text, "dim"))
        if sys.stderr.isatty():
            shown = Text.assemble(
                one_line(self._step), "  ", one_line(text if channel != "step" else "", "dim")
            )
            shown.truncate(self._err.width - 3, overflow="ellipsis")
            self._spinner = self._spinner or self._err.status(shown)
            self._spinner.update(shown)
            self._spinner.start()

    @contextlib.contextmanager
    def transfer(self, label: str) -> Iterator[Meter]:
        if not sys.stderr.isatty():
            yield unmetered
            return
        from rich import progress

        title = progress.TextColumn("{task.description}", markup=False)
        columns = title, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
        with progress.Progress(*columns, console=self._err, transient=True) as bar:
            task = bar.add_task(one_line(label).plain, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)

    def settle(self) -> None:
        if self._spinner:
            self._spinner.stop()
            self._spinner = None

    def confirm(self, question: PplError) -> bool:
        self._tell(Text.assemble(("? ", "bold yellow"), plain(question.message, "bold")))
        self._explain(question)
        answer = b""
        with contextlib.suppress(KeyboardInterrupt):
            self._err.print("Go ahead? [y/N] ", end="")
            answer = sys.stdin.buffer.readline()
        if not answer.endswith(b"\n"):
            self._err.print()
        return answer.strip().lower() in (b"y", b"yes")

    def _explain(self, error: PplError) -> None:
        for key, problem in _fields_to_show(error).items():
            self._tell(Text.assemble("  ", one_line(key, "yellow"), ": ", plain(problem)))
        if error.detail:
            self._tell(plain("  " + error.detail.rstrip("\n").replace("\n", "\n  ")))

    def _tell(self, line: Text) -> None:
        self._err.print(line, soft_wrap=True)
