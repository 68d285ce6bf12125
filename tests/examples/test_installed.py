"""`ppl demo` from real installs outside the checkout: a wheel built from the sdist, and a git URL."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from examples.demo_runs import assert_whole_story, demo

pytestmark = pytest.mark.packaging

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("src", "examples"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Everything")):
        run("git", *command, cwd=folder)
    return folder


def install(requirement, repository, folder):
    """The installed `ppl`, once its package is known to hold every source file and the demo's example."""
    run(UV, "venv", "--python", sys.executable, folder)
    run(UV, "pip", "install", "--python", folder, requirement)
    (site,) = folder.glob("lib/*/site-packages")
    tracked = run(
        "git", "ls-files", "src", "examples/image-pipeline", "examples/ticket-router", cwd=repository
    ).split()
    wanted = {name.removeprefix("src/").replace("examples/", "ppl/demo/", 1) for name in tracked}
    assert {name for name in wanted if not (site / name).is_file()} == set()
    return folder / "bin/ppl"


def test_from_a_wheel_whatever_the_users_settings(repository, tmp_path):
    run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", repository)
    ppl = install(next(tmp_path.glob("dist/*.whl")), repository, tmp_path / "venv")
    with demo(ppl, tmp_path, PPL_MAX_CALL_BYTES="10", PPL_DATABASE_URL="nonsense") as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert_whole_story(out)
    assert "3 same, 3 different, 0 failed" in out


def test_from_a_git_url_for_an_agent_with_no_sandbox(repository, tmp_path):
    ppl = install(f"git+{repository.as_uri()}", repository, tmp_path / "venv")
    with demo(ppl, tmp_path, "--keep", PPL_TOKEN="stale", PPL_SANDBOX="none") as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    data = json.loads(out)["data"]
    assert_whole_story("\n".join(data["transcript"]))
    assert data["commands"] == sum(line.startswith("$ ") for line in data["transcript"])
    with Image.open(Path(data["path"], "image-pipeline/poster.png")) as poster:
        assert poster.size == (528, 464)
