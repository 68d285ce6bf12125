"""Sends a backup as it is written, so that no copy of the blobs is made on the server."""

import contextlib
from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ppl.errors import PplError
from ppl.server.dispatch import Dispatcher, Incoming
from ppl.server.request_threads import in_thread
from ppl.services.backup import snapshot


class BackupResponse(StreamingResponse):
    def __init__(self, dispatcher: Dispatcher, incoming: Incoming) -> None:
        """Blocks while the rows are copied, so a failure there is still an ordinary error."""
        self._cleanup = contextlib.ExitStack()
        with dispatcher.carried_out(incoming) as ctx:
            if ctx.work.dry_run:
                raise PplError("usage", "A dry run has no content.", fields={"dry_run": "not with content"})
            self._backup = self._cleanup.enter_context(snapshot(dispatcher.workspace))
        headers = {"Content-Length": str(self._backup.size)}
        super().__init__(self._chunks(), media_type="application/octet-stream", headers=headers)

    async def _chunks(self) -> AsyncIterator[bytes]:
        chunks = self._backup.chunks()
        while chunk := await in_thread(next, chunks, b""):
            yield chunk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._cleanup:
            await super().__call__(scope, receive, send)
