"""Runs `ppl demo` with a temporary folder of its own, so that whatever it leaves can be found."""

import contextlib
import os
import subprocess

import psutil

STORY = [
    "$ ppl login",
    "$ ppl mode general",
    '"status": "prerelease"',
    '"code": "type_mismatch"',
    '"status": "running"',
    '"output_type": "Image"',
    '"code": "sealed"',
    "$ ppl login",
    "Released palette",
    "$ ppl proposal create",
    "$ ppl proposal approve",
    "is approved",
]


@contextlib.contextmanager
def demo(ppl, root, *flags, **variables):
    """The running process. Afterwards nothing that it started may be alive."""
    (root / "tmp").mkdir()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PPL_")}
    # Or a fresh install would be compiled anew by each command.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    with subprocess.Popen(
        [ppl, "demo", *flags],
        cwd=root,
        env=inherited | {"TMPDIR": str(root / "tmp"), "PPL_HOME": str(root / "own-home")} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert _processes_under(root) == []
    assert not (root / "own-home").exists()
    assert "--keep" in flags or not list((root / "tmp").iterdir())


def assert_whole_story(text):
    for step in STORY:
        assert step in text, f"{step} is not in what follows the step before it:\n{text}"
        text = text.partition(step)[2]


def _processes_under(root):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TMPDIR", "").startswith(f"{root}/"):
                found.append(process.cmdline())
    return found
