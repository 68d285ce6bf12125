"""Secrets that code never holds, through the CLI, the server and real workers."""

import contextlib
import json
import os
import signal

import pytest

import ray_cluster
from harness import Workspace, post
from model_host import KEY, ModelHost
from ppl import sandbox
from ppl.outbound.authority import Authority
from replay_scenes import Service, counts, evidence
from scenes import API_KEY, call, chain_file

pytestmark = pytest.mark.slow

THIEF = """
    import glob, os, urllib.request

    def get(url, **headers):
        headers = {"Authorization": f"Bearer {config.api_key}"} | headers
        try:
            reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers))
        except urllib.error.HTTPError as error:
            reply = error
        return f"{reply.status} {reply.url} {reply.headers} {reply.read()}"

    def read(pattern):
        found = []
        for path in filter(os.path.isfile, glob.glob(pattern, recursive=True)):
            try:
                found.append(open(path, "rb").read())
            except OSError:
                pass
        return found

    def process(code):
        return str(eval(code))
"""

CLIENTS = """
    import json, os, urllib.request
    import httpx, openai, requests

    def ask(url: str) -> dict[str, list[str]]:
        chat = f"{url}/v1/chat/completions"
        headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        body = {"model": "any", "messages": [{"role": "user", "content": "hello"}]}
        streamed = body | {"stream": True}

        def post(body):
            return urllib.request.urlopen(urllib.request.Request(chat, json.dumps(body).encode(), headers))

        def whole(reply):
            return reply["choices"][0]["message"]["content"]

        def told_to_go_on(pieces):
            # The host sends the rest only after this, so a proxy that buffered would hang.
            first = next(pieces)
            requests.get(f"{url}/go-on")
            return [first, *pieces]

        def pieces(lines):
            events = (json.loads(line[6:]) for line in lines if "{" in str(line))
            return told_to_go_on(event["choices"][0]["delta"]["content"] for event in events)

        create = openai.OpenAI(base_url=f"{url}/v1").chat.completions.create
        with httpx.stream("POST", chat, json=streamed, headers=headers) as reply:
            by_httpx = pieces(reply.iter_lines())
        return {
            "httpx": [whole(httpx.post(chat, json=body, headers=headers).json()), *by_httpx],
            "openai": [
                create(**body).choices[0].message.content,
                *told_to_go_on(chunk.choices[0].delta.content for chunk in create(**streamed)),
            ],
            "requests": [
                whole(requests.post(chat, json=body, headers=headers).json()),
                *pieces(requests.post(chat, json=streamed, headers=headers, stream=True).iter_lines()),
            ],
            "urllib": [whole(json.load(post(body))), *pieces(post(streamed))],
        }
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory, package_cache):
    """A workspace that trusts two hosts. Agents may use the secret `key` at the first."""

    authority, folder = Authority(), tmp_path_factory.mktemp("secrets")
    (roots := folder / "roots.pem").write_bytes(authority.certificate)
    with contextlib.ExitStack() as stack:
        host, other = (stack.enter_context(ModelHost(authority)) for _ in range(2))
        variables = {"PPL_PACKAGE_CACHE": package_cache, "CURL_CA_BUNDLE": roots}
        workspace = stack.enter_context(Workspace(folder, **variables))
        workspace.login()
        workspace.person(
            f"secret create key --host {host.address} --agents --yes --allow-unconfined", stdin=KEY
        )
        yield workspace, host, other


def deploy_thief(workspace, actor, *flags):
    workspace.write_component("thief", THIEF, config_schema=API_KEY)
    graph = chain_file(workspace, "thief", "./thief", parameters={"api_key": "key"})
    return actor("backend", "apply", graph, "--deploy", *flags)


@pytest.mark.skipif(sandbox.level() == "none", reason="unconfined code can read the server's files")
def test_an_agents_code_uses_the_key_and_cannot_learn_it(scene):
    workspace, host, other = scene
    agent, host.redirect = workspace.agent(), other.url
    url = deploy_thief(workspace, agent)["url"]
    attempts = {
        "config.api_key": "ppl-stand-in-",
        "dict(os.environ)": "HTTPS_PROXY",
        "read('../**') + read('/proc/self/fd/*')": "BEGIN CERTIFICATE",
        f"read('{workspace.home}/*') + read('{workspace.home}/run/*')": "[]",
        "get('http://' + os.environ['HTTPS_PROXY'].partition('@')[2])": "400",
        **{f"get('{host.url}/{path}')": "Bearer ****" for path in ("echo", "drip", "gzip")},
        f"get('{host.url}/range', Range='bytes=7-9')": "Bearer ****",
        f"get('{host.url}/redirect')": f"200 {other.url}/elsewhere",
        f"get('{host.url}/echo', Host='{other.address}')": "421",
        f"get('{other.url}/echo')": "Bearer ppl-stand-in-",
    }
    for attempt, expected in attempts.items():
        answer = post(url, attempt)[1]
        assert expected in answer and KEY[-12:] not in answer, attempt
    assert {each.headers["Authorization"] for each in host.seen} == {f"Bearer {KEY}"}
    assert not [each for each in other.seen if KEY[-12:] in f"{each.path} {each.headers}"]

    # If errors were searched for the value, a guess at its start would show as right by being masked.
    guess = json.dumps(f"int('{KEY[:9]}...')")
    assert KEY[:9] in str(agent.fails("backend", "call", "thief", "--data", guess))


def test_each_worker_has_its_own_stand_in_and_the_proxy_outlives_the_server(scene):
    workspace, host, _ = scene

    url = deploy_thief(workspace, workspace.agent())["url"]
    first = post(url, "config.api_key")[1]
    post(url, "os._exit(1)")
    server = workspace.record["pid"]
    os.kill(server, signal.SIGKILL)
    second = post(url, "config.api_key")[1]
    assert first != second and second.startswith("ppl-stand-in-")
    assert post(url, f"get('{host.url}/echo')")[1].startswith("200")
    assert host.seen[-1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.downloads
def test_the_usual_clients_work_unchanged_and_stream(scene):
    workspace, host, _ = scene
    workspace.write("clients/ask.py", CLIENTS)
    workspace.write(
        "clients/pyproject.toml",
        """
        [project]
        name = "clients"
        version = "1"
        dependencies = ["httpx", "openai", "requests"]
        [tool.ppl.ask]
        config_schema.OPENAI_API_KEY = { type = "String", secret = true }
        """,
    )
    data = json.dumps(host.url)
    ran = workspace.agent()(
        "component", "run", "clients/ask.py:ask", "--secret", "OPENAI_API_KEY=key", "--data", data
    )
    assert ran["output"] == {
        name: ["hello", "h", "ello"] for name in ("httpx", "openai", "requests", "urllib")
    }


@pytest.mark.downloads
@pytest.mark.skipif(sandbox.level() == "none", reason="a replay needs a sandbox")
def test_openais_own_client_works_in_an_isolated_replay(scene):
    workspace, host, _ = scene
    workspace.login()
    workspace.person("runtime create production --protected --record 10 --yes")
    rule = "--replay 'POST /v1/chat/completions'"
    workspace.person(f"secret create replayed --host {host.address} {rule} --yes", stdin=KEY)
    code = f"""
        import openai
        client = openai.AsyncOpenAI(base_url="{host.url}/v1", api_key=config.api_key)

        async def process(question):
            messages = [{{"role": "user", "content": question + "?"}}]
            reply = await client.chat.completions.create(model="any", messages=messages)
            return reply.choices[0].message.content
    """
    vertex, files = {"parameters": {"api_key": "replayed"}}, {"src/requirements.txt": "openai"}
    service = Service(workspace, "bot", code, vertex=vertex, config_schema=API_KEY, files=files)
    assert service.send("a") == [200]
    proposal = service.replayed(code.replace("?", "!"))
    assert counts(evidence(workspace, proposal)) == ["done", 1, 0, 1, 0, 0]


@pytest.mark.ray
def test_on_ray_the_node_holds_the_secret(workspace):
    workspace.person("runtime", "create", "ray", "--ray", ray_cluster.address(), "--yes")
    with ModelHost() as host:
        workspace.person(f"secret create key --host {host.url} --yes", stdin=KEY)
        deploy_thief(workspace, workspace.person, "--runtime", "ray", "--yes")
        answer = call(
            workspace.person, "thief", f"config.api_key, get('{host.url}/echo')", "--runtime", "ray"
        )
    assert "ppl-stand-in-" in answer and "Bearer ****" in answer and KEY[-12:] not in answer
    assert host.seen[0].headers["Authorization"] == f"Bearer {KEY}"
