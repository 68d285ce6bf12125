import os
import shutil
import subprocess

import pytest

from package_hosts import Host, fill
from ppl import sandbox
from ppl.build.dependencies import LockOptions, prepare_dependencies
from ppl.build.environment import readable, variables
from ppl.build.lock import read_lock
from ppl.build.node import NodeState
from ppl.errors import PplError


@pytest.fixture
def no_settings(tmp_path, monkeypatch):
    """Nothing of this machine's own indexes, proxies or logins applies."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_", "PPL_PACKAGE_", "PPL_CONDA_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.fixture
def new_host(tmp_path):
    hosts = []

    def start(**options):
        hosts.append(Host(tmp_path / f"host{len(hosts)}", **options))
        return hosts[-1]

    yield start
    for host in hosts:
        host.shutdown()
        host.server_close()


@pytest.fixture
def index(no_settings, new_host, monkeypatch):
    """The server's own index."""
    host = new_host()
    monkeypatch.setenv("UV_DEFAULT_INDEX", host.index)
    return host


class Project:
    """A folder that is prepared again and again, each time with the lock of the time before."""

    def __init__(self, root):
        self.root, self.folder, self.lock, self.steps = root, root / "project", "", []
        self.node = NodeState(root / "node", lambda digest: None)
        fill(self.folder, {"app.py": ""})

    def prepare(self, files=None, *, entry="app.py", system_packages=(), **locks):
        fill(self.folder, files or {})
        self.steps.clear()
        options = LockOptions(**{"previous": self.lock, **locks})
        prepared = prepare_dependencies(
            self.folder,
            "digest",
            self.node,
            options,
            self._note,
            entry=entry,
            system_packages=system_packages,
        )
        self.lock, self.environment, self.warnings = prepared.lock, prepared.environment, prepared.warnings
        assert str(self.root) not in self.lock
        return read_lock(self.lock)

    def failure(self, files=None, **options):
        with pytest.raises(PplError) as caught:
            self.prepare(files, **options)
        return caught.value

    def move_to_a_new_node(self):
        """As on Ray, or after a restore: only the lock and the source come along."""
        self.folder = shutil.move(self.folder, self.root / "moved")
        self.node = NodeState(self.root / "other-node", lambda digest: None)
        self.environment = self.node.environment("digest", self.lock, unpacked=self.folder)

    def run(self, code):
        command = [self.environment / "bin/python", "-B", "-c", code]
        confined = sandbox.confined(command, read=[self.folder, *readable(self.environment)])
        given = variables(self.environment, self.folder)
        return subprocess.check_output(confined, cwd="/", env=given, text=True).strip()

    def version_of(self, module):
        return self.run(f"import {module}; print({module}.VERSION)")

    def _note(self, channel, text):
        if channel == "step":
            self.steps.append(text)


@pytest.fixture
def project(tmp_path, index):
    return Project(tmp_path)
