"""Makes a virtual environment from a lock."""

import sys
from pathlib import Path

from ppl import sandbox
from ppl.build.packages import BASE_PYTHON, Uv
from ppl.build.process import run_logged


def site_packages(environment: Path) -> Path:
    return environment / "lib" / f"python{sys.version_info.major}.{sys.version_info.minor}" / "site-packages"


def create_environment(folder: Path, lock: str, uv: Uv) -> None:
    """The environment holds no path to itself, so `folder` can be renamed afterwards."""
    _create_empty(folder)
    if not lock.strip():
        return
    scratch, progress = uv.scratch, uv.progress
    progress("step", "Installing dependencies")
    (scratch / "lock.txt").write_text(lock, encoding="utf-8")
    uv.pip(
        ["install", "--no-deps", "--require-hashes", "--python", folder, "-r", scratch / "lock.txt"],
        failure="The dependencies could not be installed.",
        write=[folder],
    )
    progress("step", "Compiling bytecode")
    # The base interpreter with -I -S loads nothing from the packages, unlike uv's own compiler, which would
    # run their .pth files. Files that do not compile are ones that packages ship but never import.
    compile_all = [str(BASE_PYTHON), "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0"]
    command = sandbox.confined([*compile_all, site_packages(folder)], write=[folder, scratch])
    run_logged(command, scratch, sandbox.environment(scratch=scratch, cache=scratch), progress)


def _create_empty(folder: Path) -> None:
    site_packages(folder).mkdir(parents=True)
    (folder / "lib64").symlink_to("lib")
    (folder / "bin").mkdir()
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(BASE_PYTHON)
    settings = {
        "home": BASE_PYTHON.parent,
        "version": "{}.{}.{}".format(*sys.version_info),
        "include-system-site-packages": "false",
        "relocatable": "true",
    }
    text = "".join(f"{key} = {value}\n" for key, value in settings.items())
    (folder / "pyvenv.cfg").write_text(text, encoding="utf-8")
