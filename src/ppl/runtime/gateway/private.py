"""The gateway's side of the control channel."""

import asyncio
import contextlib
import hmac
import os
from collections.abc import Callable
from typing import Any

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.progress import Channel, Progress
from ppl.runtime import commands
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.engine.stage import Row
from ppl.runtime.engine.trace import Trace
from ppl.runtime.gateway.asgi import explained, until
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.reports import GatewayInfo

_HANDSHAKE = 10
_UNREAD_PROGRESS = 1 * limits.MB


class ControlServer:
    def __init__(self, record: commands.Record, registry: Registry, shut_down: Callable[[], None]) -> None:
        self._secret = record.secret.encode()
        self._info = GatewayInfo(pid=os.getpid(), url=record.url, instance=record.instance)
        self._registry = registry
        self._shut_down = shut_down

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def say(channel: Channel, text: str) -> None:
            # Progress is dropped, not queued without end, for a caller that does not read it.
            if not writer.is_closing() and writer.transport.get_write_buffer_size() < _UNREAD_PROGRESS:
                writer.writelines(commands.framed(commands.Said(channel, text)))

        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            async with asyncio.timeout(_HANDSHAKE):
                if not hmac.compare_digest(await reader.readexactly(len(self._secret)), self._secret):
                    return
            writer.writelines(commands.framed(self._info))
            (length,) = commands.LENGTH.unpack(await reader.readexactly(commands.LENGTH.size))
            message = await reader.readexactly(length)
            reply: commands.Reply
            async with until(reader.read(1)):
                try:
                    value = await self._obey(msgspec.msgpack.decode(message, type=commands.Command), say)
                    reply = commands.Done(msgspec.Raw(msgspec.msgpack.encode(value)))
                except Exception as error:
                    reply = commands.Failed(explained(error).envelope())
            if not writer.is_closing():
                writer.writelines(commands.framed(reply))
                await writer.drain()

    async def _obey(self, command: commands.Command, progress: Progress) -> Any:
        match command:
            case commands.Start(plan, shapes, timeout):
                await self._registry.start(plan, shapes, timeout, progress)
            case commands.SetRoutes(routes):
                self._registry.set_routes(routes)
            case commands.Stop(deployment_id, drain):
                await self._registry.stop(deployment_id, drain)
            case commands.Health():
                return self._registry.health()
            case commands.Call():
                return await _call(self._registry.running(command.deployment_id), command)
            case commands.Shutdown():
                self._shut_down()
        return None


async def _call(deployment: Deployment, command: commands.Call) -> commands.Called:
    edge = deployment.edge
    inputs = edge.inputs(command.body, command.raw)
    trace = Trace(deployment.mask) if command.trace else None
    try:
        if deployment.replies_with_stream:
            output, output_type = await _array(deployment, inputs, trace), f"[{edge.output_type}]"
        else:
            output, output_type = edge.json(await deployment.call(inputs, trace)), str(edge.output_type)
    except PplError as error:
        raise (trace.added_to(error) if trace else error) from None
    return commands.Called(output, output_type, trace.rows if trace else [])


async def _array(deployment: Deployment, inputs: Row, trace: Trace | None) -> bytes:
    items, limit = bytearray(), limits.CALL_BODY.value
    async with contextlib.aclosing(deployment.stream(inputs, trace)) as rows:
        async for row in rows:
            items += deployment.edge.json(row) + b","
            if len(items) > limit:
                limits.CALL_BODY.check(len(items), "The array of the stream's values")
    return b"[" + items[:-1] + b"]"
