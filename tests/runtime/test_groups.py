"""Quick calls go to their worker in groups, and callers cannot tell."""

import pytest

from ppl.formats.model import Batch
from runtime.rig import eventually
from runtime.test_batches import together

# The third call of a round meets the trouble, so that others are behind it in its group.
TROUBLED = """
    count = 0
    def process(n):
        global count
        os.write(1, b"ran %d\\n" % n)
        count += 1
        if count == 3 and not os.path.exists(mark := os.environ["PPL_CACHE_DIR"] + "/{name}"):
            open(mark, "w").close()
            {trouble}
        return n
    run(process)
"""


@pytest.mark.parametrize(
    ("name", "trouble", "codes"),
    [
        ("slow", "time.sleep(0.05)", []),
        ("raises", "raise KeyError", ["component_error"]),
        ("exits", "os._exit(1)", ["component_error"]),
        ("hangs", "time.sleep(600)", ["timeout"]),
    ],
)
def test_trouble_with_one_call_leaves_the_others_to_run_once(rig, name, trouble, codes):
    # A batch hands its results on together, so all but the first of them queue.
    burst = rig.vertex("run(list)", name="burst", batch=Batch(size=8, wait=600))
    code = TROUBLED.format(name=name, trouble=trouble)
    graph = rig.deploy(burst, rig.vertex(code, sources=["burst.0"], timeout=1))
    outcomes = together(graph, *range(8))
    assert [outcome.code for n, outcome in enumerate(outcomes) if outcome != n] == codes

    def runs():
        return sorted(int(line[4:]) for line in graph.log() if line.startswith("ran "))

    eventually(lambda: len(runs()) >= 8)
    assert runs() == list(range(8))
