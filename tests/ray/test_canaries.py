"""Canaries whose workers are on a cluster."""

import pytest

from harness import eventually, post
from scenes import chain, publish

pytestmark = pytest.mark.ray


def test_a_worse_canary_is_withdrawn_and_a_sound_one_takes_over(on_ray):
    person = on_ray.person
    for name, code in {"old": "'old'", "broken": "value.missing", "sound": "'new'"}.items():
        publish(person, name, code)
    url = chain(person, "tried", "old", "--deploy", "--runtime", "ray")["url"]
    for component, watch, verdicts, answer in [
        ("broken", "10m", ["withdrawn"], "old"),
        ("sound", "5s", ["passed", "too_few_calls"], "new"),
    ]:
        chain(person, "tried", component)
        started = person("backend", "deploy", "tried", "--canary", "50", "--watch", watch)
        assert len({str(post(url, "x")) for _ in range(150)}) > 1
        gone = started["id"] if component == "broken" else started["canary"]["old_deployment_id"]
        eventually(lambda gone=gone: person("deployment", "get", gone)["status"] in ("failed", "stopped"))
        assert person("deployment", "get", started["id"])["canary"]["status"] in verdicts
        assert {post(url, "x") for _ in range(20)} == {(200, answer)}
    person("backend undeploy tried")
