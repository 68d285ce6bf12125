"""Publishing runs nothing, so a component that cannot start says why in its tests, or when it is deployed."""

import pytest

pytestmark = pytest.mark.slow

IMPORT = "from ppl.worker import run\n"
RUN = f"\n{IMPORT}run(lambda text: text)\n"
STATE = "The state comes after the inputs, and only if run is given an initial_state"

# src/main.py, further files, settings, and what the error must say.
FAULTS = {
    "no run": ("from asyncio import run", {}, {}, ["never called run()", "should be: run(process)"]),
    "two arguments": (
        IMPORT + "def f(a, b): pass\nrun(f)",
        {},
        {},
        ["cannot take 1 input", "src/main.py:2: Its parameters are (a, b)"],
    ),
    "no argument": (IMPORT + "run(lambda: 1)", {}, {}, ["Its parameters are ()"]),
    "unfilled keyword": (IMPORT + "run(lambda a, *, b: 1)", {}, {}, ["argument: 'b'"]),
    "no initial state": (IMPORT + "run(lambda a, state: 1)", {}, {}, [STATE]),
    "state not taken": (IMPORT + "run(lambda a: 1, initial_state=0)", {}, {}, ["1 input and then state"]),
    "state first": (IMPORT + "run(lambda state, a: 1, initial_state=0)", {}, {}, [STATE]),
    "state and batches": (
        IMPORT + "run(lambda a, state: 1, 0)",
        {},
        {"batch": {"size": 2}},
        ["worker.batch"],
    ),
    "yields": (IMPORT + "def f(a): yield a\nrun(f)", {}, {}, ["worker.streaming: true"]),
    "does not yield": (IMPORT + "run(lambda a: a.split())", {}, {"streaming": True}, ["yields its values"]),
    "known package": (
        "import own.part" + RUN,
        {"src/own/part.py": "import PIL.Image"},
        {},
        ['"src/own/part.py", line 1', "The package pillow provides PIL. Add it to src/requirements.txt."],
    ),
    "unknown package": ("import twig" + RUN, {}, {}, ["'twig'", "Add the package that provides a module"]),
    "misplaced list": ("import twig" + RUN, {"requirements.txt": "x"}, {}, ["move it to src/requirements"]),
    "misplaced module": (
        "import leaf" + RUN,
        {"src/a/leaf/__init__.py": ""},
        {},
        ["has src/a/leaf/__init__"],
    ),
    "through src": ("import src.own" + RUN, {"src/own.py": ""}, {}, ["by their path below src"]),
    "relative": ("from . import own" + RUN, {"src/own.py": ""}, {}, ["by their path below src"]),
    "own part": ("import own.gone" + RUN, {"src/own/part.py": ""}, {}, ["No module named 'own.gone'"]),
    "the platform": ("import ppl.server.dispatch" + RUN, {}, {}, ["Import only ppl.worker"]),
}


def write(workspace, name, main, files, settings):
    return workspace.write_component(name, "value", files={"src/main.py": main, **files}, **settings)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_components_tests_name_what_keeps_it_from_starting(workspace, fault):
    main, files, settings, said = FAULTS[fault]
    folder = write(workspace, fault.replace(" ", "_"), main, {"tests.yml": "- input: a", **files}, settings)
    error = workspace.agent().fails("component", "publish", folder)
    assert error["code"] == "test_failed"
    for text in said:
        assert text in f"{error['error']}\n{error['detail']}"


def test_with_no_tests_the_deploy_names_it(workspace):
    workspace.agent()("component", "publish", write(workspace, "untested", "import yaml" + RUN, {}, {}))
    workspace.write("untested.yml", "name: untested\nvertices: {a: untested}\nedges: [input -> a -> output]")
    error = workspace.agent().fails("backend apply untested.yml --deploy")
    assert error["code"] == "deploy_failed" and "No module named 'yaml'" in error["error"]
    assert error["detail"].endswith("The package pyyaml provides yaml. Add it to src/requirements.txt.")


def test_a_component_with_state_is_not_deployed_twice_over(workspace):
    agent = workspace.agent()
    write(workspace, "counter", IMPORT + "run(lambda a, state: 1, initial_state=0)", {}, {})
    workspace.write("count.yml", "name: count\nvertices: {a: ./counter}\nedges: [input -> a -> output]")
    agent("backend apply count.yml")
    agent("backend scale count a 2")
    assert "keeps state, so it cannot have 2 replicas" in agent.fails("backend deploy count")["error"]


def test_with_no_cases_component_test_starts_what_needs_no_values(workspace):
    agent, needy = workspace.agent(), {"config_schema": {"size": {"type": "Int64"}}}
    error = agent.fails("component", "test", write(workspace, "idle", "pass", {}, {}))
    assert error["code"] == "test_failed" and "never called run()" in error["error"]
    [warning] = agent("component", "test", write(workspace, "sound", RUN, {}, {}))["warnings"]
    assert "build and start-up were checked" in warning
    [warning] = agent("component", "test", write(workspace, "needy", "pass", {}, needy))["warnings"]
    assert "only its build was checked" in warning
