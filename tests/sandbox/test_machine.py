import re
from pathlib import Path

import pytest

from ppl import sandbox
from ppl.sandbox import landlock, machine, seccomp, syscalls
from replay_scenes import Service, counts, evidence

ABI_1 = {"files"}
ABI_6 = ABI_1 | {"moves", "truncation", "signals", "abstract sockets"}
ABI_9 = ABI_6 | {"socket files"}
SOCKETS = "abstract_sockets socket_files"


@pytest.mark.parametrize(
    ("features", "has_broker", "has_mounts", "level", "gaps"),
    [
        (ABI_9, True, True, "full", ""),
        (ABI_6, True, False, "full", "socket_files shared_memory titles"),
        (ABI_6 - {"signals"}, True, True, "partial", "socket_files"),
        (ABI_1, True, True, "partial", SOCKETS),
        (ABI_9, False, True, "partial", "metadata priorities hosts"),
        (
            ABI_1,
            False,
            True,
            "partial",
            f"metadata signals priorities {SOCKETS} hosts installs own_sockets replay",
        ),
        (set(), True, True, "none", "files"),
    ],
)
def test_a_machine_names_the_promises_that_it_cannot_keep(
    monkeypatch, features, has_broker, has_mounts, level, gaps
):
    monkeypatch.setattr(landlock, "features", lambda: features)
    monkeypatch.setattr(landlock, "has_cuda", lambda: False)
    monkeypatch.setattr(seccomp, "obstacle", lambda: "")
    monkeypatch.setattr(seccomp, "can_ask", lambda: has_broker)
    monkeypatch.setattr(machine, "_allows_mounts", lambda: has_mounts)
    monkeypatch.setattr(machine, "_hides_processes", lambda: has_mounts)
    assert (sandbox.level(), list(sandbox.gaps())) == (level, gaps.split())
    assert len(sandbox.warnings("this machine")) == (level != "full")


@pytest.mark.slow
def test_the_status_lists_them_on_both_surfaces(fresh):
    gaps = [{"name": name, "summary": summary} for name, summary in sandbox.gaps().items()]
    fresh.login()
    fresh.person("server stop")
    for command in ("server status", "server start", "server status"):
        status = fresh.agent()(command)
        assert (status["sandbox"], status.get("sandbox_gaps", [])) == (sandbox.level(), gaps)
    shown = fresh.person.text("server status")
    assert all(gap["summary"] in shown for gap in gaps)


@pytest.mark.slow
@pytest.mark.skipif(bool({"files", "replay"} & set(sandbox.gaps())), reason="This machine reports that gap.")
def test_a_sound_candidate_that_uses_multiprocessing_passes_its_replay(workspace):
    code = """
        import multiprocessing
        def process(value):
            with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
                return "".join(manager.list(pool.map(str.upper, value)))
    """
    workspace.person("runtime create production --protected --record 100 --yes")
    service = Service(workspace, "pooled", "value.upper()")
    service.send("a", "b")
    assert counts(evidence(workspace, service.replayed(code))) == ["done", 2, 2, 0, 0, 0]


@pytest.mark.parametrize(("header", "column"), [("*/asm/unistd_64.h", 1), ("asm-generic/unistd.h", 2)])
def test_the_calls_have_the_kernels_numbers(header, column):
    if not (found := list(Path("/usr/include").glob(header))):
        pytest.skip("The kernel's headers are not installed.")
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", found[0].read_text()))
    # Calls above 450 are newer than many headers, and have one number on every machine.
    listed = {row[0]: row[column] for row in syscalls._rows if int(row[1]) <= 450}
    assert listed == {name: numbers.get(name, "-") for name in listed}
