"""The gateway's side of the control channel."""

import asyncio
import contextlib
import hmac
import os
import socket
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.progress import Channel, Progress
from ppl.runtime import commands
from ppl.runtime.engine.trace import Trace
from ppl.runtime.gateway.batches import invoke_each
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.handover import Handover
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.gateway.replies import explained
from ppl.runtime.gateway.router import Router
from ppl.runtime.gateway.streams import whole_reply
from ppl.runtime.http import HttpServer
from ppl.runtime.priority import yield_cpu
from ppl.runtime.reports import GatewayInfo

_HANDSHAKE = 10
_UNREAD_PROGRESS = 1 * limits.MB


class ControlServer:
    def __init__(
        self,
        record: commands.Record,
        registry: Registry,
        router: Router,
        jobs: Jobs,
        http: HttpServer,
        handover: Handover,
    ) -> None:
        self._record = record
        self._registry, self._router, self._http = registry, router, http
        self._jobs, self._handover = jobs, handover

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def say(channel: Channel, text: str) -> None:
            # Progress is dropped, not queued without end, for a caller that does not read it.
            if not writer.is_closing() and writer.transport.get_write_buffer_size() < _UNREAD_PROGRESS:
                writer.writelines(commands.framed(commands.Said(channel, text)))

        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            record, secret = self._record, self._record.secret.encode()
            async with asyncio.timeout(_HANDSHAKE):
                if not hmac.compare_digest(await reader.readexactly(len(secret)), secret):
                    return
            has_port = self._http.listener is not None
            info = GatewayInfo(pid=os.getpid(), url=record.url, instance=record.instance, has_port=has_port)
            writer.writelines(commands.framed(info))
            message = await commands.read_framed(reader)
            reply: commands.Reply
            async with _until_hang_up(reader):
                try:
                    value = await self._carry_out(msgspec.msgpack.decode(message, type=commands.Command), say)
                    reply = commands.Done(msgspec.Raw(msgspec.msgpack.encode(value)))
                except commands.CallFailed as error:
                    reply = commands.Failed(error.envelope(), error.deployment_id)
                except Exception as error:
                    reply = commands.Failed(explained(error).envelope())
            if not writer.is_closing():
                writer.writelines(commands.framed(reply))
                await writer.drain()

    async def _carry_out(self, command: commands.Command, progress: Progress) -> Any:
        match command:
            case commands.Start():
                await self._registry.start(command, progress)
            case commands.SetRoutes(routes, elsewhere):
                self._router.set_routes(routes, elsewhere)
                self._jobs.follow(routes)
            case commands.SetPolicies(policies):
                self._registry.follow(policies)
            case commands.HandOverPort(path, keeps):
                self._send_port(path)
                if not keeps:
                    self._http.stop_listening()
                    yield_cpu()
            case commands.GiveWay(holding):
                await self._handover.give_way(holding)
            case commands.Stop(deployment_id, drain):
                await self._registry.stop(deployment_id, drain)
            case commands.Pause(deployment_id, volume_id):
                await self._registry.pause(deployment_id, volume_id)
            case commands.Health():
                return self._registry.health()
            case commands.Measure():
                return self._registry.measures()
            case commands.SaveHistory(deployment_id) if self._registry.is_running(deployment_id):
                await self._registry.running(deployment_id).outcomes.save()
            case commands.Serves(to):
                return self._router.serves(to)
            case commands.Invoke(to):
                call = self._router.by_destination(to)
                try:
                    return await _invoke(call, command)
                except PplError as error:
                    raise commands.CallFailed.of(error.envelope(), call.deployment.id) from None
            case commands.InvokeEach(to, rows):
                return await invoke_each(partial(self._router.by_destination, to), rows)
            case commands.SaveRecordings():
                await self._router.recorders.save()
            case commands.SaveKeyUses():
                await self._router.tally.save()
            case commands.Shutdown():
                self._handover.stopping.set()
        return None

    def _send_port(self, path: str) -> None:
        """Sends the public socket to the Unix socket at `path`. The port stays open throughout."""
        assert self._http.listener
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(path)
            socket.send_fds(channel, [b"port"], [self._http.listener.fileno()])


async def _invoke(call: Call, command: commands.Invoke) -> commands.Invoked:
    """The control channel's adapter."""
    deployment, began = call.deployment, time.perf_counter()
    call.id = command.call_id
    call.trace = Trace(deployment.mask) if command.trace else None
    body, is_json, filename = command.body, not command.raw, ""
    boundary = deployment.boundary
    if command.filename:
        from ppl.runtime.gateway.forms import read_file

        body, is_json = await asyncio.to_thread(
            read_file, body, command.filename, boundary.input_type, boundary.validates
        )
    if boundary.gives_raw and not call.is_stream:
        content = await call.answer(body, not is_json, raw_out=True)
        output, filename = msgspec.json.encode(memoryview(content)), getattr(content, "name", "")
    else:
        output = await whole_reply(call, body, not is_json)
    type_, rows = boundary.output_type, call.trace.rows if call.trace else []
    seconds = time.perf_counter() - began
    output_type = f"[{type_}]" if call.is_stream else str(type_)
    return commands.Invoked(deployment.id, output, output_type, rows, seconds, filename)


@contextlib.asynccontextmanager
async def _until_hang_up(reader: asyncio.StreamReader) -> AsyncIterator[None]:
    """Interrupts the block with TimeoutError when the server closes the connection."""

    async def watch() -> None:
        with contextlib.suppress(OSError):
            await reader.read(1)
        limit.reschedule(0)

    async with asyncio.timeout(None) as limit:
        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()
