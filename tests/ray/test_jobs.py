"""Jobs and `--each`, with the workers on a cluster."""

import pytest

from runtime.rig import ended, request
from scenes import chain, publish

pytestmark = pytest.mark.ray


def test_a_job_and_many_inputs(on_ray):
    person = on_ray.person
    publish(person, "shout")
    url = chain(person, "later", "shout", "--deploy", "--runtime", "ray")["url"]
    assert ended(request(url, '"a"', {"prefer": "respond-async"}).headers["location"])["output"] == "A"
    on_ray.write("in.csv", "text\na\nb\n")
    person("backend call later --each in.csv --output out.jsonl")
    assert (on_ray.folder / "out.jsonl").read_text() == '{"output":"A","line":2}\n{"output":"B","line":3}\n'
    person("backend undeploy later")
