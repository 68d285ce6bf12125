"""One call to a deployment, whichever protocol brought it. Every adapter makes a `Call` and invokes it."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING

from ppl.errors import PplError
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.engine.stage import Watcher
from ppl.runtime.engine.trace import Trace
from ppl.runtime.gateway.asgi import explained
from ppl.runtime.gateway.call_ids import new_id
from ppl.runtime.gateway.callers import Caller
from ppl.runtime.gateway.recorder import Recorder
from ppl.runtime.reports import ABANDONED, Failure
from ppl.runtime.routes import EndpointRoute

if TYPE_CHECKING:
    from ppl.runtime.gateway.spans import Spans


@dataclass(slots=True)
class Call:
    deployment: Deployment
    # Both are None for a call by deployment id, over the control channel.
    endpoint: EndpointRoute | None = None
    caller: Caller | None = None
    recorder: Recorder | None = None
    # None unless a collector is set.
    spans: "Spans | None" = None
    trace: Trace | None = None
    # Those of the request that brought it, if one did.
    id: str = ""
    headers: dict[bytes, bytes] | None = None
    # It waits its turn at a vertex whose queue is full, where any other call is refused.
    is_patient: bool = False

    @property
    def is_stream(self) -> bool:
        return self.deployment.replies_with_stream

    def admit(self) -> None:
        """Counts one call against the caller's key, or raises `rate_limited`."""
        try:
            if self.caller:
                self.caller.admit()
        except PplError as error:
            raise self.turned_away(error) from None

    def turned_away(self, error: PplError) -> PplError:
        """Counts a refusal that came before the graph, and gives it the call's id."""
        self.deployment.outcomes.count_turned_away(error.status_code, Failure.of(error, self.id))
        return error.with_trace_id(self.id)

    def invoke(
        self, body: bytes, raw_in: bool, raw_out: bool = False
    ) -> contextlib.aclosing[AsyncGenerator[bytes]]:
        """The reply's values, each as JSON or as raw bytes. There is exactly one unless it `is_stream`.

            async with call.invoke(b'"hi"', raw_in=False) as values:
                async for value in values: ...

        It raises only PplError. Leaving the block early drops the work that has not begun. Start reading
        with no `await` since the call was made, or its deployment may have stopped in between.
        """
        return contextlib.aclosing(self._values(body, raw_in, raw_out))

    async def _values(self, body: bytes, raw_in: bool, raw_out: bool) -> AsyncGenerator[bytes]:
        boundary = self.deployment.boundary
        self.id = self.id or new_id()
        watchers: tuple[Watcher, ...] = (self.trace,) if self.trace else ()
        if span := self.spans and self.spans.begin(self):
            watchers += (span,)
        rows = self.deployment.run(body, raw_in, self.id, watchers, self.is_patient)
        recorded = self.recorder and self.recorder.begin(body, raw_in, self.is_stream)
        # A large body should not stay in memory for as long as the call lasts.
        del body
        status, failure, began = ABANDONED, None, perf_counter()
        try:
            async for row in rows:
                value = boundary.value(row) if raw_out else await boundary.json(row)
                if recorded and recorded.has_room(len(value)):
                    recorded.add(await boundary.json(row) if raw_out else value)
                if not self.is_stream:
                    # Its one value is the whole answer, so the adapter need not read on.
                    status = 200
                yield value
            status = 200
        except Exception as cause:
            if isinstance(cause, PplError):
                self.deployment.log_failure(cause, self.id)
            error = explained(cause, self.id)
            status, failure = error.status_code, Failure.of(error, self.id)
            if self.endpoint:
                error = self.deployment.shown_to_callers(error, self.id)
            raise (self.trace.added_to(error) if self.trace else error) from None
        finally:
            self.deployment.outcomes.count(status, perf_counter() - began, failure)
            if span:
                span.end(status, failure)
            if recorded:
                recorded.end(status, failure)
            await rows.aclose()
