"""`ppl demo` when things go wrong. test_installed.py runs it to its end."""

import json
import os
import signal

import pytest

from examples.demo_runs import demo
from harness import PPL
from ppl.demo.shell import envelope_lines


@pytest.mark.parametrize(
    ("number", "moment"), [(signal.SIGINT, "$ ppl backend call"), (signal.SIGTERM, "$ ppl runtime create")]
)
@pytest.mark.slow
def test_an_interrupted_demo_leaves_nothing(number, moment, tmp_path):
    with demo(PPL, tmp_path) as process:
        assert any(line.startswith(moment) for line in process.stdout), process.stderr.read()
        os.killpg(process.pid, number)
        assert process.wait() == 1
        assert "interrupted" in process.stderr.read()


@pytest.mark.slow
def test_a_failed_demo_says_where_and_leaves_nothing(tmp_path):
    with demo(PPL, tmp_path, "--json", UV_OFFLINE="1", UV_FIND_LINKS=str(tmp_path)) as process:
        out, err = process.communicate()
    error = json.loads(err)["error"]
    assert (process.returncode, out, error["code"]) == (1, "", "test_failed")
    assert "ppl component publish palette" in error["error"] and "pillow" in error["detail"]


def test_a_wrapped_answer_is_the_same_json():
    rows = [{"name": f'vertex "{n}", ü', "ports": list(range(n * 9)), "none": {}} for n in range(6)]
    envelope = {"ok": True, "data": {"id": 1, "rows": rows, "warnings": []}}
    lines = envelope_lines(envelope)
    assert json.loads("\n".join(lines)) == envelope
    assert max(map(len, lines)) <= 100
