"""A project's packages and programs, from the command line to a worker."""

import pytest

from harness import post
from package_hosts import add_conda_program, fill, package
from wheels import write_wheel

pytestmark = pytest.mark.in_process

APP = """
import os, core, ranged

def versions(text: str) -> list[str]:
    return [core.VERSION, ranged.VERSION, os.popen("tool").read().strip()]

def other(text: str) -> str:
    return ranged.VERSION
"""
SETTINGS = """
[tool.uv.sources]
core = {path = "core"}
[tool.ppl.versions]
system_packages = ["tool"]
"""


def test_a_project_keeps_its_lock_until_it_is_upgraded(new_workspace, tmp_path_factory):
    links, channel = tmp_path_factory.mktemp("links"), tmp_path_factory.mktemp("channel")
    write_wheel(links, "ranged", "1.0")
    add_conda_program(channel, "tool", "1.0", "echo tool")
    with new_workspace(UV_OFFLINE="1", UV_FIND_LINKS=str(links), PPL_CONDA_CHANNEL=str(channel)) as workspace:
        workspace.login()
        agent = workspace.agent()
        fill(workspace.folder, package("app", "", dependencies=["core", "ranged>=1"], rest=SETTINGS))
        fill(workspace.folder, {"serve.py": APP} | package("core", "VERSION = 'old'", at="core"))
        url = agent("deploy serve.py:versions")["url"]
        assert post(url, "") == (200, ["old", "1.0", "tool"])
        assert "conda:tool==1.0" in agent("component get versions --version newest")["dependencies"]

        write_wheel(links, "ranged", "2.0")
        workspace.write("core/src/core/__init__.py", "VERSION = 'new'")
        agent("deploy serve.py:versions")
        assert post(url, "") == (200, ["new", "1.0", "tool"])
        assert post(agent("deploy serve.py:other")["url"], "") == (200, "1.0")

        agent("deploy serve.py:versions --upgrade")
        assert post(url, "") == (200, ["new", "2.0", "tool"])
