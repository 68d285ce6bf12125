"""The control plane's handle on the gateway process. It keeps no state, so any thread may use it."""

import contextlib
import fcntl
import io
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec
import psutil

from ppl import __version__, limits
from ppl.errors import PplError
from ppl.home import Home, write_private
from ppl.progress import Progress, silent
from ppl.runtime import allocator, commands
from ppl.runtime.address import Address, base_url, listen
from ppl.runtime.plan import DeploymentPlan, Routes
from ppl.runtime.reports import CallResult, DeploymentHealth, GatewayInfo
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import to_shape

__all__ = ["Address", "CallResult", "DeploymentHealth", "Gateway", "GatewayInfo"]

_PATIENCE = 30


class Gateway:
    """Only `ensure` starts the process. With none running, `start`, `set_routes` and `call` are
    `unavailable`, `health` is empty, and `stop` and `shutdown` have nothing to do."""

    def __init__(self, home: Home, address: Address = Address()) -> None:  # noqa: B008 (it is frozen)
        self._home = home
        self._address = address
        self._log = home.logs / "gateway.log"

    def url(self, key: str, kind: Literal["endpoint", "application"] = "endpoint") -> str:
        path = f"/e/{key}" if kind == "endpoint" else f"/a/{key}/"
        return base_url(self._home, self._address) + path

    def attach(self) -> GatewayInfo | None:
        with self._connection() as connection:
            return connection.info if connection else None

    def ensure(self) -> GatewayInfo:
        """The running gateway, or a new one. One of another release or address is replaced."""
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with self._connection() as running:
                if running and (running.record.address, running.record.version) == (
                    self._address,
                    __version__,
                ):
                    return running.info
            if running:
                self.shutdown()
            elif self._spawn():
                if info := self.attach():
                    return info
                break
            time.sleep(0.02)
        said = self._log.read_text("utf-8", "replace")[-2000:] if self._log.exists() else ""
        raise PplError(
            "unavailable", "The gateway did not start.", detail=said, suggestion="ppl server status"
        )

    def shutdown(self) -> None:
        """Return once the gateway and every worker are gone."""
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

    def start(self, plan: DeploymentPlan, timeout: float, progress: Progress = silent) -> None:
        """Return when every vertex is ready, or raise `deploy_failed` with nothing left running."""
        shapes = {text: to_shape(parse_type(text)) for text in _type_texts(plan)}
        self._ask(commands.Start(plan, shapes, timeout), progress)

    def set_routes(self, routes: Routes) -> None:
        self._ask(commands.SetRoutes(routes))

    def stop(self, deployment_id: str, drain: float | None = None) -> None:
        """Let calls finish for `drain` seconds (by default, the longest vertex timeout), then end it."""
        with self._connection() as connection, contextlib.suppress(OSError):
            if connection:
                connection.ask(commands.Stop(deployment_id, drain), silent)

    def health(self) -> dict[str, DeploymentHealth]:
        with self._connection() as connection, contextlib.suppress(OSError):
            if connection:
                answer = connection.ask(commands.Health(), silent)
                return msgspec.msgpack.decode(answer, type=dict[str, DeploymentHealth])
        return {}

    def call(self, deployment_id: str, body: bytes, raw: bool = False, trace: bool = False) -> CallResult:
        limits.CALL_BODY.check(len(body), "The call's body")
        answer = self._ask(commands.Call(deployment_id, body, raw, trace))
        called = msgspec.msgpack.decode(answer, type=commands.Called)
        return CallResult(
            output=msgspec.Raw(called.output), output_type=called.output_type, trace=called.trace
        )

    def _ask(self, command: commands.Command, progress: Progress = silent) -> msgspec.Raw:
        with self._connection() as connection, contextlib.suppress(ConnectionError):
            if connection:
                return connection.ask(command, progress)
        raise PplError(
            "unavailable",
            "The gateway is not running.",
            detail=f"Its log is {self._log}.",
            suggestion="Try again in a moment.",
        )

    @contextlib.contextmanager
    def _connection(self) -> Iterator["_Connection | None"]:
        with socket.socket() as channel, channel.makefile("rb") as replies:
            try:
                stored = (self._home.run / commands.RECORD_FILE).read_bytes()
                connection = _Connection(channel, replies, msgspec.json.decode(stored, type=commands.Record))
            except (OSError, msgspec.DecodeError):
                connection = None
            yield connection

    def _spawn(self) -> bool:
        """Start the process, unless one holds the lock.

        It inherits the lock and both listening sockets, so a taken port is reported here, and callers that
        arrive while it loads wait instead of being refused.
        """
        for folder in (self._home.run, self._home.logs):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._home.run / commands.LOCK_FILE).open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            with (
                listen(self._home, self._address) as public,
                socket.create_server(("127.0.0.1", 0), backlog=1024) as control,
                self._log.open("ab") as log,
            ):
                self._write_record(control.getsockname()[1])
                self._launch([public.fileno(), control.fileno(), lock.fileno()], log)
        return True

    def _write_record(self, control_port: int) -> None:
        record = commands.Record(
            control_port=control_port,
            secret=secrets.token_hex(32),
            instance=secrets.token_hex(8),
            url=base_url(self._home, self._address),
            address=self._address,
            version=__version__,
        )
        write_private(self._home.run / commands.RECORD_FILE, msgspec.json.encode(record))

    def _launch(self, descriptors: list[int], log: IO[bytes]) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ppl.runtime.gateway", self._home.root, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            env=os.environ | allocator.VARIABLES,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, name="gateway reaper", daemon=True).start()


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
                case commands.Failed(envelope):
                    raise PplError.from_envelope(envelope)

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


def _type_texts(plan: DeploymentPlan) -> set[str]:
    texts = {*plan.inputs.values(), *(output.type for output in plan.outputs.values())}
    for vertex in plan.vertices:
        texts.update(vertex.input_types, vertex.output_types, vertex.config_types.values())
    return texts
