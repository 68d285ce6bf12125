"""As much of a Kubernetes API server as `kubectl get` needs, with every answer made beforehand."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from bench import peers


@contextlib.contextmanager
def mocked(scratch: Path, names: list[str]) -> Iterator[dict[str, str]]:
    """The variables with which kubectl finds config maps of these names, and no other cluster."""
    variables = peers.environment(scratch) | {"KUBECONFIG": str(scratch / "kubeconfig")}
    answers: dict[str, bytes] = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            body = answers.get(self.path.partition("?")[0], b"")
            head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            # One write, or delayed acknowledgements would add 40 ms to kubectl's time.
            self.wfile.write(head % (b"200 OK" if body else b"404 Not Found", len(body)) + body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        (scratch / "kubeconfig").write_text(json.dumps(_config(f"http://127.0.0.1:{server.server_port}")))
        threading.Thread(target=server.serve_forever).start()
        try:
            # Some distributions of kubectl start a second binary if the server's version differs.
            own = subprocess.check_output(["kubectl", "version", "--client", "-o", "json"], env=variables)
            documents = _documents(names) | {"/version": json.loads(own)["clientVersion"]}
            answers.update({path: json.dumps(document).encode() for path, document in documents.items()})
            yield variables
        finally:
            server.shutdown()


def _config(url: str) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "mock", "cluster": {"server": url}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "namespace": "default"}}],
        "current-context": "mock",
    }


def _documents(names: list[str]) -> dict[str, Any]:
    resource = {"name": "configmaps", "kind": "ConfigMap", "namespaced": True, "verbs": ["get", "list"]}
    items = [
        {"metadata": {"name": name, "namespace": "default", "creationTimestamp": "2025-01-01T00:00:00Z"}}
        for name in names
    ]
    return {
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
        "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [resource]},
        "/api/v1/namespaces/default/configmaps": {
            "kind": "ConfigMapList",
            "apiVersion": "v1",
            "items": items,
        },
    }
