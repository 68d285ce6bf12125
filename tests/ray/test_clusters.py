"""Clusters that are guarded, ill equipped, out of reach, or one under two addresses."""

import os
import select
import socket
import socketserver
import sys
import threading

import pytest

import ray_cluster
from harness import post
from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime.drivers.ray.address import host_and_port
from ppl.runtime.drivers.ray.survey import survey

pytestmark = pytest.mark.ray

HEAD, GUARDED = "127.0.0.4", "127.0.0.5"


@pytest.fixture
def echo(on_ray, apply):
    on_ray.write_component("echo", "value")
    apply(on_ray, "echo", echo={})
    return on_ray.person


@pytest.fixture
def guarded(tmp_path):
    """A cluster that asks for a token, whose head runs no workers. The folder is on its node's PYTHONPATH."""
    flags = ["--head", "--port", 6400, "--include-dashboard", "false", "--num-cpus", 0]
    temporary = os.path.join(os.environ["RAY_TEST_FOLDER"], "g")
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "right", "PPL_SANDBOX": "none"}
    ray_cluster.start_node(HEAD, *flags, "--temp-dir", temporary, **variables)
    flags = ["--address", f"{HEAD}:6400", "--num-cpus", 1]
    ray_cluster.start_node(GUARDED, *flags, PYTHONPATH=tmp_path, **variables)
    yield tmp_path
    ray_cluster.kill_node(GUARDED)
    ray_cluster.kill_node(HEAD)


class Forwarder(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(host_and_port(ray_cluster.address())) as head:
            other = {head: self.request, self.request: head}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def test_a_second_cluster_with_a_token_and_a_node_that_falls_short(on_ray, echo, guarded):
    address = f"{HEAD}:6400"
    echo(f"runtime create guarded --ray {address} --yes")
    assert "Authentication failed" in echo.fails("node list --runtime guarded")["detail"]
    (on_ray.home / "ray-tokens").mkdir()
    (on_ray.home / "ray-tokens" / address).write_text("right\r\n")

    (guarded / "ppl.py").write_text("raise ModuleNotFoundError('No module named ppl')")
    error = echo.fails("backend deploy echo --runtime guarded")
    assert error["code"] == "deploy_failed" and f"{GUARDED} does not have ppl installed" in error["detail"]
    (guarded / "ppl.py").unlink()

    there, here = (echo(f"backend deploy echo --runtime {name}") for name in ("guarded", "ray"))
    assert [f"unconfined on node {GUARDED}" in warning for warning in there["warnings"]] == [True]
    assert here["warnings"] == []
    assert post(there["url"], "a") == post(here["url"], "a") == (200, "a")
    echo("backend undeploy echo --runtime guarded --yes")
    assert post(here["url"], "b") == (200, "b")
    echo("runtime delete guarded --yes")


def test_one_cluster_under_two_addresses_is_not_shared(echo):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as forwarder:
        threading.Thread(target=forwarder.serve_forever, daemon=True).start()
        echo(f"runtime create alias --ray 127.0.0.1:{forwarder.server_address[1]} --protected --yes")
        try:
            error = echo.fails("backend deploy echo --runtime ray")
            echo("runtime update alias --no-protected --yes")
            if not echo("deployment list --runtime ray --status running")["items"]:
                echo("backend deploy echo --runtime ray")
            assert echo.fails("runtime update alias --protected --yes")["code"] == "conflict"
        finally:
            echo("runtime delete alias --yes")
            forwarder.shutdown()
    assert error["code"] == "conflict" and "alias" in error["detail"]


def test_clusters_out_of_reach(echo):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        echo(f"runtime create silent --ray 127.0.0.1:{silent.getsockname()[1]} --yes")
        assert not select.select([silent], [], [], 0)[0], "creating a runtime connects to nothing"
        assert "No Ray head answered" in echo.fails("node list --runtime silent")["detail"]
    error = echo.fails("node list --runtime silent")
    assert error["code"] == "unavailable" and "cannot be reached" in error["error"]
    error = echo.fails("backend deploy echo --runtime silent")
    assert error["code"] == "deploy_failed" and "cannot be reached" in error["error"]
    assert {"127.0.0.2", "127.0.0.3"} < {node["name"] for node in echo("node list")["items"]}
    echo("runtime delete silent --yes")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):

    address = ray_cluster.address()
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(PplError, match="Ray is not installed") as caught:
        survey(Home(tmp_path), address)
    assert "ppl-platform[ray]" in caught.value.suggestion
