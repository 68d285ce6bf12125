"""Output, capacity and priority. What every driver must do is in test_drivers.py."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ppl.formats.model import Resources
from ppl.runtime.capacity import this_machine
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from ppl.runtime.drivers.keeper.output import LINE_COST, Throttle
from ppl.runtime.drivers.keeper.processes import read
from runtime.rig import eventually

DROPPED = re.compile(rb"\[ppl\] ([\d,]+) line\(s\) were dropped.*")


def test_every_line_is_passed_on_whole_or_counted():
    for seed in range(30):
        chance, now, written = random.Random(seed), [0.0], []
        rate = chance.choice([1000, 20_000, 10**7])
        throttle = Throttle(rate, written.append, lambda now=now: now[0])
        lines = [b"%d " % number + b"x" * chance.choice([0, 5, 300, 5000]) for number in range(1000)]
        text, start = b"".join(line + b"\n" for line in [*lines, b"last words"]), 0
        while start < len(text):
            throttle.feed(text[start : (start := start + chance.randint(1, 20_000))])
            now[0] += chance.choice([0, 0.01, 0.3])
        throttle.close()

        *shown, last = b"".join(written).splitlines()
        position = 0
        for line in shown:
            if dropped := DROPPED.fullmatch(line):
                position += int(dropped[1].replace(b",", b""))
            else:
                assert line == lines[position], seed
                position += 1
        assert (position, last) == (len(lines), b"last words"), seed
        cost = sum(len(line) + LINE_COST for line in shown)
        assert cost <= rate * (8 + now[0]) + 15_000 * (now[0] + 1), seed


def test_a_line_without_an_end_is_bounded_too():
    written = []
    throttle = Throttle(10_000, written.append, lambda: 0)
    for _ in range(1000):
        throttle.feed(b"x" * 50_000)
    throttle.close()
    assert len(b"".join(written)) < 100_000 and DROPPED.search(b"".join(written))


def test_a_machine_has_only_what_its_groups_and_variables_allow(tmp_path, monkeypatch):
    own = tmp_path / "slice" / "service"
    own.mkdir(parents=True)
    for group, memory, cpu in ((own.parent, "1048576", "max 100000"), (own, "max", "50000 100000")):
        for name, value in {"cgroup.procs": "", "memory.max": memory, "cpu.max": cpu}.items():
            (group / name).write_text(f"{value}\n")
    monkeypatch.setattr(Cgroup, "of", lambda *_: Cgroup(str(own)))
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-aa, First\n1, GPU-bb, Second'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for visible, gpus in {"": [], "1,0": ["Second", "First"], "GPU-b,7,0": ["Second"], "-1": []}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        machine = this_machine()
        assert (machine.gpus, machine.resources) == (gpus, Resources(cpu=0.5, gpu=len(gpus), memory=2**20))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these settings")
def test_all_that_a_yielding_process_starts_gives_way():
    code = """if True:
        import subprocess, sys
        from ppl.runtime.priority import yield_cpu
        before = subprocess.Popen(["cat"], start_new_session=True)
        yield_cpu()
        after = subprocess.Popen(["cat"], start_new_session=True)
        print(before.pid, after.pid, flush=True)
        after.wait()
    """

    def gives_way(pid):
        group = Path(f"/proc/{pid}/autogroup")
        return (
            os.getpriority(os.PRIO_PROCESS, pid) == 19
            and Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
            and (not has_autogroups or group.read_text().endswith("nice 19\n"))
        )

    has_autogroups = read("/proc/sys/kernel/sched_autogroup_enabled") == b"1\n"
    variables = os.environ | {"PPL_CGROUPS": "none"}
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, env=variables) as process:
        pids = [int(pid) for pid in process.stdout.readline().split()]
        assert len(pids) == 2 and eventually(lambda: all(map(gives_way, pids)))
