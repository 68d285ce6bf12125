"""A schedule and a continuous graph, with the workers on a cluster."""

import pytest

from harness import eventually

pytestmark = pytest.mark.ray

APP = """
    import time
    from collections.abc import Iterator

    def nightly() -> str:
        return "done"

    def ticks() -> Iterator[int]:
        while True:
            yield 1
            time.sleep(0.02)
"""


def test_both_run_and_end(on_ray):
    person = on_ray.person
    on_ray.write("triggered/app.py", APP)

    def statuses(backend):
        return [run["status"] for run in person(f"backend runs {backend} --runtime ray")["items"]]

    person("deploy triggered/app.py:nightly --runtime ray --schedule '* * * * * *'")
    eventually(lambda: "succeeded" in statuses("nightly"))
    person("backend undeploy nightly")
    person("deploy triggered/app.py:ticks --runtime ray --continuous")
    eventually(lambda: person("deployment get ticks@ray")["trigger"]["values"] > 20)
    person("backend undeploy ticks")
    eventually(lambda: statuses("ticks") == ["cancelled"])
