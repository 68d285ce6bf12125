"""Addresses and resources. Nothing here connects to a cluster."""

import socket

import pytest

from ppl.errors import PplError
from ppl.formats.model import Resources
from ppl.home import Home
from ppl.runtime.capacity import Machine, Need, require_room
from ppl.runtime.drivers.ray import subprocesses
from ppl.runtime.drivers.ray.address import are_same, canonical


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" Head.Example.:06379\n", "head.example:6379"),
        ("127.1:1", "127.0.0.1:1"),
        ("0x7f000002:65535", "127.0.0.2:65535"),
        ("[::FFFF:127.0.0.2]:6379", "127.0.0.2:6379"),
        ("[0:0::1]:6379", "[::1]:6379"),
    ],
)
def test_an_address_has_one_spelling(typed, stored):
    assert canonical(typed) == stored


@pytest.mark.parametrize(
    "typed",
    [
        "local",
        "auto",
        "ray://h:1",
        "h",
        "h:0",
        "h:65536",
        ":1",
        "-h:1",
        "a b:1",
        "../h:1",
        "999.1.1.1:1",
        "::1:1",
        "h:٣",
    ],
)
def test_anything_but_host_and_port_is_refused(typed):
    with pytest.raises(PplError) as caught:
        canonical(typed)
    assert caught.value.fields == {"ray": "must be HOST:PORT"}


def test_every_name_of_this_machine_is_one_host():
    for host in ("localhost", "127.0.0.3", "0.0.0.0", "[::1]", socket.gethostname()):
        assert are_same(f"{host}:1", "127.0.0.2:1") and not are_same(f"{host}:1", "127.0.0.2:2")
    assert not are_same("one.invalid:1", "two.invalid:1")


def faults(*needs, reserved=True):
    needs = [Need(name, resources, count) for name, (count, resources) in zip("ab", needs, strict=False)]
    offers = [Resources(cpu=4, memory=2**30), Resources(cpu=1, gpu=1, memory=2**30)]
    machines = [Machine(id="", name="", address="", resources=offer) for offer in offers]
    try:
        require_room(needs, machines, "r", reserved=reserved)
    except PplError as error:
        return error.fields
    return {}


def test_what_does_not_fit_is_named():
    assert faults((50, Resources(cpu=0.1)), (100, Resources(memory=2**20))) == {}
    assert faults((1, Resources(cpu=1, memory=2**31)), (1, Resources(cpu=2, gpu=1))) == {
        "a": "no node has the memory: 2,048Mi that a needs",
        "b": "no node has the cpu: 2, gpu: 1 that b needs",
    }
    assert faults((3, Resources(cpu=1.5))) == {"a": "a has 3 replicas of cpu: 1.5 each, and the nodes hold 2"}
    assert faults((1, Resources(gpu=1)), (1, Resources(gpu=0.5))).keys() == {"gpu"}
    assert faults((3, Resources(cpu=4)), reserved=False) == {}


def test_runtimes_and_resources_through_the_cli(workspace, apply):
    person = workspace.person
    assert person.fails("runtime create bad --ray local --yes")["code"] == "invalid"
    assert person("runtime create safe --ray LOCALHOST:01 --protected --yes")["ray"] == "localhost:1"
    assert person.fails("runtime create open --ray 127.1:1 --yes")["code"] == "conflict"

    workspace.write_component("huge", "value", resources={"gpu": 512})
    apply(workspace, "greedy", huge={})
    error = person.fails("backend deploy greedy --runtime local")
    assert error["code"] == "deploy_failed" and "gpu: 512 that huge needs" in error["error"]


def test_ray_is_never_let_upload_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    assert subprocesses.variables(Home(tmp_path), "head:6379")["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"
