"""No way of calling a function refuses a body that its pydantic model takes."""

import json

import pytest

from runtime.rig import ended, request

pytestmark = pytest.mark.slow

APP = """
    from decimal import Decimal
    from pydantic import BaseModel

    class Line(BaseModel):
        price: Decimal
        count: int

    def total(line: Line) -> Decimal:
        return line.price * line.count

    def guess(count: int):
        return {"price": 19.99, "count": float(count), "note": "ignored"}

    def word(count: int) -> str:
        return str(count)
"""
LINE = {"price": 19.99, "count": 3.0, "note": "ignored"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def url(workspace):
    workspace.write("app.py", APP)
    workspace.write("requirements.txt", "pydantic")
    workspace.write("tests.yml", f"total: [{{input: {json.dumps(LINE)}, expect: '59.97'}}]")
    return workspace.agent()("deploy app.py:total")["url"]


def test_the_commands(workspace, url):
    agent, body = workspace.agent(), json.dumps(LINE)
    assert agent("backend", "call", "total", "--data", body)["output"] == "59.97"
    assert agent("component", "run", "app.py:total", "--data", body)["output"] == "59.97"
    assert agent("component test app.py:total")["passed"] == 1
    for name, text in {"lines.jsonl": body, "lines.csv": "price,count,note\n19.99,3.0,ignored"}.items():
        output = workspace.folder / f"{name}.out"
        agent("backend", "call", "total", "--each", workspace.write(name, text), "--output", output)
        assert json.loads(output.read_text())["output"] == "59.97"


def test_the_protocols(url):
    job = request(url, json.dumps(LINE), JSON | {"Prefer": "respond-async"})
    assert ended(f"{url}/jobs/{job.json['id']}")["output"] == "59.97"

    parts = [f'--x\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in LINE.items()]
    form = request(url, "".join(parts) + "--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"})
    assert form.json == "59.97"

    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "total", "arguments": LINE}}
    assert request(f"{url}/mcp", json.dumps(call), JSON).json["result"]["structuredContent"] == {
        "output": "59.97"
    }
    described = request(f"{url}/openapi.json", method="GET").json["components"]["schemas"]["Input"]
    assert described["required"] == ["price", "count"]


def test_an_edge_is_typed_when_wired_and_its_values_are_left_to_the_model(workspace, url):
    def graph(first):
        vertices = f"{{a: {{component: ./app.py:{first}}}, b: {{component: ./app.py:total}}}}"
        return workspace.write(
            "graph.yml", f"name: {first}\nvertices: {vertices}\nedges: [input -> a, a -> b, b -> output]"
        )

    agent = workspace.agent()
    assert agent.fails("backend", "apply", graph("word"), "--deploy")["code"] == "type_mismatch"
    agent("backend", "apply", graph("guess"), "--deploy")
    assert agent("backend call guess --data 3")["output"] == "59.97"
