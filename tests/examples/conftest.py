"""Runs an example by its README, in a copy that it may write to."""

import shutil
from pathlib import Path

import pytest

from flows.reader import follow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def examples(workspace):
    return shutil.copytree(EXAMPLES, workspace.folder / "examples")


@pytest.fixture(scope="module")
def follow_readme(workspace, examples):
    return lambda name: follow((examples / name / "README.md").read_text("utf-8"), workspace, examples / name)
