"""A build runs only part of a module, and must still find the labels that a worker will."""

import pytest

from ppl.runtime.plan import VertexPlan, WorkerPlan
from runtime.rig import failure, store

START = """
import enum, os, types
from typing import Literal
cfg = types.SimpleNamespace(labels=["other"])
def load(config):
    config.labels += ["cat"]
def load_all():
    load(cfg)
"""
END = "\ndef f(label: Label) -> Label:\n    return label"


@pytest.mark.parametrize(
    "middle",
    [
        "model = load(cfg)\nLabel = Literal[tuple(cfg.labels)]",
        "model = load_all()\nnames = sorted(cfg.labels)\nLabel = Literal[tuple(names)]",
        "model = load(cfg)\nLabel = enum.Enum('Label', {name: name for name in cfg.labels})",
    ],
)
def test_labels_that_loading_a_model_fills_in_are_found(projects, middle):
    served = projects.serve(START + middle + END)
    assert (served.interface.input_types, served("cat")) == (['Enum<"cat", "other">'], "cat")


def test_a_model_is_not_loaded_for_labels_that_it_cannot_change(projects):
    middle = "NAMES = ('a', 'b')\nmodel = os._exit(len(NAMES))\nLabel = Literal[NAMES]"
    assert projects.read(START + middle + END).input_types == ['Enum<"a", "b">']


NEEDS_A_SECRET = START + "model = os.environ['KEY'] and load(cfg)\nLabel = Literal[tuple(cfg.labels)]" + END


def test_labels_that_only_a_worker_can_find_fail_the_deploy_and_never_a_caller(projects):
    assert projects.serve(NEEDS_A_SECRET, config={"KEY": ""})("other") == "other"
    error = failure(projects.serve, NEEDS_A_SECRET, config={"KEY": "k"})
    assert error.code == "deploy_failed" and "other type hints" in error.message
    assert 'Enum<"cat", "other">' in error.detail


@pytest.mark.parametrize("digest", ["", "0.2.9 00000000"])
def test_a_version_that_another_release_published_starts_with_its_stored_types(projects, digest):
    source = store(projects.rig.home, {"app.py": NEEDS_A_SECRET})
    worker = WorkerPlan(digest=source, lock="", cache="tests", entry="app.py:f", hints_digest=digest)
    stored = ['Enum<"other">']
    vertex = VertexPlan(
        name="v",
        worker=worker,
        sources=["input"],
        input_types=stored,
        output_types=stored,
        config={"KEY": "k"},
    )
    assert projects.rig.deploy(vertex)("other") == "other"
