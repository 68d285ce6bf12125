"""The server and the gateway as processes: killed, stopped and left idle."""

import os
import signal
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from harness import eventually, is_alive, post
from scenes import call, chain, publish, release

pytestmark = pytest.mark.slow


def test_service_goes_on_through_each_crash_and_a_stop_leaves_no_process(fresh):
    fresh.login()
    agent = fresh.agent()
    code = """
        import signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        def process(value):
            return value
    """
    publish(agent, "stubborn", code)
    url = chain(agent, "lasting", "stubborn", "--deploy")["url"]
    pids = agent("deployment get lasting")["vertices"][0]["pids"]
    os.kill(fresh.record["pid"], signal.SIGKILL)
    assert post(url, "a") == (200, "a")
    eventually(lambda: not fresh.record)
    assert agent("deployment get lasting")["vertices"][0]["pids"] == pids

    _, *under_gateway = fresh.processes()
    os.kill(agent("server status")["gateway_pid"], signal.SIGKILL)
    eventually(lambda: not any(is_alive(process.pid) for process in under_gateway))
    assert call(agent, "lasting", "b") == "b"
    assert post(url, "b") == (200, "b")

    processes = fresh.processes()
    agent("server stop")
    assert not [process for process in processes if is_alive(process.pid)]
    agent("server start")
    assert eventually(lambda: post(url, "c") == (200, "c"))
    assert [row["status"] for row in agent("deployment list --backend lasting")["items"]] == ["running"]


def test_with_no_sandbox_everything_says_so_and_an_idle_server_exits(fresh):
    fresh.environment |= {"PPL_SANDBOX": "none", "PPL_IDLE_SECONDS": "1"}
    fresh.login()
    person = fresh.person
    for command in ("runtime create production --protected --yes", "secret create key --yes"):
        assert "--allow-unconfined" in person.fails(command, stdin="value")["error"]
        person(f"{command} --allow-unconfined", stdin="value")
    assert person("server status")["sandbox"] == "none"
    publish(person, "shout")
    assert "unconfined" in chain(person, "bare", "shout", "--deploy")["warnings"][0]
    processes = fresh.processes()
    person("backend undeploy bare")
    eventually(lambda: not any(is_alive(process.pid) for process in processes))


def test_a_deployment_follows_its_runtime_into_protection_and_out_again(fresh):
    fresh.login()
    person = fresh.person
    person("runtime create staging --yes")
    release(fresh, "shout")
    url = chain(person, "moving", "shout", "--deploy", "--runtime", "staging")["url"]

    def workers():
        assert post(url, "a") == (200, "A")
        return person("deployment get moving")["vertices"][0]["pids"]

    for flag, is_in_production in [("--protected --keep-urls", True), ("--no-protected", False)]:
        (before,) = workers()
        person(f"runtime update staging {flag} --yes")
        eventually(lambda old=before: workers() != [old] and not is_alive(old))
        production = psutil.Process(person("server status")["gateway_pid"])
        assert (production in psutil.Process(*workers()).parents()) == is_in_production


def test_a_crash_loop_a_taken_port_and_a_failed_return_each_have_their_cause(fresh):
    fresh.login()
    agent = fresh.agent()
    # The set-up works once, since each later one finds what the first has left in the cache.
    code = """
        import os
        open(os.environ["XDG_CACHE_HOME"] + "/once", "x")
        def process(value):
            os._exit(3)
    """
    publish(agent, "once", code)
    url = chain(agent, "brittle", "once", "--deploy")["url"]

    def failing_with(cause):
        def check():
            found = agent.post("deployment get", {"deployment": "brittle@local"})[1]
            return cause in found["cause"] and found

        found = eventually(check)
        assert (found["status"], found["health"]) == ("running", "failing")
        return found

    assert post(url, "x")[0] == 500
    found = failing_with("FileExistsError")
    assert found["cause"].startswith("Vertex step has no worker.") and "--vertex step" in found["suggestion"]

    fresh.person("server stop")
    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        found = failing_with("The gateway cannot listen")
        assert found["vertices"][0]["status"] == "stopped" and "holds the port" in found["suggestion"]

    (vertex,) = failing_with("It cannot come back")["vertices"]
    assert vertex["status"] == "failed" and "FileExistsError" in vertex["last_error"]["error"]
