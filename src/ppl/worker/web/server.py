"""Runs a web app's requests, each in a task. One comes as messages from the gateway, or whole as a value."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

from ppl.worker import event_loop, frames, project
from ppl.worker.async_server import Calls
from ppl.worker.channel import Channel, Closed
from ppl.worker.codec import Buffer
from ppl.worker.entry import export_settings
from ppl.worker.faults import Misuse, describe_error, report
from ppl.worker.function import Function
from ppl.worker.output import CURRENT_CALL
from ppl.worker.web import apps, values
from ppl.worker.web.asgi import App, CallerGone, Http, Lifespan, Message, WebSocket
from ppl.worker.web.messages import CLOSE, Headers, Pipe, read_head
from ppl.worker.web.wsgi import as_asgi

_VERSIONS = {"version": "3.0", "spec_version": "2.3"}


class WebApp:
    def __init__(self, setup: dict[str, Any]) -> None:
        """Loads the app, and runs its start-up."""
        self.source, self._limit = setup["source"], setup["limit"]
        export_settings()
        project.enter(self.source, copies=True)
        app = apps.as_developed(event_loop.set_up(partial(project.load, self.source, setup["entry"])))
        if not (protocol := apps.protocol_of(app)):
            raise Misuse("is no ASGI or WSGI app")
        self._has_prefix_in_path = protocol == "wsgi" or apps.wants_prefix_in_path(app)
        self.app: App = as_asgi(app, setup["concurrency"]) if protocol == "wsgi" else app
        self.lifespan = Lifespan(self.app)
        event_loop.current().run_until_complete(self.lifespan.start())
        for warning in project.doomed_databases():
            print(f"[ppl] {warning}.", file=sys.stderr)

    def scope(self, fields: Sequence[bytes], headers: Headers) -> Message:
        method, scheme, version, prefix, path, query, client, client_port, server, server_port = fields
        path = prefix + path if self._has_prefix_in_path else path
        scope = {
            "type": "http",
            "asgi": _VERSIONS,
            "http_version": version.decode(),
            "scheme": scheme.decode(),
            "method": method.decode(),
            "root_path": prefix.decode(),
            "path": unquote(path.decode()),
            "raw_path": path,
            "query_string": query,
            "headers": headers,
            "client": (client.decode(), int(client_port)),
            "server": (server.decode(), int(server_port)),
            "state": self.lifespan.state.copy(),
        }
        if scheme.startswith(b"ws"):
            offers = b",".join(value for name, value in headers if name == b"sec-websocket-protocol")
            scope["subprotocols"] = offers.decode("latin-1").replace(",", " ").split()
            scope.update(type="websocket", extensions={"websocket.http.response": {}})
            del scope["method"]
        return scope

    async def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """The component's function. It waits for the app's background tasks too, which keeps their order."""
        method, (headers, content) = (request.get("method") or "GET").upper(), values.content_of(request)
        target, addresses = values.target_of(request), (b"127.0.0.1", b"0", values.HOST, b"80")
        scope = self.scope([method.encode(), b"http", b"1.1", b"", *target, *addresses], headers)
        unread = [{"type": "http.request", "body": content, "more_body": False}]
        start: Message = {}
        body, ended = bytearray(), asyncio.Event()

        async def receive() -> Message:
            if not unread:
                await ended.wait()
            return unread.pop() if unread else {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                return start.update(message)
            body.extend(b"" if method == "HEAD" else message.get("body", b""))
            if len(body) > self._limit:
                raise Misuse("gave a reply that is too large to hold", "Call its URL instead.", "too_large")
            return None if message.get("more_body") else ended.set()

        try:
            await self.app(scope, receive, send)
        except Exception as error:
            if not ended.is_set():
                raise
            # A framework sends its own 500 before it raises, and that is what a caller would get.
            print(describe_error(error, self.source)[1], file=sys.stderr)
        if not ended.is_set():
            raise Misuse("returned before the end of its reply")
        only = request.get("reply_headers")
        return values.reply_value(int(start["status"]), start.get("headers", []), bytes(body), only)


class WebCalls(Calls):
    def __init__(self, app: WebApp, function: Function, channel: Channel) -> None:
        super().__init__(function, channel)
        self._app = app
        self._requests: dict[int, tuple[asyncio.Task[None], Pipe]] = {}
        # END frames wait for this turn of the loop to end, so that several share a write.
        self._ends: list[frames.Outgoing] = []

    def on_frame(self, kind: int, call: int, parts: Sequence[Buffer]) -> None:
        if kind == frames.REQUEST:
            pipe = Pipe(lambda kind, messages: self._channel.send(kind, call, messages))
            pipe.on_frame(kind, parts)
            task = asyncio.create_task(self._serve(call, pipe))
            task.add_done_callback(partial(self._end, call))
            self._requests[call] = task, pipe
        elif call in self._requests:
            task, pipe = self._requests[call]
            pipe.on_frame(kind, parts)
            if kind == frames.CANCEL:
                task.cancel()
            if kind == frames.CANCEL or (parts and parts[-1][:1] == CLOSE):
                pipe.close()
        elif kind == frames.SHUT_DOWN:
            self._stopping = asyncio.ensure_future(self._app.lifespan.stop())
            self._stopping.add_done_callback(self._exit)
        else:
            super().on_frame(kind, call, parts)

    async def _serve(self, call: int, pipe: Pipe) -> None:
        CURRENT_CALL.set(call)
        scope = self._app.scope(*read_head((await pipe.get())[1], 10))
        exchange = Http(pipe) if scope["type"] == "http" else WebSocket(pipe)
        try:
            await self._app.app(scope, exchange.receive, exchange.send)
        except Closed:
            raise
        except SystemExit as error:
            # Left alone, it would stop the event loop, and every other request with it.
            raise RuntimeError(f"The app called sys.exit({error.code!r}).") from error

    def _exit(self, _: object) -> None:
        # A busy thread can keep Python from exiting. Once the channel closes, the keeper ends the process.
        os.close(self._channel.descriptor)
        raise Closed

    def _end(self, call: int, task: asyncio.Task[None]) -> None:
        self._requests.pop(call)[1].close()
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, CallerGone):
            self._channel.send(frames.ERROR, call, [report(error, self._app.source)])
            return
        if not self._ends:
            asyncio.get_running_loop().call_soon(self._send_ends)
        self._ends.append((frames.END, call, ()))

    def _send_ends(self) -> None:
        ends, self._ends = self._ends, []
        self._channel.send_together(ends)
