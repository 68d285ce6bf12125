"""A web app whose worker is on a cluster."""

import hashlib

import httpx2
import pytest
from websockets.sync.client import connect

from web.projects import write_app

pytestmark = pytest.mark.ray


def test_requests_streams_and_sockets(on_ray):
    url = on_ray.person("deploy", write_app(on_ray, "bare", "bare") + ":app", "--runtime", "ray")["url"]
    body = bytes(range(256)) * 40_000
    assert httpx2.post(f"{url}/digest", content=body, timeout=120).json() == hashlib.sha256(body).hexdigest()
    with connect(url.replace("http", "ws", 1), max_size=None) as peer:
        peer.send(body)
        assert peer.recv() == body
    assert on_ray.person("backend call app --path /a")["output"]["body"]["state"] == {"started": True}
    on_ray.person("backend undeploy app")
