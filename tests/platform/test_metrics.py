"""Prometheus and `deployment get` have the figures that callers see."""

import json
import os
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually, post
from scenes import chain, publish

pytestmark = pytest.mark.in_process

CLERK = """
    import os
    def process(values):
        if "crash" in values:
            os._exit(3)
        return [os.getpid() for _ in values]
"""


class Scrape:
    def __init__(self, actor):
        headers = {"Authorization": f"Bearer {actor.token}"}
        request = urllib.request.Request(actor.workspace.url + "/metrics", headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            families = text_string_to_metric_families(response.read().decode())
        self.samples = [sample for family in families for sample in family.samples]

    def sample(self, name, **labels):
        (found,) = (
            each for each in self.samples if each.name == name and labels.items() <= each.labels.items()
        )
        return found

    def __call__(self, name, **labels):
        return self.sample(name, **labels).value


@pytest.mark.slow
def test_the_figures_include_the_wait_the_refusals_and_a_lost_worker(workspace):
    agent = workspace.agent()
    publish(agent, "clerk", CLERK, "String", "Int64", batch={"size": 4})
    url = chain(agent, "counter", "clerk", "--deploy")["url"]
    _, pid = post(url, "first")

    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(32) as callers:
        try:
            # Calls that arrive together share a batch, so the one that the worker holds goes first.
            alone = callers.submit(post, url, "next")
            eventually(lambda: agent("deployment get counter@local")["open_calls"])
            eventually(lambda: Scrape(agent)("ppl_queue_depth") == 0)
            answers = callers.map(post, [url] * 31, ["next"] * 31)
            eventually(lambda: Scrape(agent)("ppl_queue_depth") == 31)
            all_queued = time.monotonic()
            refusals = [post(url, number) for number in range(3)]
            assert agent("deployment get counter@local")["vertices"][0]["queued"] == 31
            held = time.monotonic() - all_queued
        finally:
            os.kill(pid, signal.SIGCONT)
    assert [alone.result(), *answers] == [(200, pid)] * 32
    assert [status for status, _ in refusals] == [422] * 3
    assert len({body["error"]["trace_id"] for _, body in refusals} - {""}) == 3

    found = agent("deployment get counter@local")
    assert [found["recent"][key] for key in ("calls", "errors", "refused")] == [36, 0, 3]
    assert min(found["recent"]["latency_ms"], found["vertices"][0]["latency_ms"]) > held * 1000

    seen = Scrape(agent)
    names = {"team": "default", "backend": "counter", "runtime": "local", "deployment_id": found["id"]}
    assert seen("ppl_calls_total", status="200", code="", **names) == 33
    assert seen("ppl_calls_total", status="422", code="type_mismatch") == 3
    assert seen("ppl_calls_total", status="500") == 0
    assert seen("ppl_call_duration_seconds_bucket", le="+Inf") == 36
    assert seen("ppl_call_duration_seconds_sum") > seen("ppl_queue_wait_seconds_sum") > 31 * held
    assert seen("ppl_vertex_duration_seconds_count", vertex="step", **names) == 33
    # Two went alone, and the 31 that waited made seven full batches and one of three.
    assert [seen("ppl_batch_size_bucket", le=size) for size in ("1.0", "2.0", "4.0")] == [2, 2, 10]
    assert (seen("ppl_workers"), seen("ppl_queue_depth"), seen("ppl_worker_restarts_total")) == (1, 0, 0)
    assert seen("ppl_worker_memory_bytes") > 1e6
    assert [seen("ppl_deployment_health", health=each) for each in ("healthy", "degraded")] == [1, 0]

    assert post(url, "crash")[0] == 500
    assert post(url, "again")[0] == 200
    seen = Scrape(agent)
    assert [seen("ppl_deployment_health", health=each) for each in ("healthy", "degraded")] == [0, 1]
    assert seen("ppl_calls_total", status="500") == seen("ppl_worker_restarts_total") == 1
    assert [seen("ppl_vertex_runs_total", outcome=each) for each in ("ok", "error")] == [34, 1]
    # Release 0.1.0 had these, with exactly these labels.
    released = {
        "deployment_up": 1,
        "vertex_calls_total": 35,
        "vertex_errors_total": 1,
        "vertex_restarts_total": 1,
    }
    for name, value in released.items():
        sample = seen.sample(f"ppl_{name}")
        assert (sample.value, set(sample.labels)) == (value, {"backend_id", "runtime_id", "deployment_id"})
    agent("backend undeploy counter")


def test_a_built_in_vertex_has_runs_but_no_queue(workspace):
    agent = workspace.agent()
    publish(agent, "words", "value.split()", "String", "[String]")
    vertices = {"step": "words", "each": "builtin:flatten"}
    content = {
        "name": "größe",
        "vertices": {name: {"component": component} for name, component in vertices.items()},
        "edges": ["input -> step -> each -> output"],
    }
    url = agent("backend", "apply", workspace.write("words.yml", json.dumps(content)), "--deploy")["url"]
    assert post(url, "a b")[0] == 200
    seen = Scrape(agent)
    assert seen("ppl_vertex_runs_total", backend="größe", vertex="each", outcome="ok") == 1
    assert seen.sample("ppl_queue_depth", backend="größe").labels["vertex"] == "step"
    agent("backend undeploy größe")
