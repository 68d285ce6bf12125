"""States of a workspace that many end-to-end tests start from."""

import json

SUFFIX = {"suffix": {"type": "String", "default": "!"}}
API_KEY = {"api_key": {"type": "String", "secret": True}}


def publish(actor, name, code="value.upper()", *types, **manifest):
    return actor("component", "publish", actor.workspace.write_component(name, code, *types, **manifest))


def release(workspace, name, code="value.upper()", *types, **manifest):
    version = publish(workspace.agent(), name, code, *types, **manifest)
    return workspace.person("component", "promote", "--version", version["id"], "--yes")


def chain(actor, backend, component, *flags, **vertex):
    """Apply input -> step -> output. `vertex` takes the keys of a vertex in a backend file."""
    return actor("backend", "apply", chain_file(actor.workspace, backend, component, **vertex), *flags)


def chain_file(workspace, backend, component, **vertex):
    vertices = {"step": {"component": component} | vertex}
    content = {"name": backend, "vertices": vertices, "edges": ["input -> step -> output"]}
    return workspace.write(f"{backend}.yml", json.dumps(content))


def call(actor, backend, value, *flags):
    return actor("backend", "call", backend, "--data", json.dumps(value), *flags)["output"]


def upload(actor, name, content="one\ntwo\n", *flags, type="text", readme="Notes"):
    path = actor.workspace.write(name, content)
    return actor("file", "upload", path, "--type", type, "--readme", readme, *flags)


def application_folder(workspace, name, needs, page="<h1>Hello</h1>"):
    workspace.write(f"{name}/index.html", page)
    return workspace.write(f"{name}/application.json", json.dumps({"name": name, "needs": needs})).parent


def data(answer):
    """The data of a raw HTTP answer that must have succeeded."""
    status, body = answer
    assert status == 200, body
    return body["data"] if isinstance(body, dict) and "ok" in body else body


def code(answer):
    status, body = answer
    assert status == body["error"]["status_code"], body
    return body["error"]["code"]
