"""Graphs on two nodes, through the real CLI."""

import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil
import pytest

import ray_cluster
from harness import eventually, is_alive, post
from package_hosts import add_conda_program, fill, package
from wheels import write_wheel

pytestmark = pytest.mark.ray

HEAD, SECOND = "127.0.0.2", "127.0.0.3"
WITH_ORPHAN = """
    import subprocess
    orphan = subprocess.check_output(["sh", "-c", "sleep 600 >/dev/null & echo $!"], start_new_session=True)
    def process(value):
        return orphan.decode()
"""


def ready_nodes(workspace):
    rows = workspace.person("node list --runtime ray")["items"]
    return {row["name"]: row["id"] for row in rows if row["status"] == "ready"}


def vertices(workspace, name):
    status, body = workspace.person.post("deployment get", {"deployment": name})
    assert status == 200, body
    return {vertex["name"]: vertex for vertex in body["vertices"]}


def test_nodes_are_the_real_ones(on_ray):
    local, *rows = on_ray.person("node list")["items"]
    assert local["id"] == "nod_local"
    ready = [row for row in rows if row["status"] == "ready"]
    assert [(row["name"], row["cpu"], row["memory"], row["gpu"]) for row in ready] == [
        (HEAD, 2, 2 << 30, 0),
        (SECOND, 2, 2 << 30, 2),
    ]
    node = on_ray.person("node", "get", ready[1]["id"])
    assert (node["address"], len(node["gpus"])) == (SECOND, 2)
    assert node["runtime_ids"] == [on_ray.person("runtime get ray")["id"]]


def test_a_graph_runs_on_both_nodes_with_its_wheel_file_and_gpu(on_ray, apply):
    content = os.urandom(17 * 2**20 + 5)
    on_ray.person("file", "upload", on_ray.write("weights.bin", content), "--type", "binary", "--readme", "x")
    first = """
        import hashlib, os, inhouse
        def process(value):
            digest = hashlib.sha256(open(config.weights_path, "rb").read()).hexdigest()
            return [inhouse.VERSION, digest, config.weights_path, os.environ["CUDA_VISIBLE_DEVICES"]]
    """
    folder = on_ray.write_component(
        "first",
        first,
        output="[String]",
        files={"src/requirements.txt": "wheels/inhouse-1.0-py3-none-any.whl\n"},
        file_schema={"weights": {"file_type": "binary", "config_key": "weights_path"}},
        resources={"gpu": 1},
    )
    write_wheel(folder / "wheels", "inhouse")
    second = """
        import os
        def process(seen):
            try:
                refused = not open(seen[2])
            except PermissionError:
                refused = True
            return [*seen, f"refused={refused}", os.environ["CUDA_VISIBLE_DEVICES"], __file__]
    """
    on_ray.write_component("second", second, "[String]", "[String]", resources={"cpu": 1.5})
    apply(on_ray, "both", first={"files": {"weights": "weights.bin"}}, second={"replicas": 2})
    stale = ray_cluster.state_folder(SECOND) / "sources" / "stale"
    stale.mkdir(parents=True)
    os.utime(stale, (0, 0))

    url = on_ray.person("backend deploy both --runtime ray")["url"]

    nodes, running = ready_nodes(on_ray), vertices(on_ray, "both@ray")
    assert running["first"]["node_ids"] == [nodes[SECOND]]
    assert sorted(running["second"]["node_ids"]) == sorted(nodes.values())
    replies = [post(url, "")[1], on_ray.person("backend call both --runtime ray --data '\"\"'")["output"]]
    for version, digest, path, gpus, refusal, no_gpus, _ in replies:
        assert (version, digest) == ("1.0", hashlib.sha256(content).hexdigest())
        assert Path(path).is_relative_to(ray_cluster.state_folder(SECOND))
        assert gpus in ("0", "1") and (refusal, no_gpus) == ("refused=True", "")
    assert {Path(reply[-1]).parents[3] for reply in replies} == set(map(ray_cluster.state_folder, nodes))
    eventually(lambda: not stale.exists())

    on_ray.person("backend undeploy both --runtime ray --yes")
    assert not any(is_alive(pid) for vertex in running.values() for pid in vertex["pids"])
    assert len(on_ray.processes()) == 2, "only the server and the gateway are left"


def test_a_batch_passes_arrays_on_and_fails_singly(on_ray, apply):
    make = """
        from ppl.worker import Invalid, run
        def process(numbers):
            return [[[n, len(numbers)]] * 20_000 if n else Invalid("Not zero.") for n in numbers]
    """
    on_ray.write_component("make", make, "Int64", "Array<Int32>", batch={"size": 3, "wait": 10})
    # An array arrives as nested lists here, since the component does not depend on NumPy.
    on_ray.write_component("read", "[len(value), *value[-1]]", "Array<Int32>", "[Int64]")
    apply(on_ray, "batched", make={}, read={})
    url = on_ray.person("backend deploy batched --runtime ray")["url"]
    with ThreadPoolExecutor(3) as callers:
        five, zero, seven = callers.map(lambda number: post(url, number), (5, 0, 7))
    assert (five, seven) == ((200, [20_000, 5, 3]), (200, [20_000, 7, 3]))
    assert zero[1]["error"]["code"] == "invalid"
    on_ray.person("backend undeploy batched --runtime ray --yes")


def test_resources_that_no_node_has_fail_the_deploy(on_ray, apply):
    on_ray.write_component("huge", "value", resources={"cpu": 1, "gpu": 3})
    apply(on_ray, "greedy", huge={})
    error = on_ray.person.fails("backend deploy greedy --runtime ray")
    assert error["code"] == "deploy_failed"
    assert error["fields"] == {"huge": "no node has the gpu: 3 that huge needs"}


def test_nothing_outlives_a_killed_client_or_gateway(on_ray, apply):
    on_ray.write_component("parent", WITH_ORPHAN)
    apply(on_ray, "family", parent={})
    local, remote = (
        on_ray.person(f"backend deploy family --runtime {name}")["url"] for name in ("local", "ray")
    )
    local_orphan = post(local, "")

    def family():
        orphan = int(eventually(lambda: (reply := post(remote, ""))[0] == 200 and reply[1], 90))
        keeper = psutil.Process(orphan).parent()
        return [orphan, *vertices(on_ray, "family@ray")["parent"]["pids"], keeper.pid, keeper.ppid()]

    def client():
        (found,) = [each for each in on_ray.processes() if "ppl.runtime.drivers.ray.client" in each.cmdline()]
        return found

    gateway = client().parent()
    assert not any("_raylet" in mapping.path for mapping in gateway.memory_maps())
    pids = family()
    client().kill()
    eventually(lambda: not any(map(is_alive, pids)))
    assert post(local, "") == local_orphan

    pids = [*family(), client().pid]
    client().suspend()
    on_ray.person("backend undeploy family --runtime local --yes")
    server = psutil.Process(on_ray.record["pid"])
    server.suspend()
    try:
        gateway.kill()
        eventually(lambda: not any(map(is_alive, pids)))
    finally:
        server.resume()
    on_ray.person("backend undeploy family --runtime ray --yes")


def test_service_returns_after_a_node_is_killed_under_load(on_ray, apply):
    on_ray.write_component("echo", "import time\ndef process(value):\n    time.sleep(0.02)\n    return value")
    apply(on_ray, "loaded", echo={"replicas": 2})
    url = on_ray.person("backend deploy loaded --runtime ray")["url"]
    nodes = ready_nodes(on_ray)
    assert sorted(vertices(on_ray, "loaded@ray")["echo"]["node_ids"]) == sorted(nodes.values())
    done, outcomes = Event(), []

    def call():
        while not done.is_set():
            value = str(time.monotonic_ns())
            status, body = post(url, value)
            outcomes.append("ok" if (status, body) == (200, value) else json.dumps(body))

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(6)]
        try:
            eventually(lambda: len(outcomes) > 50)
            ray_cluster.kill_node(SECOND)
            eventually(lambda: vertices(on_ray, "loaded@ray")["echo"]["node_ids"] == [nodes[HEAD]] * 2, 120)
            recovered = len(outcomes)
            eventually(lambda: len(outcomes) > recovered + 50)
        finally:
            done.set()
            ray_cluster.start_node(
                SECOND, "--address", ray_cluster.address(), "--num-cpus", 2, "--num-gpus", 2
            )
    assert [caller.exception() for caller in callers] == [None] * 6
    # Only the group that the lost worker held, which has at most one call from each caller.
    errors = [outcome for outcome in outcomes if outcome != "ok"]
    assert len(errors) <= len(callers)
    assert all(f"Vertex echo was lost on node {SECOND}" in error for error in errors)
    assert on_ray.person("node", "get", nodes[SECOND])["status"] == "dead"
    on_ray.person("backend undeploy loaded --runtime ray --yes")


def test_a_node_installs_system_packages_and_imports_local_ones(new_workspace):
    address, channel = ray_cluster.address(), os.environ["PPL_CONDA_CHANNEL"]
    add_conda_program(channel, "tool", "1.0", "echo PREFIX")
    files = {
        "app.py": "import core, os\ndef where(text: str) -> str: return os.popen(core.NAME).read()",
        "pyproject.toml": '[tool.ppl.where]\nsystem_packages = ["tool"]\nresources = {gpu = 1}',
        "requirements.txt": "./libraries/core",
    }
    with new_workspace(PPL_CONDA_CHANNEL=channel) as workspace:
        fill(workspace.folder, files | package("core", "NAME = 'tool'", at="libraries/core"))
        workspace.login()
        workspace.person("runtime", "create", "ray", "--ray", address, "--yes")
        url = workspace.person("deploy app.py:where --runtime ray")["url"]
        assert Path(post(url, "")[1]).is_relative_to(ray_cluster.state_folder(SECOND))
