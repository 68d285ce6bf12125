"""Leases through the real `ppl`: PPL_LEASE, `lease run`, and a server that was down."""

import asyncio
import contextlib
import json
import signal
import time

import pytest
from sqlalchemy import update

from harness import PPL, eventually, is_alive, post
from ppl.home import Home
from ppl.store.database import Database
from ppl.store.leases import Lease

pytestmark = pytest.mark.slow


def names(actor, *flags, **options):
    return [row["name"] for row in actor("backend", "list", *flags, **options)["items"]]


def test_the_variable_reaches_the_server_by_the_shortcut_and_by_the_full_cli(workspace):
    agent = workspace.agent()
    env = {"PPL_LEASE": agent("lease create --name shell")["name"]}
    agent("backend create quick", env=env)
    agent("backend create full --verbosity all", env=env)
    agent("backend create outside --lease ''", env=env)
    assert names(agent, env=env) == ["outside", "full", "quick"]
    assert names(agent) == names(agent, "--lease", "", "--verbosity", "all", env=env) == ["outside"]
    assert len(agent("lease rollback", env=env)["records"]) == 2
    assert agent.fails("backend list", env=env)["fields"] == {"lease": "rolled_back"}
    for command in ("whoami", "server status", "proposal list", "lease create"):
        agent(command, env=env)


def test_mcp_takes_the_variable_and_the_argument(workspace):
    mcp = pytest.importorskip("mcp")
    agent = workspace.agent()
    ambient, named = (agent("lease create")["id"] for _ in range(2))
    server = mcp.StdioServerParameters(
        command=PPL, args=["mcp"], env=agent.environment({"PPL_LEASE": ambient})
    )

    async def use():
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            await session.call_tool("backend_create", {"name": "named", "lease": named})
            await session.call_tool("ppl", {"command": ["backend", "create", "ambient"]})

    asyncio.run(use())
    held = [[each["name"] for each in agent("lease", "get", lease)["records"]] for lease in (ambient, named)]
    assert held == [["ambient"], ["named"]]


@pytest.mark.parametrize(
    ("flags", "ending", "status", "is_kept"),
    [
        ([], "true", 0, False),
        ([], "exit 3", 1, False),
        ([], "kill -9 $$", 1, False),
        ([], "ppl lease commit", 0, True),
        (["--keep"], "true", 0, True),
        (["--keep"], "false", 1, False),
    ],
)
def test_run_ends_the_lease_however_the_program_ends(workspace, flags, ending, status, is_kept):
    agent, name = workspace.agent(), f"made{time.monotonic_ns()}"
    done = agent.run(
        "lease", "run", "--name", name, *flags, "--", "sh", "-c", f"ppl backend create {name}; {ending}"
    )
    assert done.returncode == status and json.loads(done.stdout.splitlines()[0])["data"]["name"] == name
    assert (name in names(agent)) == is_kept
    assert agent("lease", "get", name)["status"] == ("committed" if is_kept else "rolled_back")


def test_run_rolls_back_when_it_is_told_to_stop(workspace):
    agent = workspace.agent()
    with agent.start("lease run --name stopped -- sh -c 'ppl backend create stopped; exec sleep 600'") as run:
        run.stdout.readline()
        run.send_signal(signal.SIGTERM)
        assert run.wait() == 1
    assert agent("lease get stopped")["status"] == "rolled_back"


def test_run_hands_on_the_profile_that_it_was_narrowed_to(workspace):
    done = workspace.person.run("--agent=component lease run -- ppl backend create wider")
    assert done.returncode == 1 and "not_in_profile" in done.stderr


def test_a_lease_that_expires_while_the_server_is_down_is_rolled_back_as_it_starts(fresh):
    fresh.login()
    agent = fresh.agent()
    fresh.write("app.py", "def echo(text: str) -> str: return text\n")
    agent("lease create --name late")
    url = agent("deploy app.py:echo --lease late")["url"]
    server = fresh.processes()[0]
    server.kill()
    eventually(lambda: not is_alive(server.pid))
    assert post(url, "hi") == (200, "hi")
    database = Database(Home(fresh.home).database, fresh.environment.get("PPL_DATABASE_URL", ""))
    with contextlib.closing(database), database.writing() as db:
        db.execute(update(Lease).values(expires_at=time.time()))
    assert {row["name"] for row in agent("trash list")["items"]} == {"echo"}
    assert agent("lease get late")["status"] == "expired" and post(url, "hi")[0] == 404
