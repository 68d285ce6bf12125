"""The harness without a process for each command or for the server. It is for tests of rules.

    pytestmark = pytest.mark.in_process    # the fixtures `workspace` and `fresh` now give these

The CLI's `main` runs in the test's thread, and the real server in another thread. Components still run in
real workers. The real `ppl` is still started, and talks to that server, for `Actor.start`, `Actor.terminal`,
a command with `env`, and a command from another thread.

The server shares the test's pid and environment variables. So a test needs `harness.Workspace` if it stops
or kills the server, checks how a password is hashed, or has `ppl` run another program.
"""

import contextlib
import io
import logging
import os
import subprocess
import sys
import threading
from unittest import mock

import argon2

from harness import Actor, Workspace, eventually, words_of
from ppl.api.server import Run
from ppl.cli.main import main
from ppl.home import Home
from ppl.server.lifecycle import Server, start_logging


class InProcessActor(Actor):
    def run(self, *command, stdin=b"", cwd=None, env=None):
        # Variables such as LC_ALL act when a process starts. And only one thread can have this process's
        # streams and working folder.
        if env or threading.current_thread() is not threading.main_thread():
            return super().run(*command, stdin=stdin, cwd=cwd, env=env)
        words = words_of(command)
        given = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
        stdin, stdout, stderr = (io.TextIOWrapper(stream) for stream in (given, io.BytesIO(), io.BytesIO()))
        with (
            _variables(self.environment()),
            contextlib.chdir(cwd or self.workspace.folder),
            mock.patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr),
        ):
            status = main(words)
        return subprocess.CompletedProcess(["ppl", *words], status, _written(stdout), _written(stderr))


class InProcessWorkspace(Workspace):
    """Its server runs for as long as the `with` block."""

    actor_type = InProcessActor

    def __enter__(self):
        home = Home(self.home)
        for folder in (home.root, home.run):
            folder.mkdir(mode=0o700)
        with contextlib.ExitStack() as stack:
            stack.push(super().__exit__)
            stack.enter_context(_variables(os.environ | self.environment))
            stack.enter_context(_logging_to(home))
            stack.enter_context(_cheap_password_hashes())
            server = Server(home, Run(), idle_seconds=None)
            self.database = server._workspace.database
            # The server has taken the database's address, and no command needs it.
            self.environment.pop("PPL_DATABASE_URL", None)
            thread = threading.Thread(target=server.run, name="server", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            eventually(lambda: self.record)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


@contextlib.contextmanager
def _logging_to(home):
    """The server's log, beside pytest's own handlers. `start_logging` adds nothing where there are some."""
    with mock.patch.object(logging.root, "handlers", []):
        start_logging(home, to_stderr=False)
        (handler,) = logging.root.handlers
    logging.root.addHandler(handler)
    with contextlib.closing(handler):
        try:
            yield
        finally:
            logging.root.removeHandler(handler)


def _cheap_password_hashes():
    """A real hash is slow on purpose. A hash names its own cost, so checking one becomes quick as well."""
    cheapest = argon2.PasswordHasher.from_parameters(argon2.profiles.CHEAPEST)
    return mock.patch.object(argon2.PasswordHasher, "hash", cheapest.hash)


@contextlib.contextmanager
def _variables(wanted):
    """Touches only those that differ, since the server's threads are reading the others."""
    before = dict(os.environ)
    _change_variables(before, wanted)
    try:
        yield
    finally:
        _change_variables(wanted, before)


def _change_variables(old, new):
    for name in old.keys() - new.keys():
        os.environ.pop(name, None)
    os.environ.update(new.items() - old.items())


def _written(stream):
    stream.flush()
    return stream.buffer.getvalue().decode()
