"""Fifty agents of five teams, at once against one server."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from databases import BOTH
from ppl.client import Client, PplError

pytestmark = pytest.mark.slow

TEAMS, AGENTS, EDITS = 5, 50, 2


@pytest.mark.in_process
@pytest.mark.parametrize("kind", BOTH)
def test_no_edit_is_lost_and_no_prerelease_shows_to_another_team(home_on, kind):
    workspace = home_on(kind)
    workspace.login()
    admin = Client(workspace.url, workspace.person.token)
    teams = [admin.call("team create", name=f"team{number}", yes=True)["id"] for number in range(TEAMS)]
    for team in teams:
        admin.call("user create", name=f"for-{team}", service=True, team=team, yes=True)
        admin.call("backend create", name="shared", team=team)
    # Equal source would give the same version.
    source = workspace.write_component("shout", "value.upper()")
    folders = [Path(shutil.copytree(source, f"{source}{number}")) for number in range(AGENTS)]
    for folder in folders:
        (folder / "README.md").write_text(folder.name)
    together = threading.Barrier(AGENTS)

    def work(number):
        team = teams[number % TEAMS]
        token = admin.call("token create", profile="general", user=f"for-{team}", yes=True)["token"]
        agent = Client(workspace.url, token)
        together.wait(120)
        version = agent.call("component publish", package=agent.upload("component publish", folders[number]))
        for edit in range(EDITS):
            agent.call(
                "backend add-vertex", backend="shared", component=version["id"], name=f"v{number}_{edit}"
            )
        assert [row["team_id"] for row in agent.call("component list", query="shuot shout")["items"]] == [
            team
        ]
        return agent, version

    with ThreadPoolExecutor(AGENTS) as threads:
        done = list(threads.map(work, range(AGENTS)))

    for first, (agent, _) in enumerate(done[:TEAMS]):
        own = range(first, AGENTS, TEAMS)
        versions = agent.call("component versions", component="shout")
        assert [row["number"] for row in versions] == list(range(1, len(own) + 1))
        assert {row["id"] for row in versions} == {done[number][1]["id"] for number in own}
        backend = agent.call("backend get", backend="shared")
        assert backend["revision"] == len(own) * EDITS
        names = {f"v{number}_{edit}" for number in own for edit in range(EDITS)}
        assert {vertex["name"] for vertex in backend["vertices"]} == names
        with pytest.raises(PplError) as caught:
            agent.call("component get", component=done[first + 1][1]["id"])
        assert caught.value.code == "not_found"
