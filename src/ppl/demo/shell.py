"""Runs real `ppl` commands in a home of their own, checks their answers, and fits them to a screen."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psutil

from ppl.errors import PplError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_WIDTH = 98
_MOST_LINES = 45
_LONGEST_STRING = 96


class Shell:
    """As a context manager it ends every process of its home, however the block is left."""

    def __init__(self, home: Path, folder: Path, show: Callable[[str], None]) -> None:
        self.folder = folder
        self.commands = 0
        self._home = str(home)
        self._show = show
        self._command = self._answer = ""

    def __enter__(self) -> Self:
        self._handlers = {number: signal.signal(number, _interrupt) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        _ignore_signals()
        # A process may start another between the search and its end, so search until none is left.
        while processes := self._processes():
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(processes, timeout=0.2)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def heading(self, text: str) -> None:
        self._show(f"# {text}")

    def tell(self, text: str) -> None:
        self._show(f"  {text}".rstrip())

    def person(self, command: str, expected: str, *, stdin: str = "") -> str:
        self.require(self._run(command, stdin) == 0 and expected in self._answer, repr(expected))
        self._print(text_lines(self._answer))
        return self._answer

    def agent(self, command: str, **expected: object) -> dict[str, Any]:
        """Gives the `data` of a change."""
        self.require(self._run(command) == 0, "success")
        envelope = json.loads(self._answer)
        data: dict[str, Any] = envelope["data"]
        self.require(all(data.get(key) == value for key, value in expected.items()), json.dumps(expected))
        self._print(envelope_lines(envelope))
        return data

    def refused(self, command: str, code: str) -> None:
        self.require(self._run(command) == 1 and f'"code":"{code}"' in self._answer, f"a {code} error")
        self._print(envelope_lines(json.loads(self._answer)))

    def require(self, holds: bool, expected: str) -> None:
        if not holds:
            raise PplError(
                "test_failed",
                f"The demo stopped at `ppl {self._command}`, where it expected {expected}.",
                detail=self._answer[-4000:],
                suggestion="ppl demo --keep",
            )

    def _run(self, command: str, stdin: str = "") -> int:
        self._show(f"$ ppl {command}")
        # PPL_SANDBOX is about this machine and not about the user's workspace.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PPL_") or name == "PPL_SANDBOX"
        }
        done = subprocess.run(
            [sys.executable, "-P", "-m", "ppl", *shlex.split(command)],
            cwd=self.folder,
            env=environment | {"PPL_HOME": self._home, "TERM": "dumb"},
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            # Ctrl-C then reaches only this process, which ends the rest. A login commits only in its session.
            process_group=0,
        )
        self.commands += 1
        self._command, self._answer = command, done.stdout
        return done.returncode

    def _print(self, lines: list[str]) -> None:
        for line in [*lines, ""]:
            self.tell(line)

    def _processes(self) -> list[psutil.Process]:
        """Commands, the server and the gateway carry the home's variable. Workers descend from them."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("PPL_HOME") == self._home:
                    found += [process, *process.children(recursive=True)]
        return found


def _interrupt(*_: object) -> None:
    _ignore_signals()
    raise PplError("unavailable", "The demo was interrupted, and its processes are stopped.")


def _ignore_signals() -> None:
    """A second Ctrl-C must not cut the clean-up short."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def text_lines(text: str) -> list[str]:
    lines = text.rstrip().splitlines()
    if len(lines) <= _MOST_LINES:
        return lines
    shown = "\n".join(lines[:_MOST_LINES]).rpartition("\n\n")[0].splitlines() or lines[:_MOST_LINES]
    return [*shown, f"… and {len(lines) - len(shown)} more lines"]


def envelope_lines(envelope: dict[str, Any]) -> list[str]:
    key = "data" if envelope["ok"] else "error"
    *lines, last = _json_lines(envelope[key], f'{{"ok": {json.dumps(envelope["ok"])}, "{key}": ')
    return [*lines, last + "}"]


def _json_lines(value: Any, label: str, width: int = _WIDTH) -> list[str]:
    """What fits stays on one line. The parts of anything longer fill the lines between its brackets."""
    if isinstance(value, str) and len(value) > _LONGEST_STRING:
        value = value[: max(width - len(label) - 4, 0)] + "…"
    whole = label + json.dumps(value, ensure_ascii=False)
    if len(whole) < width or not isinstance(value, dict | list):
        return [whole]
    if isinstance(value, dict):
        brackets, parts = "{}", [(f"{json.dumps(key)}: ", part) for key, part in value.items()]
    else:
        brackets, parts = "[]", [("", part) for part in value]
    lines: list[str] = []
    has_room = False
    for key, part in parts:
        piece = _json_lines(part, key, width - 2)
        if has_room and len(piece) == 1 and len(lines[-1] + piece[0]) + 3 < width:
            lines[-1] += f" {piece[0]},"
        else:
            lines += [f"  {line}" for line in piece]
            lines[-1] += ","
        has_room = len(piece) == 1
    lines[-1] = lines[-1].removesuffix(",") + brackets[1]
    return [label + brackets[0], *lines]
