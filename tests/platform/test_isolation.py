"""What keeps components apart: quotas, caches, and the URLs that rotation closes."""

import json
import re

import pytest

from harness import eventually, post
from scenes import application_folder, call, chain, publish, release

pytestmark = pytest.mark.in_process

HUNGRY = """
import time
held = []
def process(value):
    held.append(b"x" * (int(value) << 20))
    time.sleep(0.5 if int(value) > 50 else 0)
    return value
"""
HOARDER = """
import os, pathlib
note = pathlib.Path(os.environ["HF_HOME"]).with_name("note")
if config.api_key:
    note.write_text(config.api_key)
def process(value):
    return str(note.exists())
"""
OPTIONAL_KEY = {"api_key": {"type": "Maybe<String>", "secret": True, "default": None}}


def test_a_runtimes_memory_quota_holds_for_deployments_and_trials(workspace):
    person, agent = workspace.person, workspace.agent()
    publish(agent, "hungry", HUNGRY)
    chain(agent, "eating", "hungry", "--deploy")
    assert call(agent, "eating", "40") == "40"
    (deployment,) = agent("deployment list --status running")["items"]
    assert 40 << 20 < agent("deployment", "get", deployment["id"])["vertices"][0]["memory"] < 80 << 20

    assert agent.fails("runtime update local --max-memory 0")["code"] == "sealed"
    for size in ("200", "-1", "lots", "1e99Gi"):
        assert person.fails(f"runtime update local --yes --max-memory={size}")["code"] == "usage"
    shown = person("runtime update local --max-memory 100Mi --max-cache 1.5GB --yes")
    assert (shown["max_memory"], shown["max_cache"]) == (100 << 20, 1_500_000_000)
    for command in ("backend call eating", "component run hungry"):
        message = agent.fails(*command.split(), "--data", '"150"')["error"]
        assert re.search(r"using 1\d\d(\.\d)?Mi of memory, past its limit of 100Mi", message), message
    assert person("runtime update local --max-memory 0 --yes")["max_memory"] is None


def test_a_manifest_can_ask_for_less_memory_and_no_network(workspace):
    agent = workspace.agent()
    workspace.write_component("modest", HUNGRY, worker={"limits": {"memory": "60Mi"}})
    assert "60Mi (worker.limits.memory)" in agent.fails("component run modest --data '\"90\"'")["error"]
    workspace.write_component("offline", "str(__import__('socket').socket())", worker={"network": False})
    assert "Network is unreachable" in agent.fails("component run offline --data '\"\"'")["error"]


def test_code_without_a_secret_gets_another_cache_and_deleting_removes_both(workspace):
    person, agent = workspace.person, workspace.agent()
    caches = workspace.home / "node" / "caches"
    others = set(caches.glob("*"))
    person("secret create key --yes", stdin="hunter2-hunter2")
    publish(agent, "hoarder", HOARDER, config_schema=OPTIONAL_KEY)
    chain(person, "hoarding", "hoarder", "--deploy", "--yes", parameters={"api_key": "key"})
    assert call(agent, "hoarding", "") == "True"
    assert agent("component run hoarder --data '\"\"'")["output"] == "False"

    assert len(set(caches.glob("*")) - others) == 2
    for command in ("backend undeploy hoarding", "backend delete hoarding", "component delete hoarder"):
        person(f"{command} --yes")
    person("trash empty --yes")
    assert set(caches.glob("*")) == others


def test_rotation_closes_the_way_in_through_an_application(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create staging --yes")
    release(workspace, "shout")
    chain(agent, "talk", "shout", "--deploy", "--runtime", "staging")
    folder = application_folder(workspace, "site", {"talk": {"backend": "talk", "runtime": "staging"}})
    known = agent("application", "deploy", folder)["url"]

    def status(url):
        return post(f"{url.rstrip('/')}/api/talk", json.dumps("hi").encode())[0]

    person("runtime update staging --protected --keep-urls --yes")
    assert status(known) == 200
    gentle = person("backend forward talk --runtime staging --rotate --grace 1h --yes")
    assert "still reaches it" in gentle["warnings"][0] and status(known) == 200

    person("backend forward talk --runtime staging --rotate --yes")
    second = person("application get site")["url"]
    assert status(known) in (401, 403, 404) and eventually(lambda: status(second) == 200)

    assert agent.fails("application update site --rotate")["code"] == "sealed"
    third = person("application update site --rotate --yes")["url"]
    assert (status(second), status(third)) == (status(known), 200)
