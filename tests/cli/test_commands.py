"""Local steps and both surfaces, against a real server."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from harness import PPL
from ppl.api import deployment, file, proposal
from ppl.api.table import TABLE
from ppl.cli.deployments import deploy_and_call
from ppl.cli.pipeline import HANDLERS
from ppl.cli.steps import STEPS
from ppl.command.arguments import Options, steps_of
from ppl.command.parser import Invocation
from ppl.command.plain import is_plain
from ppl.docs import registry

pytestmark = pytest.mark.in_process

LOUD = "\x1b[31m[bold]Größe 🎉[/bold]"


@pytest.fixture(scope="module")
def agent(workspace):
    """With two backends deployed: `demo` shouts, and `echo` gives its bytes back."""
    agent = workspace.agent()
    agent("component init shout")
    workspace.write_component("same", "print('Größe 🎉') or value", "Bytes", "Bytes")
    for name, folder in (("demo", "shout"), ("echo", "same")):
        graph = f"name: {name}\nvertices:\n  v: ../{folder}\nedges: [input -> v -> output]\n"
        workspace.write(f"graphs/{name}.yml", graph)
        agent(f"backend apply graphs/{name}.yml --deploy")
    return agent


def test_data_from_anywhere(workspace, agent):
    workspace.write("in.json", '"grüß"\r\n'.encode("utf-16"))
    assert agent("backend call demo --data @in.json")["output"] == "GRÜSS!"
    assert agent("backend call demo --data -", stdin='"hi"')["output"] == "HI!"
    assert agent(agent.fails("backend call demo --data 'hi there'")["suggestion"])["output"] == "HI THERE!"
    assert agent.fails("backend call demo --data @nowhere")["code"] == "not_found"


def test_a_long_result_goes_to_a_file(workspace, agent):
    assert "truncated" not in agent("backend", "call", "demo", "--data", json.dumps("x" * 32_000))
    result = agent("backend", "call", "demo", "--data", json.dumps("x" * 40_000))
    assert "output" not in result and result["truncated"]["preview"].startswith('"XXX')
    assert json.loads(Path(result["truncated"]["path"]).read_text()) == "X" * 40_000 + "!"


def test_bytes_are_saved_raw(workspace, agent):
    content = workspace.write("in.bin", bytes(range(256))).read_bytes()
    assert Path(agent("backend call echo --file in.bin --output out.bin")["path"]).read_bytes() == content
    content = workspace.write("big.bin", content * 200).read_bytes()
    result = agent("backend call echo --file big.bin --output out.bin")
    assert "path" not in result and result["truncated"]["preview"] == "<binary data>"
    assert Path(result["truncated"]["path"]).read_bytes() == content
    shown = workspace.person.text("backend call echo --file big.bin")
    assert "AAEC" not in shown and Path(shown.split()[-1]).read_bytes() == content
    for actor in (agent, workspace.person):
        assert "Größe 🎉" in actor.text("backend logs echo", env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})


def test_users_text_stays_text(workspace, agent):
    readme = f"{LOUD}\n" * 400
    workspace.write("notes.txt", "note")
    workspace.write("about.md", readme.replace("\n", "\r\n").encode("utf-8-sig"))
    agent("file", "upload", "notes.txt", "--type", "text", "--readme", "@about.md")
    env = {"COLUMNS": "20", "FORCE_COLOR": "1", "LC_ALL": "C"}
    assert agent("file get notes.txt --fields read_me", env=env) == {"read_me": readme}
    shown = workspace.person.text("file get notes.txt", env=env)
    assert "\\x1b[31m[bold]Größe 🎉[/bold]" in shown and LOUD not in shown


def test_downloads_never_overwrite_unasked(workspace, agent):
    workspace.write("data/a/b.txt", "b")
    workspace.write("one.txt", "stored")
    agent("file upload data --type text --readme folder")
    agent("file upload one.txt --type text --readme file")
    assert Path(agent("file download data copy")["path"], "a/b.txt").read_text() == "b"
    assert agent.fails("file download data copy --yes")["code"] == "conflict"
    mine = workspace.write("one.txt", "mine")
    error = agent.fails("file download one.txt")
    assert mine.read_text() == "mine"
    agent(error["suggestion"])
    assert mine.read_text() == "stored"
    agent("file update one.txt --name one")
    assert agent("file download one again.txt")["name"] == "one"
    assert Path(agent("component pull shout pulled")["path"], "tests.yml").exists()


def test_an_agent_never_waits_for_input(agent):
    for command in ("secret create key", "user create someone", "component delete shout", "login"):
        with agent.start(command, stdin=subprocess.PIPE) as idle:
            assert idle.wait(60) == 1
    for command in ("secret create key", "backend call demo --data -"):
        with agent.terminal(command) as screen:
            assert screen.finish() == 1 and json.loads(screen.text)["ok"] is False
    closed = subprocess.run(
        ["sh", "-c", "ppl server status <&-"], env=agent.environment(), capture_output=True
    )
    assert json.loads(closed.stdout)["running"]


def test_a_refusal_leads_to_a_proposal_and_its_approval(workspace, agent):
    error = agent.fails("component promote --yes", cwd=workspace.folder / "shout")
    assert error["suggestion"] == "ppl proposal create --reason TEXT -- component promote"
    assert agent("proposal create --reason r -- component promote ./shout --dry-run")["dry_run"]
    assert agent("proposal list")["count"] == 0
    filed = agent(error["suggestion"].replace("TEXT", shlex.quote(LOUD)), cwd=workspace.folder / "shout")
    with workspace.person.terminal("proposal", "approve", filed["id"]) as screen:
        screen.expect("+def process(text):")
        screen.expect("  1. ")
        screen.answer("[y/N]", "y")
        assert screen.finish() == 0
    assert LOUD not in screen.text
    assert agent("proposal", "wait", filed["id"])["status"] == "approved"


def test_verbosity_streams_before_the_error(workspace, agent):
    workspace.write_component("broken", "def process(value:\n    pass")
    done = agent.run("component publish broken --verbosity build")
    *log, last = done.stderr.splitlines()
    assert log and json.loads(last)["error"]["code"] == "build_failed" and done.stdout == ""


def test_what_a_person_sees(workspace, agent):
    with workspace.person.terminal("deployment list") as screen:
        assert screen.finish() == 0
    assert all(row["id"] in screen.text for row in agent("deployment list")["items"])
    assert max(map(len, re.sub(r"\x1b\[[0-9;]*m", "", screen.text).splitlines())) <= 80
    assert "○ input\n│   String\n● v  shout v1" in workspace.person.text("backend get demo")
    assert workspace.person.text("backend export demo") == agent("backend export demo")["content"]


def test_people_get_names_and_whole_ids(workspace, agent):
    person, backend = workspace.person, agent("backend get demo")
    shown = person.text("backend get demo") + person.text("deployment list")
    assert agent("team", "get", backend["team_id"])["name"] in shown and backend["team_id"] not in shown
    assert shown.count(backend["id"]) == 1
    with person.terminal("audit list") as screen:
        assert screen.finish() == 0
    assert max(map(len, re.sub(r"\x1b\[[0-9;]*m", "", screen.text).splitlines())) <= 80
    for entry in agent("audit list")["items"]:
        assert all(
            word in screen.text for word in (entry["profile"], entry["trace_id"], *entry["target"].split())
        )


def test_a_person_sees_each_problem_once_and_in_order(workspace):
    workspace.write("faulty/component.yml", "name: faulty\nworker:\n  input_type: Strng\ncolour: red\n")
    shown = workspace.person.run("component promote faulty/").stderr
    assert re.findall(r"component.yml:(\d)", shown) == ["2", "3", "4"]


def test_a_misnamed_manifest_is_named(workspace, agent):
    workspace.write("misnamed/component.yaml", "")
    assert (
        agent.fails("component test misnamed")["suggestion"]
        == "mv misnamed/component.yaml misnamed/component.yml"
    )


def test_a_bug_on_import_has_the_one_shape(fresh):
    program = (
        "import sys; sys.modules['ppl.cli.main'] = None; from ppl.launcher import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", program], env=fresh.environment, capture_output=True)
    assert (done.returncode, json.loads(done.stderr)["error"]["code"]) == (1, "internal")


def test_following_logs(workspace, agent):
    with workspace.person.terminal("backend logs echo --follow") as screen:
        for _ in range(2):
            agent("backend call echo --data '\"\"'")
            screen.expect("Größe")
        assert screen.process.poll() is None


def test_bash_completes_names(workspace, agent):
    script = (
        'eval "$(ppl completion bash)"; COMP_WORDS=(ppl backend get de); COMP_CWORD=3; _ppl; echo $COMPREPLY'
    )
    assert subprocess.check_output(["bash", "-c", script], env=workspace.environment) == b"demo\n"


def test_the_shortcut_gives_the_same_bytes(workspace, agent):
    """The launcher runs with the full CLI made unimportable, so it cannot have fallen back."""
    shortcut = "import sys; sys.modules['ppl.cli'] = None; from ppl.launcher import main; sys.exit(main())"
    full = "import sys; from ppl.cli.main import main; sys.exit(main(sys.argv[1:]))"
    for command in (
        "component list --query SHOUT",
        "component versions shout --fields id,number",
        "backend get demo",
        "backend call demo --data '\"größe\"'",
        "backend create größe --dry-run --fields name",
        "component get missing",
        "component delete same",
        "component promote same",
        "secret create key",
        "backend deploy demo --dry-run --fields name,status",
        "--agent=backend whoami",
    ):
        outcomes = []
        for program in (shortcut, full):
            words = [sys.executable, "-c", program, *shlex.split(command)]
            done = subprocess.run(words, env=agent.environment(), capture_output=True)
            outcomes.append((done.returncode, done.stdout, re.sub(rb'"trace_id":"[^"]+"', b"", done.stderr)))
        assert outcomes[0] == outcomes[1], command


def test_no_command_with_a_local_part_takes_the_shortcut():
    assert {step for operation in TABLE.values() for step in steps_of(operation)} == set(STEPS)
    local = {*HANDLERS, *filter(steps_of, TABLE.values())}
    for operation in local - {deployment.CALL, deployment.LOGS, file.UPDATE, proposal.REVIEW}:
        # A deploy's local part is the call that --data asks for.
        values = {"data": "1"} if HANDLERS.get(operation) is deploy_and_call else {}
        assert not is_plain(Invocation(operation, [], values, Options())), operation.name


def test_mcp(workspace, agent):
    from mcp import Client, StdioServerParameters

    async def talk():
        parameters = StdioServerParameters(
            command=PPL, args=["mcp", "--profile", "general"], env=agent.environment(), cwd=workspace.folder
        )
        async with Client(parameters) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                body = json.loads(result.content[0].text)
                return body["error"]["code"] if result.is_error else body

            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            names = set(tools)
            assert "backend_apply" in names and not names & {
                "backend_add_vertex",
                "component_promote",
                "login",
            }
            assert "sealed" in client.instructions and len(client.instructions.encode()) < 2048
            assert len(json.dumps([tool.model_dump(exclude_none=True) for tool in tools.values()])) < 22_000
            # What is not listed is still served, by its own name and by the tool for any command.
            log = agent("backend operations demo")
            assert await call("backend_operations", backend="demo") == log
            assert await call("ppl", command=["backend", "operations", "demo"]) == log
            assert "--count" in (await call("ppl", command=["backend", "undo", "--help"]))["content"]
            for words in (["logout"], ["whoami", "--agent=human"], "whoami"):
                assert await call("ppl", command=words) == "usage"
            assert await call("ppl", command=["component", "promote", "same"]) == "sealed"
            assert await call("component_list", query="shout") == agent("component list --query shout")
            assert (await call("backend_call", backend="demo", data='"hi"'))["data"]["output"] == "HI!"
            assert await call("backend_call", backend="demo", data="-") == "usage"
            for data, output in (("hi there", "HI THERE!"), ('"7"', "7!"), ("", "!")):
                assert (await call("backend_call", backend="demo", data=data))["data"]["output"] == output
            assert await call("backend_call", backend="demo", data='{"cut') == "usage"
            for data in ({"a": [1]}, "7"):
                jsonschema.validate({"backend": "demo", "data": data}, tools["backend_call"].input_schema)
                assert await call("backend_call", backend="demo", data=data) == "type_mismatch"
            read_only = {name for name in names if tools[name].annotations.read_only_hint}
            assert "backend_get" in read_only and not read_only & {
                "component_get",
                "file_get",
                "proposal_get",
            }
            assert await call("backend_get", backend="--help") == "not_found"
            workspace.write("tool/app.py", "def double(n: int) -> int: return 2 * n")
            assert (await call("deploy", function="tool/app.py:double", dry_run=True))["data"]["published"]
            assert await call("whoami", agent="human") == "usage"
            assert await call("component_promote", component="same") == "sealed"

    asyncio.run(talk())


def test_the_python_clients_example(workspace, agent):
    code = registry.get("reference/python-client").content.split("```python\n")[1].split("```")[0]
    program = [sys.executable, "-c", code.replace('"demo"', '"scripted"')]
    said = subprocess.check_output(program, env=agent.environment(), cwd=workspace.folder, text=True)
    assert said.endswith("HI!\nsealed\n")
