"""`backend test`, and a backend's cases as evidence."""

import json

import pytest

from ppl.client import Client
from ppl.errors import PplError
from scenes import API_KEY, call, chain_file, publish

pytestmark = pytest.mark.in_process

PROPOSE = ("proposal", "create", "--reason", "New", "--", "backend", "apply")
WORDS = {"words": {"file_type": "text"}}
LOOKUP = """
def process(value):
    return open(config.words).read().split()[len(value)]
"""
PROJECT = """
from pathlib import Path

def size(data: bytes) -> int:
    return len(data)

def remember(n: int) -> int:
    if n == 0:
        raise ValueError("nothing came")
    marks = Path("data/marks")
    with marks.open("a") as file:
        file.write("x" * n)
    return marks.stat().st_size
"""


def write_cases(workspace, name, cases):
    return workspace.write(name, json.dumps(cases))


def lookup_backend(workspace, name, words, cases):
    workspace.write_component(f"{name}/lookup", LOOKUP, file_schema=WORDS)
    manifest = workspace.folder / name / "lookup/component.yml"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"name": f"{name}_lookup"}))
    workspace.write(f"{name}/words.txt", words)
    write_cases(workspace, f"{name}/tests.yml", cases)
    vertices = {"find": {"component": "./lookup", "files": {"words": "./words.txt"}}}
    graph = {"name": name, "vertices": vertices, "edges": ["input -> find -> output"]}
    return workspace.write(f"{name}/backend.yml", json.dumps(graph))


def test_cases_go_through_the_graph_with_its_files_and_nothing_is_stored(fresh):
    fresh.login()
    agent = fresh.agent("ci-cd")
    cases = [{"name": "one", "input": "a", "expect": "one"}, {"input": "abc", "error": "out of range"}]
    file = lookup_backend(fresh, "count", "zero one two", cases)
    report = agent("backend", "test", file)
    assert (report["passed"], report["cases"]) == (2, ["one", "case 2"])
    fresh.write("count/words.txt", "zero uno dos")
    error = agent.fails("backend", "test", file.parent)
    assert error["code"] == "test_failed"
    assert error["fields"] == {"one": 'output: expected "one", found "uno"'}
    assert [agent(noun, "list")["count"] for noun in ("backend", "component", "file", "deployment")] == [
        0
    ] * 4
    assert [each["operation"] for each in agent("audit list")["items"]].count("component publish") == 0

    write_cases(fresh, "count/tests.yml", [{"input": "a", "parameters": {"x": 1}, "expects": "uno"}])
    assert set(agent.fails("backend", "test", file)["fields"]) >= {"tests[0].parameters", "tests[0].expects"}
    (file.parent / "tests.yml").unlink()
    report = agent("backend", "test", file)
    assert report["passed"] == 0 and "only its start-up was checked" in report["warnings"][0]


@pytest.mark.slow
def test_a_project_shares_one_file_of_cases_and_volumes_start_empty(workspace):
    agent = workspace.agent()
    workspace.write("project/app.py", PROJECT)
    workspace.write("project/samples/three.bin", b"abc")
    workspace.write(
        "project/tests.yml",
        """
        size: [{input: samples/three.bin, expect: 3}]
        marks:
          - {input: {file: samples/three.bin}, expect: 3}
          - {input: samples/three.bin, expect: 6}
          - {input: "", error: nothing came}
        """,
    )
    file = workspace.write(
        "project/backend.yml",
        """
        name: marks
        vertices:
          size: app.py:size
          remember: {component: app.py:remember, volumes: ["marks:data"]}
        edges: [input -> size -> remember -> output]
        """,
    )
    report = agent("backend", "test", file)
    assert (report["passed"], report["component_cases"]) == (3, 1)
    agent("backend", "apply", file, "--deploy")
    assert call(agent, "marks", "YWJjZA==") == 4
    assert agent("backend", "test", file)["passed"] == 3
    assert call(agent, "marks", "YWJjZA==") == 8

    # A bare list is the function's, as it always was.
    workspace.write("project/tests.yml", "[{input: samples/three.bin, expect: 3}]")
    workspace.write("project/more.yml", "[{input: samples/three.bin, expect: 4}]")
    graph = "name: sizes\nvertices: {size: app.py:size}\nedges: [input -> size -> output]\n"
    assert agent("backend", "test", workspace.write("project/sizes.yml", graph))["passed"] == 0
    named = workspace.write("project/sizes.yml", graph + "tests: ./more.yml")
    assert agent.fails("backend", "test", named)["code"] == "test_failed"


@pytest.mark.slow
def test_they_join_the_evidence_and_the_rule(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create strict --protected --require tests --yes")

    def propose(words, cases):
        file = lookup_backend(workspace, "ruled", words, cases)
        filed = agent(*PROPOSE, file, "--deploy", "--runtime", "strict")
        shown = agent("proposal", "get", filed["id"])
        return filed["id"], shown["evidence"]["tests"], shown["rules"][0]["status"]

    one, uno = [{"input": "a", "expect": "one"}], [{"input": "a", "expect": "uno"}]
    _, tests, rule = propose("zero uno", one)
    assert (tests["failed"], tests["findings"][0]["kind"], rule) == (1, "failed", "unmet")
    proposal, tests, rule = propose("zero one", one)
    assert (tests["passed"], tests["findings"], rule) == (1, [], "met")
    person("proposal", "approve", proposal, "--yes")
    person("trash empty --yes")  # This collects every blob that nothing names.

    # Only the bound file and the case change, so no component's test could tell.
    proposal, tests, rule = propose("zero uno", uno)
    assert (tests["passed"], tests["released_failed"], rule) == (1, 1, "unmet")
    assert [each["kind"] for each in tests["findings"]] == ["released_failed", "weakened"]
    assert person.fails("proposal", "approve", proposal, "--yes")["code"] == "conflict"
    assert "released cases" in person.fails("backend deploy ruled --runtime strict --yes")["detail"]
    assert propose("zero uno", [])[1]["released_failed"] == 1


def test_evidence_never_gets_a_sealed_secret(workspace):
    person, agent = workspace.person, workspace.agent()
    person("secret create hidden --yes", stdin="the real key\n")
    publish(agent, "telling", "config.api_key[::-1]", config_schema=API_KEY)
    file = chain_file(workspace, "telling", "telling", parameters={"api_key": "hidden"})
    write_cases(workspace, "tests.yml", {"telling": [{"input": "a", "expect": "b"}]})
    assert agent.fails("backend", "test", file)["code"] == "sealed"
    filed = agent(*PROPOSE, file, "--deploy")
    (finding,) = agent("proposal", "get", filed["id"])["evidence"]["tests"]["findings"]
    assert finding["kind"] == "not_run" and "the secret hidden" in finding["detail"]
    # An export has no cases, and applying it loses none.
    (workspace.folder / "tests.yml").unlink()
    assert not agent("backend", "apply", file)["changed"]


@pytest.mark.slow
def test_a_web_app_is_tested_in_a_lease_and_beside_one(workspace):
    agent = workspace.agent("ci-cd")
    workspace.write(
        "site/web.py",
        """
        def app(environ, start_response):
            start_response("200 OK" if environ["PATH_INFO"] == "/" else "404 Not Found", [])
            return [b"hello"]
        """,
    )
    file = workspace.write(
        "site/backend.yml", "{name: site, vertices: {web: web.py:app}, edges: [input -> web -> output]}"
    )
    cases = [{"input": {"path": "/"}, "expect": {"body": "hello"}}, {"input": {"path": "/gone"}}]
    write_cases(workspace, "site/tests.yml", {"site": cases})
    lease = agent("lease create")["id"]
    for flags in (["--lease", lease], []):
        assert list(agent.fails("backend", "test", file, *flags)["fields"]) == ["case 2"]
    write_cases(workspace, "site/tests.yml", {"site": cases[:1]})
    assert agent("backend", "test", file, "--lease", lease)["passed"] == 1
    agent("backend", "apply", file, "--lease", lease)
    workspace.person("runtime create public --protected --yes")
    filed = agent(*PROPOSE, file, "--deploy", "--runtime", "public", "--lease", lease)
    assert agent("proposal", "get", filed["id"])["evidence"]["tests"]["passed"] == 1


def test_a_draft_is_tested_though_local_is_protected_and_open_to_agents(fresh):
    fresh.login()
    fresh.person("runtime update local --protected --open-to-agents --yes")
    file = lookup_backend(fresh, "count", "zero one", [{"input": "a", "expect": "one"}])
    assert fresh.agent()("backend", "test", file)["passed"] == 1


def test_files_whose_paths_clash_are_refused(workspace):
    agent = workspace.agent()
    publish(agent, "plain")
    client = Client(workspace.url, agent.token)
    upload = client.upload("backend test", workspace.write("one.txt", "one"))
    content = b"name: clash\nvertices: {only: plain}\nedges: [input -> only -> output]\n"
    tests = {"name": "tests.yml", "content": b"[]", "files": {"a": upload, "a/b": upload}}
    with pytest.raises(PplError, match="a/b clashes"):
        client.call("backend test", content=content, tests=tests)
