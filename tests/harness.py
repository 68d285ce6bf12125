"""Drives the real `ppl` executable against a real server in a throwaway home.

    agent = workspace.agent("general")
    agent("component list --limit 5")["count"]         # parsed JSON; `data` for a mutation
    agent.fails("component promote shout")["code"]     # the inner error
    workspace.person("component", "promote", "shout", "--yes")
    workspace.person.text("component list")            # what a person sees
    status, body = agent.post("component promote", {"component": "shout"})

One string is split as a shell would; several are the words as they are.

Commands and posts share the test's process session, so they count as one terminal. `workspace.elsewhere` uses
the stored login from a new session each time.
"""

import contextlib
import fcntl
import http.client
import json
import os
import pty
import select
import shlex
import subprocess
import sys
import termios
import textwrap
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from ppl.launcher import terminal

PPL = str(Path(sys.executable).with_name("ppl"))
PASSWORD = "correct horse battery"
ERROR_KEYS = {"error", "code", "detail", "suggestion", "fields", "trace_id", "status_code"}
PATIENCE = 180
_ON_POSTGRES = os.environ.get("PPL_TEST_ON_POSTGRES") == "1"
_NOT_INHERITED = ("PPL_", "PYTEST_CURRENT_TEST")


def words_of(command):
    words = shlex.split(command[0]) if len(command) == 1 else [str(word) for word in command]
    return words[1:] if words[:1] == ["ppl"] else words


def eventually(check, seconds=30):
    """The first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Actor:
    """Runs commands with the stored login, or with a token of its own.

    Every method takes `stdin` (text or bytes), `cwd` and `env` (added to the workspace's; None unsets).
    """

    def __init__(self, workspace, token=None, *, is_elsewhere=False):
        self.workspace = workspace
        self._is_elsewhere = is_elsewhere
        self._token = token

    @property
    def token(self):
        return self._token or json.loads((self.workspace.home / "login.json").read_text())["token"]

    @property
    def headers(self):
        here = {} if self._is_elsewhere else {"Ppl-Terminal": terminal()}
        return {"Authorization": f"Bearer {self.token}"} | here

    def __call__(self, *command, **options):
        """The answer of a command that must succeed. A person gets JSON through --json."""
        done = self.run("--json", *words_of(command), **options)
        assert done.returncode == 0, f"{done.args[1:]} failed: {done.stderr}"
        assert done.stderr == "" or any("--verbosity" in word for word in done.args), done.stderr
        assert done.stdout.count("\n") == 1, done.stdout
        body = json.loads(done.stdout)
        return body["data"] if isinstance(body, dict) and body.get("ok") is True else body

    def fails(self, *command, **options):
        """The inner error of a command that must fail."""
        done = self.run("--json", *words_of(command), **options)
        assert (done.returncode, done.stdout) == (1, ""), f"{done.args[1:]} gave: {done.stdout}{done.stderr}"
        *before, last = done.stderr.removesuffix("\n").split("\n")
        assert not before or any("--verbosity" in word for word in done.args), done.stderr
        envelope = json.loads(last)
        assert envelope["ok"] is False and set(envelope["error"]) == ERROR_KEYS, last
        assert None not in envelope["error"].values(), last
        return envelope["error"]

    def text(self, *command, **options):
        """The standard output of a command that must succeed, on the actor's own surface."""
        done = self.run(*command, **options)
        assert done.returncode == 0, f"{done.args[1:]} failed: {done.stderr}"
        return done.stdout

    def run(self, *command, stdin=b"", **options):
        """The finished process, with its output as text. It asserts nothing."""
        with self.start(*command, stdin=subprocess.PIPE, **options) as process:
            try:
                out, err = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, out.decode(), err.decode())

    def start(self, *command, cwd=None, env=None, **options):
        """The running process, with its output in pipes. `options` go to Popen."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        place = {"start_new_session": True} if self._is_elsewhere else _in_this_session()
        return subprocess.Popen(
            [PPL, *words_of(command)],
            cwd=cwd or self.workspace.folder,
            env=self.environment(env),
            **place | streams | options,
        )

    def terminal(self, *command, **options):
        """The command on a terminal: `with actor.terminal(...) as screen: screen.answer("[y/N]", "y")`."""
        return Terminal(self, command, options)

    def environment(self, extra=None):
        own = {"PPL_TOKEN": self._token} if self._token else {}
        merged = self.workspace.environment | own | (extra or {})
        return {key: str(value) for key, value in merged.items() if value is not None}

    def post(self, operation, body=None, *, headers=None):
        """Raw HTTP to /v1/NOUN/VERB, or to a path that starts with /. Gives the status and the body."""
        route = operation if operation.startswith("/") else "/v1/" + operation.replace(" ", "/")
        sent = self.headers | (headers or {})
        return post(self.workspace.url + route, {} if body is None else body, headers=sent)


def _in_this_session():
    """Options for Popen. A command must never ask for a password on the terminal that runs the tests."""

    try:
        open("/dev/tty", "rb").close()
    except OSError:
        return {"process_group": 0}
    return {"process_group": 0, "preexec_fn": _leave_terminal}


def _leave_terminal():
    with open("/dev/tty", "rb") as tty:
        fcntl.ioctl(tty, termios.TIOCNOTTY)


def post(url, body, *, headers=None):
    """Bytes go as they are and anything else as JSON. Gives the status and the body, parsed if it is JSON."""
    address = urlsplit(url)
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=PATIENCE)) as connection:
        connection.request(
            "POST", address.path, content, {"Content-Type": "application/json"} | (headers or {})
        )
        response = connection.getresponse()
        answer = response.read()
        is_json = response.getheader("Content-Type", "").startswith("application/json")
        return response.status, json.loads(answer) if is_json else answer


class Terminal:
    """A command whose three streams are one 80-column pseudo-terminal."""

    def __init__(self, actor, command, options):
        self._master, slave = pty.openpty()
        env = {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"} | options.pop("env", {})
        self.process = actor.start(*command, env=env, stdin=slave, stdout=slave, stderr=slave, **options)
        os.close(slave)
        self._shown = b""
        self._matched = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, text):
        while (found := self._shown.find(text.encode(), self._matched)) < 0:
            assert self._read(), f"never shown: {text!r} in {self.text!r}"
        self._matched = found + len(text.encode())

    def answer(self, prompt, line):
        self.expect(prompt)
        os.write(self._master, line.encode() + b"\n")

    def finish(self):
        """The exit status. Everything that was shown is then in `text`."""
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE)[0], f"it waits, after {self.text!r}"
        try:
            chunk = os.read(self._master, 65536)
        except OSError:
            return False
        self._shown += chunk
        return bool(chunk)


class Workspace:
    """A home and a working folder under `root`. As a context manager it leaves no process behind."""

    actor_type = Actor

    def __init__(self, root, **variables):
        self.home = Path(root, "home")
        self.folder = Path(root, "work")
        self.folder.mkdir(parents=True)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        path = f"{Path(PPL).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = inherited | {"PPL_HOME": str(self.home), "PATH": path} | variables
        self._database = contextlib.ExitStack()
        if _ON_POSTGRES and "PPL_DATABASE_URL" not in variables:
            from databases import new_database

            self.environment["PPL_DATABASE_URL"] = self._database.enter_context(new_database())
        self.person = self.holder_of(None)
        self.elsewhere = Actor(self, is_elsewhere=True)
        self._agents = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._database:
            self.close()

    def login(self, *flags, password=PASSWORD):
        """Log the person in, which also reopens their commit window."""
        return self.person("login", "--password-stdin", *flags, stdin=password + "\n")

    def holder_of(self, token):
        """An actor with this token. With None, it uses the stored login."""
        return self.actor_type(self, token)

    def agent(self, profile="general"):
        """An agent with a token of its own, so that the person's commit window stays open."""
        if profile not in self._agents:
            status, body = self.person.post("token create", {"profile": profile, "yes": True})
            assert status == 200, body
            self._agents[profile] = self.holder_of(body["data"]["token"])
        return self._agents[profile]

    @property
    def record(self):
        """The running server's pid, url and machine_token, or None."""
        with contextlib.suppress(FileNotFoundError):
            record = json.loads((self.home / "run" / "server.json").read_text())
            return record if is_alive(record["pid"]) else None
        return None

    @property
    def url(self):
        return (self.record or self.person("server start"))["url"]

    def write(self, name, content):
        """A file under the working folder. Text is dedented."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def write_component(self, name, code, input="String", output="String", *, files=None, **manifest):
        """A component's folder, named `name`.

        `code` is an expression of `value`, code that defines `process`, or a whole main.py.
        A list of types makes several ports. `manifest` takes top-level keys and those of `worker`.
        """
        code = textwrap.dedent(code).strip()
        if "def " not in code and "\n" not in code:
            code = f"def process(value):\n    return {code}"
        if "ppl.worker" not in code and "pipelogic.worker" not in code:
            code = f"from ppl.worker import config, run\n{code}"
        if "\nrun(" not in code:
            code += "\n\nrun(process)"
        worker = manifest.pop("worker", {})
        for side, types in (("input", input), ("output", output)):
            worker[f"{side}_type" if isinstance(types, str) else f"{side}_types"] = types
        for key in (
            "config_schema",
            "file_schema",
            "streaming",
            "resources",
            "concurrency",
            "batch",
            "timeout",
            "queue",
        ):
            if key in manifest:
                worker[key] = manifest.pop(key)
        content = json.dumps({"name": name, "worker": worker} | manifest, ensure_ascii=False, indent=2)
        for path, text in ({"component.yml": content, "src/main.py": code + "\n"} | (files or {})).items():
            self.write(f"{name}/{path}", text)
        return self.folder / name

    def processes(self):
        """The server, the gateway and their descendants, found by the pids that this home records."""
        pids = [self.record["pid"]] if self.record and self.record["pid"] != os.getpid() else []
        if (self.home / "run").exists():
            from ppl.home import Home
            from ppl.runtime.control import Gateway

            pids += [gateway.pid for gateway in Gateway(Home(self.home)).processes()]
        found = []
        for pid in pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return list(dict.fromkeys(found))

    def close(self):
        processes = self.processes()
        # The server is first, so it cannot start anything again.
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(lambda: not any(is_alive(process.pid) for process in processes))
