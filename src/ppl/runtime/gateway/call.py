"""One call to a deployment, whichever protocol brought it. Every adapter makes a `Call` and invokes it."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable
from time import perf_counter
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from ppl.errors import PplError
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.engine.stage import Row, Watcher
from ppl.runtime.engine.trace import Trace
from ppl.runtime.gateway.recorder import OpenCall, Recorder
from ppl.runtime.gateway.replies import explained, new_id
from ppl.runtime.key_uses import KeyHolder
from ppl.runtime.reports import ABANDONED, Failure
from ppl.runtime.routes import EndpointRoute

if TYPE_CHECKING:
    from ppl.runtime.gateway.spans import CallSpan, Spans


class Exchange(Protocol):
    # 0 until the reply has begun.
    status: int

    def outcome(self) -> tuple[int, Failure | None]: ...


class Call(Struct, eq=False):
    deployment: Deployment
    # Both are None for a call by deployment id, over the control channel.
    endpoint: EndpointRoute | None = None
    holder: KeyHolder | None = None
    recorder: Recorder | None = None
    # None unless a collector is set.
    spans: "Spans | None" = None
    trace: Trace | None = None
    # Those of the request that brought it, if one did.
    id: str = ""
    headers: dict[bytes, bytes] | None = None
    # It waits its turn at a vertex whose queue is full, where any other call is refused.
    bypasses_queue_limit: bool = False
    # A schedule or a source made it. Its trigger counts it as open, for longer than the call lasts.
    is_triggered: bool = False
    # The caller wants the names of the files in a JSON reply.
    names_files: bool = False
    _began: float = 0
    _has_streamed: bool = False
    _span: "CallSpan | None" = None
    _recorded: OpenCall | None = None

    @property
    def is_stream(self) -> bool:
        return self.deployment.replies_with_stream

    def admit(self) -> None:
        """Counts one call against the caller's key, or raises `rate_limited`."""
        try:
            if self.holder:
                self.holder.admit()
        except PplError as error:
            raise self.turned_away(error) from None

    def turned_away(self, error: PplError) -> PplError:
        """Counts a refusal that came before the graph, and gives it the call's id."""
        self.deployment.outcomes.count_turned_away(error.status_code, Failure.of(error, self.id))
        return error.with_trace_id(self.id)

    async def answer(self, body: bytes, raw_in: bool, raw_out: bool = False) -> bytes:
        """The one value of a call that is no stream, as JSON or as raw bytes.

        It raises only PplError. Cancelling it drops the work that has not begun. Await it with no other
        `await` since the call was made, or its deployment may have stopped in between.
        """
        if self.deployment.pause.is_on:
            await self.wait_out_pause()
        deployment = self.deployment
        if not deployment.walker:
            async with self.invoke(body, raw_in, raw_out) as values:
                del body
                return await anext(values)
        watchers = self._begin(body, raw_in)
        status, failure = ABANDONED, None
        try:
            inputs = await deployment.boundary.inputs(body, raw_in)
            # A large body should not stay in memory for as long as the call lasts.
            del body
            row = await deployment.walker.run(inputs, self.id, watchers, self.bypasses_queue_limit)
            del inputs
            value = await self._reply(row, raw_out)
            status = 200
            return value
        except Exception as cause:
            status, failure, error = self._failure(cause)
            raise error from None
        finally:
            self._end(status, failure)

    def invoke(
        self, body: bytes, raw_in: bool, raw_out: bool = False
    ) -> contextlib.aclosing[AsyncGenerator[bytes]]:
        """As `answer`, for any call. There is exactly one value unless it `is_stream`.

            async with call.invoke(b'"hi"', raw_in=False) as values:
                async for value in values: ...

        Leaving the block early drops the work that has not begun.
        """
        return contextlib.aclosing(self._values(body, raw_in, raw_out))

    async def _values(self, body: bytes, raw_in: bool, raw_out: bool) -> AsyncGenerator[bytes]:
        if self.deployment.pause.is_on:
            await self.wait_out_pause()
        deployment = self.deployment
        if deployment.walker:
            answer = self.answer(body, raw_in, raw_out)
            del body
            yield await answer
            return
        if deployment.source and not self.is_triggered:
            message = "The graph runs continuously, so it takes no calls, and is watched at URL/events."
            raise self.turned_away(
                PplError("conflict", message, suggestion="ppl docs get concepts/continuous")
            )
        watchers = self._begin(body, raw_in)
        status, failure = ABANDONED, None
        try:
            inputs = await deployment.boundary.inputs(body, raw_in)
            del body
            async with deployment.stream(inputs, self.id, watchers, self.bypasses_queue_limit) as rows:
                if self.is_stream:
                    async for row in rows:
                        self._has_streamed = True
                        yield await self._reply(row, raw_out)
                    status = 200
                    return
                # Vertices that feed nothing may still fail after the value has come.
                (value,) = [await self._reply(row, raw_out) async for row in rows]
            status = 200
        except Exception as cause:
            status, failure, error = self._failure(cause)
            raise error from None
        finally:
            self._end(status, failure)
        yield value

    async def relay(self, running: Awaitable[None], exchange: Exchange) -> None:
        """Counts a web app's request while it is `running`. A reply that has begun is cut off by an error."""
        self.recorder = None  # Its adapter records it.
        self._begin(b"", raw_in=True)
        failed = None
        try:
            await running
        except Exception as cause:
            status, failure, error = self._failure(cause)
            failed = status, failure
            if not exchange.status:
                raise error from None
        finally:
            self._end(*failed or exchange.outcome())

    async def wait_out_pause(self) -> None:
        """Moves the call to whichever deployment has the volumes once they have changed hands."""
        # The pause waits for a triggered call to end, so that call must not wait for the pause.
        if self.is_triggered:
            return
        successor = await self.deployment.pause.successor()
        if successor is not self.deployment:
            self.deployment, self.recorder = successor, None
        # All that waited arrive at once, and none may be refused for that.
        self.bypasses_queue_limit = True

    def _begin(self, body: bytes, raw_in: bool) -> tuple[Watcher, ...]:
        self.id = self.id or new_id()
        watchers: tuple[Watcher, ...] = (self.trace,) if self.trace else ()
        if span := self.spans and self.spans.begin(self):
            self._span, watchers = span, (*watchers, span)
        if self.recorder:
            self._recorded = self.recorder.begin(body, raw_in, self.is_stream)
        self._began = perf_counter()
        if not self.is_triggered:
            self.deployment.begin_call()
        return watchers

    async def _reply(self, row: Row, raw: bool) -> bytes:
        boundary = self.deployment.boundary
        value: bytes = boundary.value(row) if raw else await boundary.json(row)
        if self._recorded and self._recorded.has_room(len(value)):
            self._recorded.add(await boundary.json(row) if raw else value)
        return await boundary.json_with_names(row) if self.names_files and not raw else value

    def _failure(self, cause: Exception) -> tuple[int, Failure, PplError]:
        """The status and the failure to count, and the error that the caller may see."""
        if isinstance(cause, PplError):
            self.deployment.log_failure(cause, self.id)
        error = explained(cause, self.id)
        shown = self.deployment.shown_to_callers(error, self.id) if self.endpoint else error
        shown = self.trace.added_to(shown) if self.trace else shown
        return error.status_code, Failure.of(error, self.id), shown

    def _end(self, status: int, failure: Failure | None) -> None:
        count = self.deployment.outcomes.count if self.is_triggered else self.deployment.end_call
        # It is normal to leave a stream that has begun, and to cancel a job or a run.
        gave_up = status == ABANDONED and not (
            self._has_streamed or self.bypasses_queue_limit or self.is_triggered
        )
        count(status, perf_counter() - self._began, self.deployment.given_up(self.id) if gave_up else failure)
        if self._span:
            self._span.end(status, failure)
        if self._recorded:
            self._recorded.end(status, failure)
