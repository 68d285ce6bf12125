"""Drafts that really use up a small disk, or a small control group, beside production."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import eventually, is_alive, post
from ppl.limits import MB
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from scenes import call, chain, publish, release

pytestmark = pytest.mark.slow

_NEW_MOUNTS = 0x20000
# It runs whatever it is sent.
OBEDIENT = """
    import os, tempfile, time
    CACHE, kept = os.environ["PPL_CACHE_DIR"], []
    def flood(file):
        while True:
            try:
                file.write(bytes(2**20))
            except OSError:
                pass
            time.sleep(0.02)
    def process(code):
        exec(code)
        return str(os.getpid())
"""


@pytest.fixture
def on_small_disk(fresh):
    # The mount is seen only by this thread and what it starts.
    if ctypes.CDLL(None).unshare(_NEW_MOUNTS):
        pytest.skip("a mount namespace needs root")
    fresh.home.mkdir()
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    options = "size=128m,nr_inodes=20000,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", fresh.home], check=True)
    fresh.login()
    yield fresh
    fresh.close()
    subprocess.run(["umount", "--lazy", fresh.home], check=True)


@pytest.fixture
def in_small_group(fresh):
    limits = {"memory": ("memory.limit_in_bytes", 1024 * MB), "pids": ("pids.max", 300)}
    groups = [Cgroup.create(controller) for controller in limits]
    if not all(group and not group.is_v2 for group in groups):
        pytest.skip("it needs control groups of version 1")
    fresh.login()
    for group, (name, limit) in zip(groups, limits.values(), strict=True):
        Path(group.folder, name).write_text(str(limit))
        assert all(group.admit(process.pid) for process in fresh.processes())
    yield fresh
    fresh.close()
    for group in groups:
        eventually(lambda group=group: group.remove() or not os.path.exists(group.folder))


def beside_production(workspace):
    """The URLs of production, of a greedy draft and of a small one."""
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    release(workspace, "steady", OBEDIENT)
    urls = [chain(person, "steady", "steady", "--deploy", "--runtime", "production", "--yes")["url"]]
    for name in ("greedy", "small"):
        publish(agent, name, OBEDIENT)
        urls.append(chain(agent, name, name, "--deploy")["url"])
    return urls


def eviction_by(url, code):
    status, body = post(url, code)
    assert status == 500 and "was evicted" in body["error"]["error"], body
    return body["error"]["error"]


def free_bytes(workspace):
    return shutil.disk_usage(workspace.home).free


def fill_disk(workspace, leaving=0):
    path = workspace.home / "another-program"
    with path.open("ab", buffering=0) as stream, contextlib.suppress(OSError):
        while free_bytes(workspace) > leaving:
            stream.write(bytes(MB))


def test_a_draft_that_floods_the_disk_is_evicted_even_with_the_server_down(on_small_disk):
    workspace = on_small_disk
    production, greedy, small = beside_production(workspace)
    others = [post(url, "pass") for url in (production, small)]
    before = free_bytes(workspace)

    assert "disk space" in eviction_by(greedy, "flood(open(CACHE + '/file', 'ab'))")
    eventually(lambda: free_bytes(workspace) > before - 5 * MB)
    assert "was evicted" in json.dumps(workspace.agent()("status"))
    assert "was evicted" in json.dumps(workspace.agent()("backend logs greedy"))

    os.kill(server := workspace.record["pid"], signal.SIGKILL)
    eventually(lambda: not is_alive(server))
    endless = "for n in range(10**9):\n try: open(str(n), 'w').close()\n except OSError: time.sleep(0.01)"
    assert "inodes" in eviction_by(greedy, endless)
    assert [post(url, "pass") for url in (production, small)] == others


def test_a_trial_and_a_build_are_evicted_too(on_small_disk):
    beside_production(on_small_disk)
    agent = on_small_disk.agent()
    error = agent.fails("component", "run", "greedy", "--data", '"flood(tempfile.TemporaryFile())"')
    assert "was evicted" in error["error"] and "disk space" in error["error"]
    code = f"{OBEDIENT}\n    flood(open('file', 'wb'))\n    def f(x: int = len(kept)) -> process('1'): ..."
    on_small_disk.write("project/app.py", code)
    error = agent.fails("deploy app.py:f", cwd=on_small_disk.folder / "project")
    assert "was evicted" in error["error"] and "disk space" in error["error"], error


def test_another_programs_greed_ends_no_draft_and_agents_leave_the_rest(on_small_disk):
    workspace = on_small_disk
    production, _, small = beside_production(workspace)
    agent, pid = workspace.agent(), post(small, "pass")
    fill_disk(workspace, leaving=5 * MB)
    upload = ("file", "upload", workspace.write("notes.txt", "text"), "--type", "text", "--readme", "Notes")
    as_job = {"headers": {"Prefer": "respond-async"}}

    assert "kept for production" in agent.fails(*upload)["error"]
    assert (
        "kept for production" in agent.fails("backend", "create", "x", "--description", "é" * 10_000)["error"]
    )
    assert "kept for production" in post(small, "pass", **as_job)[1]["error"]["error"]
    assert post(production, "pass", **as_job)[0] == 202
    workspace.person(*upload)
    agent("backend undeploy greedy")
    assert post(small, "pass") == pid


@pytest.mark.parametrize("is_running", [True, False])
def test_on_a_full_disk_a_person_can_log_in_undeploy_and_delete(on_small_disk, is_running):
    workspace, person = on_small_disk, on_small_disk.person
    beside_production(workspace)
    if not is_running:
        person("server stop --yes")
    fill_disk(workspace)
    workspace.login()
    for command in (
        "backend undeploy steady --runtime production",
        "backend delete greedy --undeploy",
        "component delete greedy",
        "trash empty",
    ):
        fill_disk(workspace)
        person(f"{command} --yes")
    assert {each["name"] for each in person("component list")["items"]} == {"small", "steady"}


def test_with_nothing_protected_a_draft_may_fill_the_disk_but_locks_nobody_out(on_small_disk):
    agent = on_small_disk.agent()
    publish(agent, "greedy", OBEDIENT)
    chain(agent, "greedy", "greedy", "--deploy")
    call(
        agent, "greedy", "import threading; threading.Thread(target=flood, args=[open('x', 'wb', 0)]).start()"
    )
    eventually(lambda: not free_bytes(on_small_disk))
    on_small_disk.login()
    assert free_bytes(on_small_disk) > 50 * MB
    on_small_disk.person("backend undeploy greedy --yes")


def test_drafts_that_take_a_groups_memory_or_processes_are_evicted(in_small_group):
    production, greedy, small = beside_production(in_small_group)
    others = [post(url, "pass") for url in (production, small)]
    assert "memory" in eviction_by(greedy, "while True: kept.append(b'x' * 2**22); time.sleep(0.01)")
    forking = (
        "while True:\n try: os.fork() or (os.setsid(), time.sleep(99))\n except OSError: time.sleep(0.01)"
    )
    assert "processes" in eviction_by(greedy, forking)
    assert [post(url, "pass") for url in (production, small)] == others
    assert post(production, "assert not os.system('true')")[0] == 200
