"""A project's packages and programs, from the command line to a worker."""

import pytest

from harness import post
from package_hosts import Host, add_conda_program, fill, package
from scenes import call
from wheels import write_wheel

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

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


def test_a_proposal_shows_each_new_source_and_runs_what_it_locked(new_workspace, tmp_path):
    channel = tmp_path / "channel"
    add_conda_program(channel, "tool", "1.0", "echo tool")
    with (
        Host(tmp_path / "own") as own,
        Host(tmp_path / "other") as other,
        new_workspace(UV_DEFAULT_INDEX=own.index, PPL_CONDA_CHANNEL=str(channel)) as workspace,
    ):
        workspace.login()
        person, agent = workspace.person, workspace.agent()
        person("runtime create production --protected --yes")

        def propose(requirements, settings=""):
            fill(workspace.folder, {"requirements.txt": requirements, "pyproject.toml": settings})
            filed = agent("proposal create --reason Ready -- deploy serve.py:versions --runtime production")
            gains = agent(f"proposal get {filed['id']}")["gains"]
            return filed["id"], [gain["text"] for gain in gains if gain["kind"] == "source"]

        own.add("core")
        own.add("ranged")
        workspace.write("serve.py", APP)
        first, gains = propose("core\nranged==1.0")
        assert gains == ["versions v1 now installs core, ranged from the server's package index."]
        person(f"proposal approve {first} --yes")

        # The same name and version, with other code.
        other.add("ranged", files={"ranged.py": "VERSION = 'twin'"})
        other.commit("core", "VERSION = 'filed'")
        repository = f"git+{other.url}/core/.git"
        second, gains = propose(
            f"--extra-index-url {other.index}\ncore @ {repository}\nranged==1.0",
            "[tool.ppl.versions]\nsystem_packages = ['tool']",
        )
        assert gains == [
            "versions v2 now installs tool from conda-forge.",
            f"versions v2 now installs core from {repository}, instead of the server's package index.",
            f"versions v2 now installs ranged from {other.index}, instead of the server's package index.",
        ]
        other.commit("core", "VERSION = 'later'")
        agent("component publish serve.py:versions --upgrade")
        person(f"proposal approve {second} --yes")
        assert call(person, "versions", "") == ["filed", "twin", "tool"]
