import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenes import SUFFIX, call, chain, chain_file, code, data, publish, upload

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def agent(workspace):
    agent = workspace.agent()
    publish(agent, "shout", "value.upper() + config.suffix", config_schema=SUFFIX)
    publish(agent, "count", "len(value)", "String", "Int64")
    publish(agent, "words", "def process(text):\n    yield from text.split()", streaming=True)
    return agent


def shape(agent, backend, *flags):
    return agent("backend", "get", backend, "--fields", "vertices,edges", *flags)


def test_a_wrong_edge_is_refused_and_its_suggestion_bridges_it(workspace, agent):
    for command in ("create typed", "add-vertex typed count", "add-vertex typed shout"):
        agent(f"backend {command}")
    error = agent.fails("backend connect typed count shout")
    assert error["code"] == "type_mismatch"
    assert all(word in error["error"] + error["detail"] for word in ("Int64", "String"))
    assert agent("backend get typed")["revision"] == 2
    problems = agent.fails("backend validate typed")
    assert (problems["code"], set(problems["fields"])) == ("invalid", {"count.0", "shout.0", "output"})
    assert agent.fails("backend deploy typed")["fields"] == problems["fields"]
    assert agent("deployment list --backend typed")["count"] == 0


def test_undo_goes_back_and_every_revision_stays_readable(agent):
    chain(agent, "undone", "shout")
    first = shape(agent, "undone")
    agent("backend change-parameter undone step suffix 010")
    agent("backend delete-vertex undone step")
    assert agent("backend undo undone")["revision"] == 4
    assert shape(agent, "undone")["vertices"][0]["parameters"] == {"suffix": "010"}
    agent("backend undo undone")
    assert shape(agent, "undone") == first == shape(agent, "undone", "--revision", "1")
    log = agent("backend operations undone")
    assert [entry["operation"] for entry in log] == [
        "apply",
        "change-parameter",
        "delete-vertex",
        "undo",
        "undo",
    ]
    assert agent.fails("backend undo undone --count 2")["code"] == "invalid"
    agent("backend fork undone forked --revision 2")
    assert shape(agent, "forked") == shape(agent, "undone", "--revision", "2")


def test_parallel_edits_all_land_unless_a_revision_is_asked_for(agent):
    agent("backend create busy")

    def add(more):
        return agent.post("backend add-vertex", {"backend": "busy", "component": "shout"} | more)

    with ThreadPoolExecutor(10) as pool:
        revisions = [data(answer)["revision"] for answer in pool.map(add, [{}] * 20)]
        guarded = [status for status, _ in pool.map(add, [{"if_revision": 20}] * 10)]
    assert sorted(revisions) == list(range(1, 21))
    assert sorted(guarded) == [200] + [409] * 9
    assert len(shape(agent, "busy")["vertices"]) == 21


def test_streams_built_ins_and_named_ports(workspace, agent):
    workspace.write(
        "ports.yml",
        """
        name: ports
        vertices:
          words: words
          count: count
          pair: {component: "builtin:pack", parameters: {fields: [word, length]}}
          all: builtin:collect
          seven: {component: "builtin:constant", parameters: {value: 7, type: Int64}}
        edges:
          - input.text -> words -> count -> pair.1
          - words -> pair -> all -> output.words
          - seven -> output.seven
        """,
    )
    agent("backend apply ports.yml --deploy")
    expected = {"words": [{"word": "a", "length": 1}, {"word": "bcd", "length": 3}], "seven": 7}
    assert call(agent, "ports", {"text": "a bcd"}) == expected
    assert agent("backend get ports")["input_type"] == "{text: String}"
    chain(agent, "streamed", "words", "--deploy")
    assert call(agent, "streamed", "a b") == ["a", "b"]


def test_one_apply_and_one_call_from_three_folders(workspace, agent):
    for name, expression in (("one", "value + '1'"), ("two", "value + '2'"), ("three", "value + '3'")):
        workspace.write_component(name, expression)
    workspace.write(
        "three.yml",
        "name: three\nvertices: {a: ./one, b: ./two, c: ./three}\nedges: [input -> a -> b -> c -> output]",
    )
    first = agent("backend apply three.yml --deploy")
    assert (set(first["published"]), call(agent, "three", "")) == ({"one", "two", "three"}, "123")
    again = agent("backend apply three.yml --deploy")
    assert again == first | {"changed": False, "changes": [], "published": {}}
    workspace.write_component("two", "value + 'B'")
    changed = agent("backend apply three.yml --deploy")
    assert (list(changed["published"]), changed["url"], changed["revision"]) == (["two"], first["url"], 2)
    assert call(agent, "three", "") == "1B3"
    agent("backend undo three")
    assert shape(agent, "three") == shape(agent, "three", "--revision", "1")


def test_export_then_apply_gives_the_same_graph(workspace, agent):
    workspace.person("secret create token --yes", stdin="value")
    schema = {
        "text": {"type": "Maybe<String>"},
        "point": {"type": "(Double, Bool)"},
        "key": {"type": "String", "secret": True},
    }
    publish(
        agent,
        "rich",
        config_schema=schema,
        file_schema={"notes": {"file_type": "text", "config_key": "notes"}},
    )
    upload(agent, "notes.txt")
    vertex = {
        "parameters": {"text": "null", "point": [1.5, True], "key": "token"},
        "files": {"notes": "notes.txt"},
        "runtimes": {"local": {"replicas": 2, "parameters": {"text": None}}},
    }
    chain(agent, "rich", "rich", **vertex)
    content = agent("backend export rich")["content"]
    assert agent("backend", "apply", workspace.write("same.yml", content))["changed"] is False
    agent("backend", "apply", workspace.write("copy.yml", content.replace("name: rich", "name: richer")))
    assert shape(agent, "richer") == shape(agent, "rich")
    assert shape(agent, "rich")["vertices"][0]["parameters"]["text"] == "null"


def test_apply_reports_every_problem_and_changes_nothing(workspace, agent):
    workspace.write_component("good", "value")
    workspace.write_component("bad", "def process(value):\n    return value +")
    workspace.write(
        "faulty.yml",
        """
        name: faulty
        vertices:
          good: ./good
          bad: ./bad
          lost: no_such_component
          loud: {component: shout, parameters: {sufix: x}}
          count: count
        edges: [input -> count -> good -> output]
        """,
    )
    error = agent.fails("backend apply faulty.yml")
    assert set(error["fields"]) == {
        "./bad",
        "vertices.lost.component",
        "vertices.loud.parameters.sufix",
        "count -> good",
    }
    assert (
        agent.fails("backend get faulty")["code"] == agent.fails("component get good")["code"] == "not_found"
    )
    # Nor does one that fails only at its deploy step.
    workspace.write("half.yml", "name: half\nvertices: {good: ./good}\nedges: [input -> good]")
    assert agent.fails("backend apply half.yml --deploy")["code"] == "invalid"
    assert agent.fails("component get good")["code"] == "not_found"


def test_the_backend_profile_applies_but_publishes_no_folder(workspace, agent):
    workspace.write_component("folder", "value")
    wiring, file = workspace.agent("backend"), chain_file(workspace, "wired", "./folder")
    assert wiring.fails("backend", "apply", file)["code"] == "not_in_profile"
    agent("component publish folder")
    assert wiring("backend", "apply", file)["published"] == {}


def test_a_pulled_backend_applies_as_it_is_and_takes_an_edit(workspace, agent):
    for description in ("First", "Second"):
        publish(agent, "buggy", "value + '?'", description=description)
    chain(agent, "mended", "buggy@1", "--deploy")
    assert agent("backend pull mended")["folders"] == {"step": "buggy"}
    assert agent("backend apply mended --deploy")["changed"] is False
    workspace.write("printed.yml", agent.text("backend export mended"))
    assert agent("backend apply printed.yml")["changed"] is False
    main = workspace.folder / "mended/buggy/src/main.py"
    main.write_text(main.read_text().replace("?", "!"))
    agent("backend apply mended --deploy")
    assert call(agent, "mended", "a") == "a!"
    assert agent.fails("backend pull mended")["code"] == "conflict"


def test_a_file_named_by_its_path_is_stored_when_it_changes(workspace, agent):
    publish(agent, "table", "open(config.rows).read()", file_schema={"rows": {"file_type": "csv"}})
    for content, changed in (("a,b", True), ("a,b", False), ("c,d", True)):
        workspace.write("data/rows.csv", content)
        assert (
            chain(agent, "tabled", "table", "--deploy", files={"rows": "./data/rows.csv"})["changed"]
            is changed
        )
        assert call(agent, "tabled", "") == content
    assert agent("file list --query rows.csv")["count"] == 2


def test_the_same_apply_several_times_at_once_is_one_version_and_one_live_deployment(workspace, agent):
    workspace.write_component("raced", "value")
    file = chain_file(workspace, "raced", "./raced")
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: agent("backend", "apply", file, "--deploy"), range(3)))
    assert len({(each["revision"], each["deployment_id"]) for each in answers}) == 1
    assert len(agent("component versions raced")) == 1


def test_names(agent):
    assert agent("backend create 'Gru\u0308ße 🎉'")["name"] == "Grüße 🎉"
    assert agent("backend list --query GRÜSSE")["items"][0]["name"] == "Grüße 🎉"
    assert agent.fails("backend create 'Grüße 🎉'")["code"] == "conflict"
    for name in (" ", "a\x1b[31m", "bkd_0123456789"):
        assert agent.fails("backend", "create", name)["code"] == "invalid"
    assert code(agent.post("backend create", {"name": "a\0b"})) == "usage"
    _, body = agent.post("backend create", {"nmae": 1, "dry_run": "yes"})
    assert set(body["error"]["fields"]) == {"name", "nmae", "dry_run"}


def test_what_is_in_use_stays_and_the_rest_can_come_back(agent):
    version = publish(agent, "used")
    chain(agent, "user", "used")
    error = agent.fails("component delete used --yes")
    assert error["code"] == "in_use" and "backend user" in error["detail"]
    agent("backend delete user")
    asked = agent.fails("component delete used")
    assert (asked["code"], json.loads(asked["detail"])["id"]) == (
        "confirmation_required",
        version["component_id"],
    )
    agent(asked["suggestion"])
    assert [row["name"] for row in agent("trash list")["items"]] == ["used", "user"]
    needed = agent.fails("trash restore user")
    agent(needed["suggestion"])
    agent(agent.fails("backend get user")["suggestion"])
    assert agent("backend validate user")["valid"] is True
    assert agent.fails("component delete used --yes")["code"] == "in_use"
