"""Builds plans from a few lines of component code, and deploys them on a real gateway."""

import http.client
import io
import itertools
import json
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.sync.client import connect

from ppl import limits
from ppl.archive import pack
from ppl.errors import PplError
from ppl.runtime.control import Gateway
from ppl.runtime.logs import read_log
from ppl.runtime.plan import DeploymentPlan, OutputPlan, VertexPlan, WorkerPlan
from ppl.runtime.policy import Policy
from ppl.runtime.routes import EndpointRoute, Key, Routes, Target

PRELUDE = "import os, signal, subprocess, sys, time\nfrom ppl.worker import config, run\n"
_numbers = itertools.count()


def store(home, files):
    """Pack `files` as a folder, put it among the home's blobs, and give its digest."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        packed = io.BytesIO()
        digest = pack(Path(folder), packed, limits.PACKAGE, ignore=False)
    home.blobs.mkdir(parents=True, exist_ok=True)
    (home.blobs / digest).write_bytes(packed.getvalue())
    return digest


def worker_plan(home, code, extra=None, **options):
    digest = store(home, {"src/main.py": PRELUDE + textwrap.dedent(code), **(extra or {})})
    return WorkerPlan(**{"digest": digest, "lock": "", "cache": "tests", **options})


def builtin(kind, sources, takes, gives, name=None, **config):
    return VertexPlan(
        name=name or kind,
        builtin=kind,
        sources=sources,
        input_types=takes,
        output_types=[gives],
        config=config,
    )


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def failure(action, *arguments, **options):
    with pytest.raises(PplError) as caught:
        action(*arguments, **options)
    return caught.value


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def open_request(url, body=None, headers=None, method="POST"):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request(method, url.removeprefix(f"http://{parts.netloc}"), body, headers or {})
    return connection


def request(url, body=None, headers=None, method="POST"):
    connection = open_request(url, body, headers, method)
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read())
    connection.close()
    return reply


def ended(location):
    """The job, once it has ended."""

    def read():
        job = request(location, method="GET").json
        return job.get("status") in ("succeeded", "failed", "cancelled") and job

    return eventually(read)


def websocket(url):
    return connect(url.replace("http", "ws", 1), proxy=None, max_size=None)


class Rig:
    def __init__(self, home):
        self.home = home
        self.gateway = Gateway(home)

    def vertex(
        self, code, name="v", sources=("input",), takes="Int64", gives="Int64", config=None, **options
    ):
        """`config` maps each key to its type and value. Other options go to the worker's plan."""
        return VertexPlan(
            name=name,
            worker=worker_plan(self.home, code, **options),
            sources=list(sources),
            input_types=[takes] * len(sources) if isinstance(takes, str) else takes,
            output_types=[gives] if isinstance(gives, str) else gives,
            config={key: value for key, (_, value) in (config or {}).items()},
            config_types={key: type_ for key, (type_, _) in (config or {}).items()},
        )

    def plan(self, *vertices, outputs=None, **options):
        """The last vertex feeds the output, unless `outputs` maps ports to sources."""
        inputs, types = {}, {}
        for vertex in vertices:
            fed = zip(vertex.sources, vertex.input_types, strict=True)
            inputs |= {source: type_ for source, type_ in fed if source.split(".")[0] == "input"}
            types |= {f"{vertex.name}.{port}": type_ for port, type_ in enumerate(vertex.output_types)}
        outputs = outputs or {"output": f"{vertices[-1].name}.0"}
        return DeploymentPlan(
            id=f"dep_{next(_numbers)}",
            vertices=list(vertices),
            inputs=inputs,
            outputs={port: OutputPlan(source=source, type=types[source]) for port, source in outputs.items()},
            **options,
        )

    def deploy(self, *vertices, timeout=60, replicas=None, lane="drafts", **options):
        plan = self.plan(*vertices, **options)
        self.gateway.start(plan, timeout, policy=Policy(replicas=replicas or {}), lane=lane)
        return Deployed(self, plan.id)


@dataclass
class Deployed:
    rig: Rig
    id: str

    def __call__(self, value):
        return json.loads(bytes(self.rig.gateway.call(self.id, json.dumps(value).encode()).output))

    def health(self, index=0):
        return self.rig.gateway.health()[self.id].vertices[index]

    def log(self):
        return [line.text for line in read_log(self.rig.home, self.id)]

    def route(self, key="key"):
        return EndpointRoute(id=key, name="demo", keys=[Key.of(key)], targets=[Target(self.id)])

    def expose(self, key="key"):
        self.rig.gateway.set_routes(Routes(endpoints=[self.route(key)]))
        return self.rig.gateway.url(key)
