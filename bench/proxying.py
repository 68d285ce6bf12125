"""What the outbound proxy adds to a worker's request, on a kept TLS connection to a host on loopback."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.harness import Workspace, post
from tests.model_host import KEY, ModelHost

from bench.report import Row, check, figure, interleaved
from ppl.outbound.authority import Authority

_ROUNDS = 9
_BUDGET_MS = 2.0
# One worker makes both kinds of request. It is handed the real key for those that skip the proxy.
_CODE = """
    import base64, http.client, json, os, time
    from urllib.parse import urlsplit

    BODY = json.dumps({"messages": [{"content": "word " * 200}]}).encode()

    def process(key):
        if key:
            connection = http.client.HTTPSConnection(config.host)
        else:
            proxy = urlsplit(os.environ["HTTPS_PROXY"])
            login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
            connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
            connection.set_tunnel(config.host, headers={"Proxy-Authorization": f"Basic {login}"})
        headers, times = {"Authorization": f"Bearer {key or config.api_key}"}, []
        for _ in range(500):
            began = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", BODY, headers)
            reply = connection.getresponse().read()
            times.append((time.perf_counter() - began) * 1000)
            assert json.loads(reply)["choices"][0]["message"]["content"] == "word " * 200
        connection.close()
        return times[1:]
"""


def measure(scratch: Path) -> Iterator[Row]:
    authority = Authority()
    (roots := scratch / "roots.pem").write_bytes(authority.certificate)
    with ModelHost(authority) as host, Workspace(scratch, CURL_CA_BUNDLE=roots) as workspace:
        workspace.login()
        workspace.person(f"secret create key --host {host.address} --agents --yes", stdin=KEY)
        parameters = {
            "api_key": {"type": "String", "secret": True},
            "host": {"type": "String", "default": host.address},
        }
        workspace.write_component("ask", _CODE, "String", "[Double]", config_schema=parameters)
        graph = workspace.write(
            "ask.yml",
            """
            name: ask
            vertices: {ask: {component: ./ask, parameters: {api_key: key}}}
            edges: [input -> ask -> output]
            """,
        )
        url = workspace.person("backend", "apply", graph, "--deploy", "--yes")["url"]
        proxied, direct = interleaved(_ROUNDS, partial(_median, url, ""), partial(_median, url, KEY))
    added = [one - other for one, other in zip(proxied, direct, strict=True)]
    work = "Time that the proxy adds to a 1 KB request with a secret, on a kept TLS connection"
    note = f"without the proxy the request takes {figure(direct, 'ms')}"
    yield Row(work, "ms", added, "the budget", [_BUDGET_MS] * _ROUNDS, "at most", 1, note)


def _median(url: str, key: str) -> float:
    status, times = post(url, key)
    check("The status of the worker's answer", status, 200)
    return float(statistics.median(times))
