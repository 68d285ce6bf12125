import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ppl import limits
from ppl.archive import pack
from ppl.build.node import NodeState
from ppl.errors import PplError


@pytest.fixture
def fetched():
    return []


@pytest.fixture
def node(tmp_path, fetched):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("a")
    with (tmp_path / "packed").open("wb") as stream:
        pack(tmp_path / "in", stream, limits.PACKAGE, ignore=False)
    (tmp_path / "plain").write_text("weights")
    return NodeState(tmp_path / "node", lambda digest: fetched.append(digest) or tmp_path / digest)


def test_threads_share_one_unpacking(node, fetched):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: (node.source("packed") / "a.txt").read_text(), range(8))) == {"a"}
    assert fetched == ["packed"]


def test_bound_files_keep_their_name_and_are_not_copied(node, tmp_path):
    file = node.file("plain", "my model.onnx", False)
    assert file.name == "my model.onnx" and file.samefile(tmp_path / "plain")
    inner = node.file("packed", "docs", True) / "a.txt"
    assert not (file.stat().st_mode | inner.stat().st_mode) & 0o222


@pytest.mark.parametrize("name", ["..", "../../x", "", "é" * 300])
def test_a_name_is_never_a_path(node, name):
    file = node.file("plain", name, False)
    assert file.read_text() == "weights" and file.resolve().parent.parent == node.root.resolve() / "files"


def test_a_cache_name_is_one_segment(node):
    with pytest.raises(PplError):
        node.cache("../x")


def test_a_killed_process_leaves_nothing_that_looks_finished(node):
    code = "import os, pathlib, sys; from ppl.build.node import NodeState\n"
    code += (
        "NodeState(pathlib.Path(sys.argv[1]), lambda _: os.kill(os.getpid(), 9)).file('plain', 'm', False)"
    )
    assert subprocess.run([sys.executable, "-c", code, node.root]).returncode == -9
    assert node.file("plain", "m", False).read_text() == "weights"
    assert node.collect(["plain"], [], [], older_than=3600) == 1
    assert not os.listdir(node.root / "scratch")


def test_a_build_step_ends_with_the_process_that_started_it():
    code = "from ppl.build.process import run_logged\n"
    code += (
        "run_logged(['/bin/sh', '-c', '/bin/sleep 60 & echo $!; wait'], '.', {}, lambda _, line: print(line))"
    )
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdout=subprocess.PIPE) as server:
        step = psutil.Process(int(server.stdout.readline()))
        server.kill()
    deadline = time.monotonic() + 20
    with pytest.raises(psutil.NoSuchProcess):
        while step.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        raise psutil.NoSuchProcess(step.pid)


def test_collect_removes_only_what_is_unused_and_old(node):
    kept = [node.source("packed"), node.environment("packed", ""), node.cache("kept"), node.scratch()]
    unused = [node.file("plain", "m", False), node.cache("old")]
    (node.cache("old") / "locked").mkdir(mode=0)
    assert node.collect([], [], [], older_than=60) == 0
    assert node.collect(["packed"], [""], ["kept"], older_than=0) == 2
    assert all(path.exists() for path in kept) and not any(path.exists() for path in unused)
    assert list((node.root / "scratch").iterdir()) == kept[-1:]


def test_the_package_cache_is_emptied_once_its_unused_part_is_past_the_limit(node, tmp_path, monkeypatch):
    monkeypatch.setenv(limits.PACKAGE_CACHE.variable, "100")
    cache = node.root / "packages"
    cache.mkdir(parents=True)
    (cache / "used").write_bytes(bytes(1000))
    (tmp_path / "installed").hardlink_to(cache / "used")
    node.collect([], [], [], older_than=60)
    assert (cache / "used").exists()
    (cache / "unused").write_bytes(bytes(1000))
    node.collect([], [], [], older_than=60)
    assert not (cache / "unused").exists() and (tmp_path / "installed").read_bytes() == bytes(1000)
