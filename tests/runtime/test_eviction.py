"""Real workers and builds, with made-up free amounts. platform/test_shortages.py has real ones."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import pytest

from ppl.build import disk
from ppl.build.disk import Headroom
from ppl.build.node import NodeState
from ppl.build.process import run_logged
from ppl.limits import GB, MB
from ppl.runtime import capacity
from ppl.runtime.drivers.keeper import usage
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from ppl.runtime.eviction import Evictor
from runtime.rig import eventually, failure, is_alive, request

# It runs whatever it is sent.
OBEDIENT = """
    import tempfile, threading
    MB, CACHE, kept = 2**20, os.environ["PPL_CACHE_DIR"], []
    def fill(file, size):
        kept.append(file)
        file.write(bytes(size * MB))
        file.flush()
    def process(code):
        exec(code)
        return os.getpid()
    run(process)
"""
HOARDS = {
    "heap": ("memory", "kept.append(b'x' * 100 * MB)"),
    "memfd": ("memory", "fill(open(os.memfd_create('x'), 'wb'), 100)"),
    "threads": ("processes", "for _ in range(120): threading.Thread(target=time.sleep, args=[99]).start()"),
    "scratch": ("space", "fill(open('file', 'wb'), 40)"),
    "cache": ("space", "fill(open(CACHE + '/file', 'wb'), 40)"),
    "deleted": ("space", "fill(tempfile.TemporaryFile(), 40)"),
    "empty files": ("inodes", "for n in range(1500): open(f'{CACHE}/{n}', 'w').close()"),
}


def obedient(rig, cache, lane="drafts"):
    return rig.deploy(rig.vertex(OBEDIENT, takes="String", cache=cache), lane=lane)


def relieve(home, kind, free=1, reserve=4 * GB):
    evictor = Evictor(home)
    with patch("ppl.runtime.eviction._SETTLING_SECONDS", 0):
        evictor.relieve(replace(getattr(evictor, kind), headroom=lambda: Headroom(free, reserve)))


def crash_of(graph):
    return eventually(lambda: graph.health().last_crash).text


@pytest.mark.parametrize("hoard", HOARDS)
@pytest.mark.slow
def test_the_greediest_draft_is_evicted_and_a_small_one_is_not(rig, hoard):
    kind, code = HOARDS[hoard]
    small, greedy = obedient(rig, "small"), obedient(rig, "greedy")
    small_pid, greedy_pid = small("fill(open(CACHE + '/model', 'wb'), 1)"), greedy(code)
    relieve(rig.home, kind)
    named = {"space": "disk space", "inodes": "disk inodes"}.get(kind, kind)
    assert f"evicted as the greediest draft, because the machine was running out of {named}" in crash_of(
        greedy
    )
    assert not is_alive(greedy_pid) and not list(rig.home.node.glob("caches/greedy/*"))
    assert not list(rig.home.node.glob("scratch/*/work/file"))
    assert small("os.stat(CACHE + '/model')") == small_pid
    assert any("was evicted" in line for line in greedy.log())


def test_a_draft_stays_while_ending_it_would_not_help(rig):
    draft = obedient(rig, "modest")
    pid = draft("fill(open('file', 'wb'), 40)")
    relieve(rig.home, "space", free=30 * MB, reserve=20 * MB)
    # Something else has taken the reserve, and the draft holds less than is left.
    relieve(rig.home, "space", free=100 * MB)
    assert draft("pass") == pid
    relieve(rig.home, "space", free=30 * MB)
    assert "(it held 40Mi, and 30Mi remained)" in crash_of(draft)


@pytest.mark.slow
def test_what_an_ended_draft_left_is_taken_back_but_nothing_of_production(own_rig):
    own_rig.gateway.ensure("production")
    store = "fill(open(CACHE + '/file', 'wb'), 40); kept.append(b'x' * 100 * MB)"
    for cache in ("left", "promoted"):
        draft = obedient(own_rig, cache)
        draft(store)
        own_rig.gateway.stop(draft.id)
    production = obedient(own_rig, "promoted", "production")
    pid = production(store)
    for kind in ("memory", "space"):
        relieve(own_rig.home, kind)
    assert [path.parent.name for path in own_rig.home.node.glob("caches/*/file")] == ["promoted"]
    assert production("pass") == pid


@pytest.mark.slow
def test_a_draft_that_is_evicted_again_is_paused_and_its_callers_are_told_why(rig):
    draft = obedient(rig, "again")
    for pause in (2, 15):
        draft(HOARDS["heap"][1])
        relieve(rig.home, "memory")
        eventually(lambda pause=pause: f"It restarts in {pause} s." in "".join(draft.log()))
    error = request(draft.expose(), b'"pass"').json["error"]
    assert error["code"] == "unavailable" and "memory" in error["detail"] and "paused" in error["detail"]


@pytest.mark.parametrize("kind", ["memory", "space"])
def test_a_build_is_evicted_with_what_it_detached(own_rig, kind):
    node, said = NodeState(own_rig.home.node, None), []
    hoard = "x = b'x' * 10**8; open('file', 'wb').write(x); print(os.getpid(), flush=True); time.sleep(99)"
    code = (
        f"import os, time\nif not os.fork():\n os.setsid()\n if not os.fork(): {hoard}\nelse: time.sleep(99)"
    )

    def build():
        with node.temporary() as scratch:
            run_logged([sys.executable, "-c", code], scratch, {}, lambda _, line: said.append(line))

    with ThreadPoolExecutor() as threads:
        building = threads.submit(build)
        eventually(lambda: said)
        relieve(own_rig.home, kind)
        error = failure(building.result)
    assert error.code == "build_failed" and error.message.startswith("The build was evicted as the greediest")
    assert not is_alive(int(said[0])) and not list(node.root.glob("[sl]*/*"))


def test_downloaded_packages_are_taken_back_unless_environments_hold_them(own_rig):
    (packages := own_rig.home.node / "packages" / "archive-v0").mkdir(parents=True)
    (packages / "used").write_bytes(bytes(40 * MB))
    (in_environment := own_rig.home.node / "link").hardlink_to(packages / "used")
    relieve(own_rig.home, "space")
    assert packages.exists()
    (packages / "unused").write_bytes(bytes(40 * MB))
    relieve(own_rig.home, "space")
    assert not packages.exists() and in_environment.exists()


def test_a_lease_whose_pid_has_gone_to_another_program_ends_nothing(own_rig, rig):
    bystander = obedient(rig, "bystander")
    pid = bystander(HOARDS["heap"][1])
    (listed,) = rig.home.node.glob("pid-files/*")
    NodeState(own_rig.home.node, None).pid_file([], None).begin(int(listed.read_text().split("\n")[1]))
    relieve(own_rig.home, "memory")
    assert bystander("pass") == pid


def test_a_folder_is_removed_however_deep_or_locked(tmp_path, monkeypatch):
    (top := tmp_path / "top").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir(top)
        for _ in range(1200):
            (top.cwd() / "d").mkdir()
            inside.chdir("d")
    assert len(usage.files_in(str(top))) == 1200
    (top / "d").chmod(0)
    disk.empty(top)
    assert not list(top.iterdir())


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": 1000 * MB, "memory.current": 990 * MB, "memory.stat": f"inactive_file {40 * MB}"},
        {
            "memory.limit_in_bytes": 1000 * MB,
            "memory.usage_in_bytes": 990 * MB,
            "memory.stat": f"active_file 0\ntotal_active_file {40 * MB}",
        },
    ],
)
def test_a_control_group_is_the_size_of_the_machine(tmp_path, monkeypatch, files):
    for name, value in (files | {"pids.max": 100, "pids.current": 90}).items():
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(capacity, "_groups", lambda _: [Cgroup(str(tmp_path))])
    assert capacity.memory_headroom() == (50 * MB, 100 * MB)
    assert capacity.process_headroom() == (10, 20)


def test_an_accounts_limit_on_processes_is_the_size_of_the_machine(monkeypatch):
    monkeypatch.setattr(capacity.os, "getuid", lambda: 54321)
    monkeypatch.setattr(capacity.resource, "getrlimit", lambda _: (1, 1))
    assert capacity.process_headroom() == (1, 0)


def test_memory_is_measured_where_the_kernel_gives_no_parts_of_it(monkeypatch):
    status = b"Name:\tpython\nVmSize:\t900000 kB\nVmRSS:\t307200 kB\nVmData:\t800000 kB\nThreads:\t1\n"
    monkeypatch.setattr(usage, "read", lambda path: status if path.endswith("/status") else b"")
    monkeypatch.setattr(usage, "descendants", lambda _: [7, 8])
    assert usage.memory_under(0) == 600 * MB
