"""MCP through the TypeScript SDK, which checks results against formats, and holds numbers as doubles."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PPL

pytestmark = [
    pytest.mark.downloads,
    pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="Node.js is not installed"),
]

APP = """
    import tempfile
    from datetime import datetime, time
    from pathlib import Path

    def report() -> Path:
        path = Path(tempfile.mkdtemp(), "a b.csv")
        path.write_text("12")
        return path

    def count(n: int) -> int:
        return n + 1

    def swap(pair: tuple[int, str], box: tuple[tuple[float, float], ...]) -> tuple[str, int, list[float]]:
        return pair[1], pair[0], [x for x, _ in box]

    def moments(when: datetime) -> tuple[datetime, time]:
        return when, when.time()

    def hello() -> str:
        return "a\\u2028b"

    def greet(name: str | None = None) -> str:
        return f"hi {name}"
"""


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdk")
    install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run([*install, "@modelcontextprotocol/sdk@1"], check=True, capture_output=True)
    script = shutil.copy(Path(__file__).with_name("mcp_client.mjs"), folder)

    def use(*calls, **server):
        plan = server | {"calls": [{"name": name, "arguments": given} for name, given in calls]}
        done = subprocess.run(["node", script], input=json.dumps(plan), capture_output=True, text=True)
        # The SDK warns there of a format that it does not know.
        assert (done.returncode, done.stderr) == (0, "")
        answer = json.loads(done.stdout)
        check_for_model_apis(answer["tools"])
        return answer["tools"], answer["results"]

    return use


def check_for_model_apis(schema):
    if isinstance(schema, dict):
        assert schema.get("type") != "array" or "items" in schema, schema
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            check_for_model_apis(part)
    assert not isinstance(schema, int | float) or abs(schema) <= 2**53


def deployed(workspace, name):
    workspace.write("app.py", APP)
    return workspace.agent()("deploy", f"app.py:{name}")


@pytest.mark.parametrize(
    ("name", "given", "output"),
    [
        ("count", {"n": 6}, 7),
        ("swap", {"pair": [1, "a"], "box": [[0.5, 1]]}, ["a", 1, [0.5]]),
        ("moments", {"when": "2024-05-17T09:30:00"}, ["2024-05-17T09:30:00", "09:30:00"]),
        ("hello", {}, "a\u2028b"),
        ("greet", {}, "hi None"),
    ],
)
def test_a_function_is_listed_and_called(workspace, sdk, name, given, output):
    (tool,), (result,) = sdk((name, given), url=deployed(workspace, name)["url"] + "/mcp")
    assert tool["inputSchema"]["required"] == list(given)
    assert result["structuredContent"] == {"output": output}


def test_a_returned_file_is_a_resource(workspace, sdk):
    _, (result,) = sdk(("report", {}), url=deployed(workspace, "report")["url"] + "/mcp")
    resource = {"uri": "file:///a%20b.csv", "mimeType": "text/csv", "blob": "MTI="}
    assert result["content"] == [{"type": "resource", "resource": resource}]
    assert result["structuredContent"] == {"output": "MTI="}


def test_a_key_past_its_rate_gets_json_rpc(workspace, sdk):
    deployed(workspace, "hello")
    url = workspace.person("key create hello --name slow --rate 1/h --yes")["url"]
    _, (_, refusal) = sdk(("hello", {}), ("hello", {}), url=f"{url}/mcp")
    body = json.loads(refusal["message"][refusal["message"].index("{") :])
    assert (refusal["code"], body["jsonrpc"], body["error"]["data"]["code"]) == (429, "2.0", "rate_limited")


def test_every_command_is_listed_and_can_be_called(workspace, sdk):
    deployed(workspace, "hello")
    program = {"command": str(PPL), "args": ["mcp", "--all-tools"], "env": workspace.agent().environment()}
    calls = [("status", {}), ("backend_call", {"backend": "hello"}), ("backend_get", {"backend": "absent"})]
    tools, results = sdk(*calls, program=program)
    status, called, refused = (json.loads(*result["content"][0]["text"].splitlines()) for result in results)
    assert len(tools) > 50 and status["profile"] == "general"
    assert (called["data"]["output"], refused["error"]["code"]) == ("a\u2028b", "not_found")
