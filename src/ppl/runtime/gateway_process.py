"""Starts, finds and commands one of the gateway's processes."""

import contextlib
import io
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import psutil

from ppl import __version__
from ppl.errors import PplError
from ppl.home import Home, try_lock, write_private
from ppl.progress import Progress, silent
from ppl.runtime import allocator, commands
from ppl.runtime.address import Address, base_url
from ppl.runtime.reports import DeploymentHealth, GatewayInfo, Lane

_PATIENCE = 30


class _Report(msgspec.Struct):
    """The part of a `DeploymentHealth` that every release has."""

    state: str
    vertices: list[dict[str, Any]]

    @property
    def is_down(self) -> bool:
        return self.state == "running" and any(each.get("status") == "restarting" for each in self.vertices)


class GatewayProcess:
    def __init__(self, home: Home, folder: Path, lane: Lane, address: Address) -> None:
        self._home, self._lane, self._address = home, lane, address
        self._record = folder / f"{commands.FILE_STEMS[lane]}.json"
        self._log = home.logs / "gateway.log"

    def attach(self) -> GatewayInfo | None:
        with self._connection() as connection:
            return connection.info if connection else None

    def record(self) -> commands.Record | None:
        """That of the running process."""
        with self._connection() as connection:
            return connection.record if connection else None

    def is_foreign(self) -> bool:
        """Whether it runs, with another release or address."""
        record = self.record()
        return record is not None and (record.address, record.version) != (self._address, __version__)

    def current(self) -> GatewayInfo | None:
        """The running process. One of another release or address is ended instead."""
        with self._connection() as running:
            if running and (running.record.address, running.record.version) == (self._address, __version__):
                return running.info
        if running:
            self.shutdown()
        return None

    def spawn(self, public: Callable[[], socket.socket] | None, *, yields: bool = False) -> GatewayInfo:
        """The process inherits its lock and its listening sockets.

        So a taken port is reported here, and callers that arrive while it loads are not refused. In a
        restart, `public` gives a Unix socket, on which the port is sent later.
        """
        self._home.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._record.with_suffix(".lock").open("ab") as lock, contextlib.ExitStack() as opened:
            if _locked_in_time(lock):
                port = opened.enter_context(public()).fileno() if public else commands.NO_PORT
                control = opened.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
                self._write_record(control.getsockname()[1], yields)
                self._launch([port, control.fileno(), lock.fileno()])
        if info := self.attach():
            return info
        said = self._log.read_text("utf-8", "replace")[-2000:] if self._log.exists() else ""
        raise PplError(
            "unavailable", "The gateway did not start.", detail=said, suggestion="ppl server status"
        )

    def wait_if_dying(self) -> None:
        """A killed process stops answering a moment before it lets go of the port. Its lock goes last."""
        if not self.attach():
            with self._record.with_suffix(".lock").open("ab") as lock:
                _locked_in_time(lock)

    def shutdown(self) -> None:
        with self._connection() as connection:
            if not connection:
                return
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(connection.info.pid)
                with contextlib.suppress(OSError):
                    connection.send(commands.Shutdown())
                deadline = time.monotonic() + _PATIENCE
                while process.status() != psutil.STATUS_ZOMBIE:
                    if time.monotonic() > deadline:
                        process.kill()
                    time.sleep(0.01)

    def health(self) -> dict[str, DeploymentHealth]:
        answer = self.tell(commands.Health())
        return msgspec.msgpack.decode(answer, type=dict[str, DeploymentHealth]) if answer else {}

    def states(self) -> dict[str, str]:
        """Of its deployments, whatever its release. One whose workers keep failing is `down`."""
        with self._connection() as connection, contextlib.suppress(ConnectionError):
            if connection:
                reports = msgspec.msgpack.decode(
                    connection.ask(commands.Health(), silent), type=dict[str, _Report]
                )
                return {key: "down" if each.is_down else each.state for key, each in reports.items()}
        return {}

    def give_port(self, *, keeps: bool = False) -> socket.socket | None:
        """Its listening socket. With None, the process has ended, which frees the port."""
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as meeting:
            meeting.bind(f"{folder}/port")
            meeting.listen()
            try:
                self.ask(commands.HandOverPort(f"{folder}/port", keeps))
            except PplError:  # It has died since, or is of release 0.1.0.
                self.shutdown()
                self.wait_if_dying()
                return None
            with meeting.accept()[0] as channel:
                return socket.socket(fileno=socket.recv_fds(channel, 16, 1)[1][0])

    def ask(self, command: commands.Command, progress: Progress = silent) -> msgspec.Raw:
        if answer := self.tell(command, progress):
            return answer
        raise PplError(
            "unavailable",
            "The gateway is not running.",
            detail=f"Its log is {self._log}.",
            suggestion="Try again in a moment.",
        )

    def tell(self, command: commands.Command, progress: Progress = silent) -> msgspec.Raw | None:
        """Like `ask`, but gives None if the process is not running or ends meanwhile."""
        with self._connection() as connection, contextlib.suppress(ConnectionError):
            if connection and (
                connection.record.version == __version__ or isinstance(command, commands.LASTING)
            ):
                return connection.ask(command, progress)
        return None

    @contextlib.contextmanager
    def _connection(self) -> Iterator["_Connection | None"]:
        with socket.socket() as channel, channel.makefile("rb") as replies:
            try:
                record = msgspec.json.decode(self._record.read_bytes(), type=commands.Record)
                connection = _Connection(channel, replies, record)
            except (OSError, msgspec.DecodeError):
                connection = None
            yield connection

    def _write_record(self, control_port: int, yields: bool) -> None:
        record = commands.Record(
            control_port=control_port,
            secret=secrets.token_hex(32),
            instance=secrets.token_hex(8),
            url=base_url(self._home, self._address),
            address=self._address,
            version=__version__,
            yields=yields,
            retires_itself=True,
        )
        write_private(self._record, msgspec.json.encode(record))

    def _launch(self, descriptors: list[int]) -> None:
        arguments = [str(each) for each in (self._home.root, self._record.parent, self._lane, *descriptors)]
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ppl.runtime.gateway", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[each for each in descriptors if each != commands.NO_PORT],
                env=os.environ | allocator.VARIABLES,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, name="gateway reaper", daemon=True).start()


def _locked_in_time(lock: io.BufferedWriter) -> bool:
    """A process that has stopped answering holds its lock until it has exited."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if try_lock(lock.fileno()):
            return True
        time.sleep(0.02)
    return False


class _Connection:
    def __init__(self, channel: socket.socket, replies: io.BufferedReader, record: commands.Record) -> None:
        self._channel = channel
        self._replies = replies
        self.record = record
        channel.settimeout(_PATIENCE)
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel.connect(("127.0.0.1", record.control_port))
        channel.sendall(record.secret.encode())
        # A dead gateway's port may belong to another program by now, which must never be sent a plan.
        self.info: GatewayInfo = self._receive(GatewayInfo, at_most=4096)
        if self.info.instance != record.instance:
            raise ConnectionRefusedError
        channel.settimeout(None)

    def send(self, command: commands.Command) -> None:
        for part in commands.framed(command):
            self._channel.sendall(part)

    def ask(self, command: commands.Command, progress: Progress) -> msgspec.Raw:
        self.send(command)
        while True:
            match self._receive(commands.Reply):
                case commands.Said(channel, text):
                    progress(channel, text)
                case commands.Done(value):
                    return value
                case commands.Failed(envelope, ""):
                    raise PplError.from_envelope(envelope)
                case commands.Failed(envelope, deployment_id):
                    raise commands.CallFailed.of(envelope, deployment_id)

    def _receive(self, expected: Any, at_most: int = sys.maxsize) -> Any:
        (length,) = commands.LENGTH.unpack(self._read(commands.LENGTH.size))
        if length > at_most:
            raise ConnectionRefusedError
        return msgspec.msgpack.decode(self._read(length), type=expected)

    def _read(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data
