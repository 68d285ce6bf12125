"""Callers' keys, from the commands that manage them to the URLs that they open."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from harness import eventually, post
from ppl.home import Home
from ppl.runtime.control import Gateway
from scenes import chain, code, release

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def agent(workspace):
    release(workspace, "shout")
    chain(workspace.agent(), "demo", "shout", "--deploy")
    return workspace.agent()


def test_a_key_opens_the_backend_until_it_is_revoked(workspace, agent):
    key = agent("key create demo --name mobile")
    own, secret = agent("backend forward demo")["url"], key["url"].rpartition("/")[2]
    assert post(key["url"], "hi") == (200, "HI")
    assert post(own.rpartition("/")[0], "hi", headers={"Authorization": f"Bearer {secret}"}) == (200, "HI")
    assert agent.fails("key create demo --name mobile")["code"] == "conflict"
    assert secret not in str([agent("key list demo"), agent("key get mobile"), agent("audit list")])
    stored = [path for path in workspace.home.rglob("*") if path.is_file() and "node" not in path.parts]
    assert not [path for path in stored if secret.encode() in path.read_bytes()]

    assert agent("key revoke mobile")["status"] == "revoked"
    assert (code(post(key["url"], "hi")), post(own, "hi")) == ("not_found", (200, "HI"))
    assert agent("key get mobile")["calls"] == 2
    again = agent("key create demo --name mobile")
    assert agent("key get mobile")["id"] == again["id"] != key["id"]


def test_a_key_ends_with_its_time(agent):
    key = agent("key create demo --name brief --ttl 0s")
    assert code(post(key["url"], "hi")) == "not_found"
    assert agent("key get brief")["status"] == "expired"


def test_a_dry_run_and_a_bad_rate_make_no_key(agent):
    assert "url" not in agent("key create demo --name none --dry-run")
    assert list(agent.fails("key create demo --name none --rate 0/s")["fields"]) == ["--rate"]
    assert agent.fails("key get none")["code"] == "not_found"


def test_the_rate_outlasts_a_redeploy_and_the_counts_a_crash(workspace, agent):
    url = agent("key create demo --name slow --rate 2/d")["url"]
    assert [post(url, "hi")[0] for _ in range(3)] == [200, 200, 429]
    agent("backend restart demo")
    assert code(post(url, "hi")) == "rate_limited"
    used = agent("key get slow")
    assert (used["calls"], used["rate_limited"], used["rate"]) == (2, 2, "2/d") and used["last_used_at"]

    gateway = Gateway(Home(workspace.home))
    killed = gateway.attach()
    os.kill(killed.pid, signal.SIGKILL)
    eventually(lambda: gateway.attach() not in (None, killed) and gateway.health())
    eventually(lambda: post(url, "hi")[0] == 200)
    assert agent("key get slow")["calls"] == 3


def test_a_rotation_ends_the_keys_that_an_agent_made_before_the_runtime_was_protected(workspace, agent):
    person = workspace.person
    person("runtime create later --yes")
    chain(agent, "guarded", "shout", "--deploy", "--runtime", "later")
    planted, kept = agent("key create guarded --name planted"), person("key create guarded --name kept")
    person("runtime update later --protected --keep-urls --yes")
    rotate = "backend forward guarded --rotate"

    person(f"{rotate} --grace 1h --yes")
    assert person("key get planted")["expires_at"] and post(planted["url"], "hi") == (200, "HI")
    assert "planted" in person.fails(rotate)["detail"]
    person(f"{rotate} --yes")
    assert (code(post(planted["url"], "hi")), post(kept["url"], "hi")) == ("not_found", (200, "HI"))

    assert agent.fails("proposal create --reason r -- key create guarded --name x")["code"] == "usage"
    proposal = agent("proposal create --reason Leaked -- key revoke kept")
    person("proposal", "approve", proposal["id"], "--yes")
    assert code(post(kept["url"], "hi")) == "not_found"


def test_keys_and_their_counts_go_with_their_backend(workspace, agent):
    chain(agent, "passing", "shout", "--deploy")
    key, other = (agent(f"key create {backend} --name twin") for backend in ("passing", "demo"))
    assert agent.fails("key revoke twin")["code"] == "ambiguous"
    post(key["url"], "hi")
    assert agent("key get twin --backend passing")["calls"] == 1
    folders = set((workspace.home / "endpoints").iterdir())
    agent("backend undeploy passing")
    agent("backend delete passing")
    assert agent("key get twin")["id"] == other["id"]
    workspace.person("trash empty --yes")
    assert len(folders - set((workspace.home / "endpoints").iterdir())) == 1
    if (workspace.home / "workspace.db").exists():
        with closing(sqlite3.connect(workspace.home / "workspace.db")) as db:
            assert not db.execute("SELECT id FROM caller_keys WHERE id = ?", [key["id"]]).fetchall()
