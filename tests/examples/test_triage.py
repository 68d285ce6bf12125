"""The plain uv project."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_it_is_served_as_its_readme_says(workspace, follow_readme):
    follow_readme("triage")
    versions = [workspace.person(f"component get {name} --version 1") for name in ("classify", "responder")]
    assert versions[0]["digest"] == versions[1]["digest"]
    assert len(list(workspace.home.glob("node/environments/*"))) == 1


def test_its_own_tests_pass_and_nothing_in_it_names_ppl(examples):
    project = examples / "triage"
    assert not [path for path in project.rglob("*.py") if "ppl" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-o", "pythonpath=src"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert "5 passed" in done.stdout, done.stdout
