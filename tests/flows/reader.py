"""Follows a Markdown page as its reader would, in one real shell.

Every `sh` block runs. A `text` block after one is how its output must end, where `…` stands for anything and
spacing is free. Every command must succeed, but for the last of a block whose answer is shown as an error.
"""

import os
import pty
import re
import secrets
import select
import subprocess
from dataclasses import dataclass

import pytest

from harness import PASSWORD, PATIENCE
from ppl import sandbox

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_END, _FAILED = "<end of block>", "<failed>"
_PROMPT = re.compile(
    rb"(?P<password>assword[^\n]*: |The same again: )\Z|(?P<secret>Secret value: )\Z|\[y/N\] \Z"
)


@dataclass
class Block:
    commands: str
    shown: str = ""

    def check(self, output):
        story = f"{self.commands}\ngave:\n{output}"
        if self.shown.startswith(("✗", '{"ok":false')):
            assert output.endswith(_FAILED), f"The last command should fail.\n{story}"
            output = output.removesuffix(_FAILED)
        assert _FAILED not in output, f"A command failed.\n{story}"
        if self.shown:
            parts = (
                r"\s+".join(map(re.escape, part.split(" ")))
                for part in " ".join(self.shown.split()).split("…")
            )
            ending = re.compile(rf"^\s*{'.*'.join(parts)}\s*\Z", re.MULTILINE | re.DOTALL)
            assert ending.search(output), f"The page shows another answer:\n{self.shown}\n{story}"


def blocks_of(text):
    fences = _FENCE.findall(text)
    assert 2 * len(fences) == text.count("```"), "A fence is indented or left open, so it would not run."
    blocks = []
    for language, content in fences:
        if language == "sh":
            blocks.append(Block(content))
        else:
            assert language == "text" and blocks and not blocks[-1].shown, f"Nothing checks:\n{content}"
            blocks[-1].shown = content
    assert any(block.shown for block in blocks), "The page shows no answer."
    return blocks


def follow(text, workspace, folder):
    """Gives the output of each block."""
    if "--allow-unconfined" in text and sandbox.level() == "none":
        pytest.skip("this page's commands differ on a machine with no sandbox")
    blocks = blocks_of(text)
    script = f"set -uo pipefail\ntrap 'printf \"{_FAILED}\"' ERR\n"
    script += "".join(f"{block.commands}printf '{_END}'\n" for block in blocks)
    *outputs, rest = _run(script, workspace, folder).split(_END)
    for block, output in zip(blocks, outputs, strict=False):
        block.check(output)
    assert len(outputs) == len(blocks), f"The shell ended early:\n{rest}"
    return outputs


def _run(script, workspace, folder):
    """Standard input is a terminal, where the reader answers prompts. Output is a pipe, so it is plain."""
    keyboard, terminal = pty.openpty()
    screen = output = b""
    with subprocess.Popen(
        ["bash", "-c", script],
        cwd=folder,
        env=workspace.person.environment({"TERM": "dumb"}),
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        try:
            while True:
                ready = select.select([keyboard, shell.stdout], [], [], PATIENCE)[0]
                assert ready, f"It waits, after {screen.decode()!r} and:\n{output.decode()}"
                # Passwords are asked for on the terminal, and confirmations on standard error.
                if keyboard in ready:
                    screen += _answered(screen, os.read(keyboard, 4096), keyboard)
                elif chunk := shell.stdout.read1():
                    output += _answered(output, chunk, keyboard)
                else:
                    return output.decode()
        finally:
            shell.kill()
            os.close(keyboard)
            os.close(terminal)


def _answered(earlier, chunk, keyboard):
    """`chunk`, with the reader's Enter after it if it ends a prompt."""
    if not (prompt := _PROMPT.search(earlier + chunk)):
        return chunk
    typed = {"password": PASSWORD, "secret": secrets.token_hex()}.get(prompt.lastgroup, "y")
    os.write(keyboard, f"{typed}\n".encode())
    return chunk + b"\n"
