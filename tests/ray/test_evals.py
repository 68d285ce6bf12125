"""Evals for runtimes on a cluster."""

import pytest

from eval_scenes import add_eval
from scenes import chain, publish

pytestmark = pytest.mark.ray


def test_only_an_isolated_run_stays_on_the_servers_machine(on_ray):
    person, agent = on_ray.person, on_ray.agent()
    is_here = f"__import__('os').environ['PPL_CACHE_DIR'].startswith({str(on_ray.home)!r})"
    publish(agent, "place", f"'server' if {is_here} else 'cluster'", "Int64", "String")
    chain(agent, "place", "place")
    cases = [(number, "cluster") for number in range(50)]
    add_eval(agent, "open", "place", cases=cases)
    add_eval(person, "exam", "place", "--hidden", cases=cases)
    assert agent("eval run open --runtime ray")["score"] == 1
    assert agent("eval run exam --runtime ray")["score"] == 0
    assert person("eval run exam --runtime ray --unisolated --yes")["score"] == 1
