"""How the server and the gateway take HTTP connections: uvicorn's protocol, with three gaps closed."""

import asyncio
import contextlib
import resource
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_MOST_DESCRIPTORS = 65_536


def raise_descriptor_limit() -> None:
    """Every open connection takes a descriptor, and many systems allow only 1,024 unless asked for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_DESCRIPTORS)), hard))


class HttpProtocol(HttpToolsProtocol):
    """Give this class to `uvicorn.Config` as `http`.

    It reads the body of a request that offers an upgrade other than WebSocket, as `curl --http2` and
    Java's client do. httptools stops at the headers of such a request, so it is parsed again without
    the offer.

    It also closes a peer that has not sent whole headers within `timeout_keep_alive` of connecting, or
    of its last response. Uvicorn starts that timer only after a response, and stops it at any byte.

    And it sends an HTTP/1.0 peer, such as nginx by default, no chunks (RFC 9112, section 6.1).
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_idle_timer()

    def data_received(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                if super()._should_upgrade():
                    self._unset_keepalive_if_required()
                    self.handle_websocket_upgrade()
                    return
                if self.scope["method"] == "CONNECT":
                    self.send_400_response("This server is not a proxy.")
                    return
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                # The old parser takes nothing more if the request said `Connection: close`.
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        if self.cycle is not None and not self.cycle.response_complete:
            self._unset_keepalive_if_required()

    def on_body(self, body: bytes) -> None:
        if self.cycle.response_complete:
            # A peer that was refused early reads the answer only once it has sent the rest.
            self._restart_idle_timer()
        else:
            super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["http_version"] == "1.0":
            _keep_to_http_1_0(cycle)
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        """Uvicorn asks this of a request that offers an upgrade. A yes keeps it from the app for now."""
        return True

    def _head_without_upgrade(self) -> bytes:
        start = f"{self.scope['method']} %b HTTP/{self.scope['http_version']}".encode() % self.url
        headers = [name + b": " + value for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join([start, *headers, b"\r\n"])

    def _restart_idle_timer(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )


def _keep_to_http_1_0(cycle: RequestResponseCycle) -> None:
    """The body goes out as it is, and ends where uvicorn closes the connection."""
    cycle.chunked_encoding = cycle.waiting_for_100_continue = False
    send = cycle.send

    async def send_plain(message: Any) -> None:
        # Uvicorn checks each piece of a body that has no chunks against the length that is left.
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.send = send_plain  # type: ignore[method-assign]
