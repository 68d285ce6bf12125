"""A Ray node evicts drafts as the server's machine does."""

from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from harness import eventually
from ppl.build.disk import Headroom
from ppl.home import Home
from ppl.limits import GB
from ppl.runtime.eviction import Evictor
from scenes import call, chain, release

pytestmark = pytest.mark.ray

HOARDER = """
    import os
    kept = b"x" * 10**8
    def process(_):
        return os.environ["PPL_CACHE_DIR"].partition("/ray-node/")[0]
"""


def relieve(home):
    evictor = Evictor(Home(Path(home)))
    evictor.relieve(replace(evictor.memory, headroom=lambda: Headroom(0, GB)))


def has_evictor(home):
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return any(command[-2:] == ["ppl.runtime.eviction", home] for command in commands)


def test_a_node_evicts_a_draft_and_watches_over_a_protected_worker(on_ray):
    person, there = on_ray.person, ("--runtime", "ray", "--yes")
    release(on_ray, "hoarder", HOARDER)
    chain(person, "hoarder", "hoarder", "--deploy", *there)
    home = call(person, "hoarder", "", *there)
    assert not has_evictor(home)
    relieve(home)
    eventually(lambda: "was evicted" in str(person("backend logs hoarder --runtime ray")))

    person("backend", "undeploy", "hoarder", *there)
    person("runtime update ray --protected --yes")
    person("backend", "deploy", "hoarder", *there)
    home = call(person, "hoarder", "", *there)
    eventually(lambda: has_evictor(home))
    assert not list(Path(home).glob("ray-node/pid-files/*"))
