"""PATH.py:NAME as a component: tried, deployed, wired, proposed and pulled."""

import pytest

from harness import post
from scenes import call, code, data, upload

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

GREETER = """
from pathlib import Path

class Greeter:
    "Greets by name."
    def __init__(self, names: Path, key: str, times: int = 1):
        self.text = (names.read_text() + key[-2:]) * times
    def __call__(self, name: str) -> str:
        return self.text + name
"""


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --yes")
    workspace.person("secret create token --agents --yes", stdin="hunter42")
    return workspace.agent()


def function(workspace, name, body="text.upper()", file="app.py"):
    """Writes a project of its own, and gives the function's PATH.py:NAME."""
    workspace.write(f"{name}/{file}", f"def {name}(text: str) -> str:\n    return {body}\n")
    return f"{name}/{file}:{name}"


def test_a_function_is_served_and_only_a_change_deploys_it_again(workspace, agent):
    first = agent("deploy", function(workspace, "shout"))
    assert (first["name"], post(first["url"], "hi")) == ("shout", (200, "HI"))
    workspace.write("shout/notes.ipynb", "{}")
    same = agent("deploy shout/app.py:shout")
    assert (same["changed"], same["published"], same["deployment_id"]) == (False, {}, first["deployment_id"])
    assert agent("deploy shout/app.py:shout --upgrade")["published"] == {}

    shown = workspace.person.text("deploy", function(workspace, "shout", "text * 2"))
    assert first["url"] in shown and "ppl backend call shout" in shown
    assert post(first["url"], "hi") == (200, "hihi")
    other = agent("deploy shout/app.py:shout --name echo")
    assert (other["name"], other["published"]) == ("echo", {})
    assert workspace.person("component promote shout/app.py:shout --yes")["number"] == 2


def test_batches_are_unseen_by_callers_and_not_for_state(workspace, agent):
    workspace.write(
        "sizes/app.py", "def sizes(texts: list[str]) -> list[int]:\n    return [*map(len, texts)]"
    )
    assert post(agent("deploy sizes/app.py:sizes")["url"], ["ab"]) == (200, [2])
    workspace.write("sizes/pyproject.toml", "[tool.ppl.sizes]\nbatch = {size = 32, wait = '1ms'}")
    assert post(agent("deploy sizes/app.py:sizes --name batched")["url"], "abc") == (200, 3)


def test_a_class_gets_values_that_later_deploys_keep(workspace, agent):
    workspace.write("greet/app.py", GREETER)
    workspace.write(
        "greet/pyproject.toml", "[tool.ppl.Greeter]\nconfig_schema.key = {type='String', secret=true}"
    )
    upload(agent, "names.txt", "dear ")
    missing = agent.fails("deploy greet/app.py:Greeter")
    assert set(missing["fields"]) == {"key", "names"}
    assert missing["suggestion"] == "ppl --json deploy greet/app.py:Greeter --secret key=NAME"
    assert "--secret key=NAME" in agent.fails("deploy greet/app.py:Greeter --param key=plain")["error"]

    agent("deploy greet/app.py:Greeter --secret key=token --bind names=names.txt --param times=2")
    assert call(agent, "Greeter", "Ada") == "dear 42dear 42Ada"
    assert agent("backend get greeter")["description"] == "Greets by name."

    workspace.write("titles.txt", "Dr ")
    assert (
        agent("deploy greet/app.py:Greeter --bind names=./titles.txt --data '\"A\"'")["output"]
        == "Dr 42Dr 42A"
    )
    assert list(agent.fails("deploy greet/app.py:Greeter --bind names=./greet")["fields"]) == ["--bind"]
    agent("backend undo greeter")

    workspace.write("greet/app.py", GREETER.replace(", times: int = 1", "").replace(" * times", ""))
    workspace.write("greet/tests.yml", "- {input: '!', files: {names: tests.yml}}")
    agent("backend change-parameter greeter greeter key --unset")
    again = agent("deploy greet/app.py:Greeter --secret key=token --runtime local")
    assert again["warnings"][0] == "greeter no longer takes times, so its setting was dropped."
    assert call(agent, "greeter", "Ada") == "dear 42Ada"
    assert list(agent("backend get greeter")["vertices"][0]["runtimes"]["local"]["parameters"]) == ["key"]


def test_the_functions_of_a_project_are_wired_tested_and_pulled(workspace, agent):
    workspace.write("text/requirements.txt", "")
    workspace.write("text/shared.py", "SEPARATOR = ' '\n")
    workspace.write(
        "text/steps/words.py",
        """
        from shared import SEPARATOR
        def split(text: str) -> list[str]: return text.split(SEPARATOR)
        def count(words: list[str]) -> int: return len(words)
        """,
    )
    workspace.write("text/steps/tests.yml", "split: [{input: a b, expect: [a, b]}]")
    graph = "name: words\nedges: input -> a -> b -> output\n"
    graph += "vertices: {a: steps/words.py:split, b: steps/words.py:%s}"
    workspace.write("text/backend.yml", graph % "split")
    assert agent.fails("backend apply text")["code"] == "type_mismatch"
    workspace.write("text/backend.yml", graph % "count")
    assert workspace.agent("backend").fails("backend apply text")["code"] == "not_in_profile"
    assert set(agent("backend apply text --deploy")["published"]) == {"split", "count"}
    assert call(agent, "words", "a b c") == 3
    split, count = (agent(f"component get {name} --version 1") for name in ("split", "count"))
    assert split["digest"] == count["digest"]
    assert (split["tests"]["passed"], count["tests"]["passed"]) == (1, 0)

    assert agent("backend pull words")["folders"] == {"a": "split", "b": "split"}
    assert workspace.agent("backend")("backend apply words")["changed"] is False
    source = agent("component pull count counting")["source"]
    assert agent("component", "run", source, "--data", '["x"]')["output"] == 1

    taken = agent.fails("deploy text/steps/words.py:count --name words")
    assert (taken["code"], taken["suggestion"].split()[-1]) == ("conflict", "words_2")
    workspace.write("text/shared.py", "SEPARATOR = ','\n")
    assert agent.fails("component test text/steps/words.py:split")["code"] == "test_failed"


def test_a_deploy_to_production_is_proposed_as_the_error_suggests(workspace, agent):
    error = agent.fails("deploy", function(workspace, "serve"), "--runtime", "production")
    assert error["code"] == "sealed" and agent.fails("component get serve")["code"] == "not_found"
    unreleased = workspace.person.fails("deploy serve/app.py:serve --runtime production --yes")
    assert (unreleased["code"], unreleased["suggestion"]) == ("invalid", error["suggestion"])
    proposal = agent(error["suggestion"])
    assert "runs app.py:serve" in workspace.person.text("proposal", "get", proposal["id"])
    function(workspace, "serve", "'changed after it was shown'")
    workspace.person("proposal", "approve", proposal["id"], "--yes")
    assert call(workspace.person, "serve", "hi") == "HI"
    unsealed = agent.fails("proposal create --reason r -- deploy serve/app.py:serve --runtime local")
    assert unsealed["suggestion"] == "ppl deploy serve/app.py:serve --runtime local"
    assert len(agent("component versions serve")) == 1


def test_a_parameter_in_capitals_is_an_environment_variable(workspace, agent):
    workspace.write(
        "env/app.py", "import os\ndef read(n: int = int(os.environ['N'])) -> str: return os.environ['N']"
    )
    workspace.write("env/pyproject.toml", "[tool.ppl.read]\nconfig_schema.N = {type = 'Int64'}")
    assert "N" in agent.fails("component run env/app.py:read --data 1 --param N=x")["fields"]
    assert agent("component run env/app.py:read --data 1 --param N=7")["output"] == "7"


def test_a_component_folder_is_deployed_too(workspace, agent):
    workspace.write_component("add", "def process(a, b): return a + b", ["Int64", "Int64"], "Int64")
    assert post(agent("deploy add")["url"], {"0": 1, "1": 2}) == (200, 3)


def test_a_file_that_was_left_out_is_named(workspace, agent):
    workspace.write("model/.gitignore", "weights/\n")
    workspace.write("model/weights/w.txt", "7")
    entry = function(workspace, "model", "open('weights/w.txt').read()")
    assert "add !weights to .pplignore" in agent.fails("component", "run", entry, "--data", '""')["detail"]
    workspace.write("model/.pplignore", "!weights\n")
    assert agent("component", "run", entry, "--data", '""')["output"] == "7"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("deploy slip/app.py", "deploy slip/app.py:slip"),
        ("deploy slip.app:slip --name x", "deploy slip/app.py:slip --name x"),
        ("component test slip/app.py::slip", "component test slip/app.py:slip"),
        ("deploy demo --runtime local", "backend deploy demo --runtime local"),
    ],
)
def test_a_slip_is_mended(workspace, agent, typed, meant):
    function(workspace, "slip")
    assert agent.fails(typed)["suggestion"] == f"ppl --json {meant}"


@pytest.mark.parametrize("entry", ["../app.py:f", "/app.py:f", "app.py", "absent.py:f"])
def test_an_entry_outside_the_upload_is_refused(agent, entry):
    empty = data(agent.post("/v1/component/test/upload", bytes(1024)))["upload"]
    assert code(agent.post("component test", {"package": empty, "entry": entry})) == "invalid"


def test_callers_of_a_protected_runtime_get_a_trace_id_that_finds_the_traceback(workspace, agent):
    entry = function(workspace, "fragile", "{}['private ' + text]")
    status, reply = post(agent("deploy", entry)["url"], "a")
    assert status == 500 and "KeyError: 'private a'" in reply["error"]["detail"]

    workspace.person("component promote", entry, "--yes")
    url = workspace.person("backend deploy fragile --runtime production --yes")["url"]
    status, reply = post(url, "b")
    assert (status, reply["error"]["code"]) == (500, "component_error")
    assert "private" not in str(reply) and "app.py" not in str(reply)
    logged = [line["text"] for line in workspace.person("backend logs fragile --runtime production")]
    found = "\n".join(line for line in logged if f"trace_id={reply['error']['trace_id']} " in line)
    assert 'File "app.py", line 2' in found and "KeyError: 'private b'" in found
    # A caller's own mistake is still explained.
    assert post(url, 1)[1]["error"]["fields"] == {"body": "expected String, found 1"}


def test_a_project_that_holds_a_token_is_not_sent(workspace, agent):
    workspace.write("leaky/app.py", "def leak(text: str) -> str: return text")
    workspace.write("leaky/tests.yml", "leak: [{input: a, expect: a}]")
    workspace.write("leaky/ci.sh", f"export PPL_TOKEN={agent.token}")
    error = agent.fails("deploy leaky/app.py:leak")
    assert (error["code"], error["error"][:23]) == ("invalid", "ci.sh holds a ppl token")
    assert agent.token not in str(error)
    workspace.write("leaky/.pplignore", "ci.sh")
    assert agent("deploy leaky/app.py:leak")["tests_passed"] == 1


@pytest.mark.parametrize(("name", "file_type"), [("codes.CSV", "csv"), ("codes.dat", "binary")])
def test_a_file_bound_by_its_path_is_typed_by_its_ending(workspace, agent, name, file_type):
    code = "from pathlib import Path\nclass Codes:\n    def __init__(self, table: Path): ...\n"
    workspace.write("codes/app.py", code + "    def __call__(self, text: str) -> str: return text")
    workspace.write(name, "a,b")
    agent(f"deploy codes/app.py:Codes --bind table=./{name}")
    assert agent(f"file get {name}")["type"] == file_type
    refused = agent.fails(f"backend add-file codes codes ./{name}")
    assert refused["suggestion"] == f"ppl file upload ./{name} --type {file_type} --readme TEXT"


def test_a_case_that_expects_nothing_is_not_said_to_pass(workspace):
    workspace.write("lax/app.py", "def lax(text: str) -> str: return text")
    workspace.write("lax/tests.yml", "lax: [{input: a}]")
    assert "1 test(s) ran without a fault" in workspace.person.text("deploy", "lax/app.py:lax")
