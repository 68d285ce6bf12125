"""Wraps every request: states this release, and notes when the server was last needed."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ppl import __version__
from ppl.api.session import VERSION_HEADER

_VERSION = (VERSION_HEADER.lower().encode(), __version__.encode())


class Activity:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._in_flight = 0
        self._last = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._in_flight else time.monotonic() - self._last

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _VERSION]
            await send(message)

        self._in_flight += 1
        try:
            await self._app(scope, receive, send_with_version)
        finally:
            self._in_flight -= 1
            self._last = time.monotonic()
