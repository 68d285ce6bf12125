import fcntl
import json
import pty
import re
import signal
import socket
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PASSWORD, Workspace, eventually, is_alive

pytestmark = pytest.mark.slow


def test_a_person_logs_in_hands_over_and_comes_back(fresh):
    person, stored = fresh.person, fresh.home / "login.json"
    assert person.fails("login")["code"] == "login_required"
    assert not fresh.home.exists()
    with person.terminal("login") as screen:
        screen.answer("New password: ", PASSWORD)
        screen.answer("again: ", PASSWORD)
        assert screen.finish() == 0
    assert "Recovery code" in screen.text and PASSWORD not in screen.text
    assert stored.stat().st_mode & 0o777 == 0o600
    assert set(json.loads(stored.read_text())) == {"server", "token", "profile"}
    assert person.text("mode") == "human\n"

    switched = json.loads(person.text("mode backend"))
    assert switched["ok"] and switched["data"]["orientation"] and "token" not in switched["data"]
    assert person.text("mode") == '{"profile":"backend"}\n'
    assert (
        person.fails("mode human")["code"] == person.fails("whoami --agent=human")["code"] == "login_required"
    )
    assert person.fails("--agent=general login --password-stdin", stdin=PASSWORD)["code"] == "sealed"

    before = stored.read_bytes()
    person.text("login --once --password-stdin -- secret create key --yes", stdin=f"{PASSWORD}\r\nvalue\n")
    assert stored.read_bytes() == before
    assert person("secret list")["count"] == 1

    agents = person.token
    with person.terminal("login") as screen:
        screen.answer("Password for admin: ", PASSWORD)
        assert screen.finish() == 0
    assert person("whoami", env={"PPL_TOKEN": agents})["profile"] == "backend"
    assert "Logged in as admin" in screen.text

    # The first --agent call ends the commit window, so the password is asked for, then the confirmation.
    assert person("--agent=general whoami")["profile"] == "general"
    assert person.fails("team create search --yes")["code"] == "login_required"
    replaced = person.token
    with person.terminal("team create search") as screen:
        screen.answer("Password for admin: ", "mistyped")
        screen.answer("Password for admin: ", PASSWORD)
        screen.answer("[y/N]", "y")
        assert screen.finish() == 0
    assert person.fails("whoami", env={"PPL_TOKEN": replaced})["code"] == "not_logged_in"
    assert person("team get search")["name"] == "search"

    person("logout")
    assert not stored.exists()
    pid = fresh.record["pid"]
    person("server stop")
    assert not is_alive(pid)


def test_thirty_parallel_calls_and_switches_from_a_stopped_server(fresh):
    fresh.login()
    fresh.person("server stop")
    commands = ["mode general", "component list", "mode ci-cd", "server start", "backend list"] * 6
    with ThreadPoolExecutor(len(commands)) as pool:
        answers = list(pool.map(fresh.person, commands))
    assert {answer["pid"] for answer in answers if "pid" in answer} == {fresh.record["pid"]}
    assert json.loads((fresh.home / "login.json").read_text())["profile"] == fresh.person("whoami")["profile"]


def test_a_commit_needs_a_yes(workspace):
    error = workspace.person.fails("runtime create staging")
    assert error["code"] == "confirmation_required" and error["suggestion"].endswith("create staging --yes")
    with workspace.person.terminal("runtime create staging") as screen:
        screen.answer("[y/N]", "")
        assert screen.finish() == 1
    with workspace.person.terminal("runtime create staging") as screen:
        screen.expect("[y/N]")
        screen.process.send_signal(signal.SIGINT)
        assert screen.finish() == 1 and "\n✗ Not confirmed" in re.sub(r"\x1b\[[0-9;]*m", "", screen.text)
    assert workspace.person.fails("runtime get staging")["code"] == "not_found"


def test_a_login_revokes_the_one_that_it_replaces(workspace):
    replaced = workspace.person.token
    workspace.login()
    assert workspace.person.fails("whoami", env={"PPL_TOKEN": replaced})["code"] == "not_logged_in"


def test_a_damaged_login_is_named(fresh):
    stored = fresh.write("login.json", '{"token":')
    error = fresh.person.fails("whoami", env={"PPL_HOME": fresh.folder})
    assert error["code"] == "not_logged_in" and str(stored) in error["error"]


def test_a_given_token_never_falls_back(workspace):
    for token in ("", "ppl_general_wrong", "line\nbreak"):
        assert workspace.person.fails("whoami", env={"PPL_TOKEN": token})["code"] == "not_logged_in"
    assert workspace.person.fails("server stop", env={"PPL_TOKEN": "wrong"})["code"] == "not_logged_in"
    token = workspace.person.text("token create --profile ci-cd --yes").removesuffix("\n")
    assert json.loads(workspace.person.text("whoami", env={"PPL_TOKEN": token}))["profile"] == "ci-cd"


def test_another_home_logs_in_by_address(workspace, tmp_path):
    with Workspace(tmp_path) as other:
        other.login("--server", workspace.url)
        assert other.person("whoami")["user"] == "admin"
        assert other.person("docs get concepts/mcp")["title"] == "MCP and the skill"
        assert other.elsewhere.fails("team create remote --yes")["code"] == "login_required"
        assert other.person("team create remote --yes")["name"] == "remote"
        assert other.record is None


def test_a_terminal_that_is_used_again_is_another_terminal(workspace):
    keyboard, device = pty.openpty()

    def shell(script):
        """A new session, which the same device controls."""
        done = subprocess.run(
            ["sh", "-c", script],
            env=workspace.person.environment(),
            stdin=device,
            capture_output=True,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        return done.stdout + done.stderr

    with open(keyboard), open(device):
        first = shell(
            f"echo {PASSWORD} | ppl login --password-stdin; ppl --json team create first --yes | cat"
        )
        assert '"name":"first"' in first
        assert '"code":"login_required"' in shell("ppl --json team create second --yes")


def test_a_servers_settings_change_only_from_the_terminal_of_the_login(fresh):
    fresh.login()
    fresh.person("secret create key --allow-unconfined --yes", stdin="sesame")
    fresh.person("server stop")
    assert fresh.elsewhere("server start", env={"TZ": "Asia/Tokyo"})["ignored_variables"] == ["TZ"]
    fresh.person("server stop")
    assert "ignored_variables" not in fresh.person("server start", env={"TZ": "Asia/Tokyo"})


def test_a_dead_server_and_a_wrong_address(fresh):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        env = {"PPL_SERVER": f"http://127.0.0.1:{taken.getsockname()[1]}", "PPL_TOKEN": "x"}
        assert fresh.person.fails("component list", env=env)["code"] == "unavailable"
    error = fresh.person.fails("login --server localhost:1")
    assert error["code"] == "usage" and error["suggestion"].endswith("login --server http://localhost:1")


def test_a_home_that_cannot_be_made(fresh):
    home = fresh.write("file", "") / "home"
    error = fresh.person.fails("server start", env={"PPL_HOME": home})
    assert error["code"] != "internal" and str(home) in error["error"]


def test_agent_run(workspace):
    person = workspace.person
    profile, token = person.text(
        "agent run --yes --profile component -- sh -c 'ppl mode; echo $PPL_TOKEN'"
    ).split()
    assert profile == '{"profile":"component"}'
    assert person.fails("whoami", env={"PPL_TOKEN": token})["code"] == "not_logged_in"

    workspace.login()
    script = "trap 'touch ended; exit 7' TERM; touch began; while :; do sleep 0.05; done"
    with person.start("agent", "run", "--yes", "--profile", "general", "--", "sh", "-c", script) as running:
        eventually((workspace.folder / "began").exists)
        running.send_signal(signal.SIGTERM)
        assert running.wait() == 1 and b"status 7" in running.stderr.read()
    assert (workspace.folder / "ended").exists()
    workspace.login()


def test_an_agent_run_under_login_once_cannot_commit_with_the_stored_login(workspace):
    script = "unset PPL_TOKEN; ppl --json team create taken --yes 2>&1; true"
    command = ["login", "--once", "--password-stdin", "--", "agent", "run", "--yes", "--profile", "general"]
    assert "login_required" in workspace.person.text(*command, "--", "sh", "-c", script, stdin=PASSWORD)
    workspace.login()
