"""A web app's requests in the engine. Each is one step, so queues, scaling and restarts apply as they are.

The step stays open after the reply, for as long as the app's background tasks run.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from math import inf
from time import perf_counter

from ppl.errors import PplError
from ppl.runtime.engine.replica import Group, Replica
from ppl.runtime.engine.stage import Outcome, Outcomes, Row, Stage, Step
from ppl.worker.codec import Malformed
from ppl.worker.frames import CALL, END, MESSAGES, MORE, REQUEST, RESULT, SHUT_DOWN
from ppl.worker.web.messages import WINDOW, Pipe, cost

# For the app's lifespan to shut down.
_SHUTDOWN_SECONDS = 10


class WebCall(Pipe):
    """The gateway's end of one request. It is closed once the app has returned or failed."""

    error: PplError | None = None
    on_end: Callable[[], None] | None = None
    _place: "tuple[WebReplica, Group] | None" = None
    # Until the reply begins, the app may be silent only for its timeout.
    _is_timed = True

    def __init__(
        self, stage: Stage, call_id: str, messages: list[bytes], bypasses_queue_limit: bool = False
    ) -> None:
        super().__init__(self._send)
        self.bypasses_queue_limit = bypasses_queue_limit
        # There is no room for more messages until a worker has these.
        self.call_id, self.room = call_id, 0
        self._step: Step | None = Step(self, stage, messages, perf_counter(), self._on_outcome)
        stage.submit([self._step])

    def begin(self, replica: "WebReplica", group: Group, messages: Row) -> None:
        self._place, self.room = (replica, group), WINDOW - cost(messages)
        self.wake()

    def set_timed(self, is_timed: bool) -> None:
        self._is_timed = is_timed
        if self._place:
            self._place[0].set_deadline(self._place[1], is_timed)

    def hang_up(self, *farewell: bytes) -> None:
        """The app is told, and has its timeout to finish. A request that is still queued never reaches it."""
        if self._place:
            self.set_timed(True)
            self._send(MESSAGES, farewell)
        elif self._step:
            self._step.cancel()
            self._on_outcome(None)
        self.close()

    @property
    def is_running(self) -> bool:
        return self._step is not None

    def _send(self, kind: int, messages: Sequence[bytes]) -> None:
        if self._place:
            replica, group = self._place
            replica.worker.send(kind, group.first, messages)
            replica.set_deadline(group, self._is_timed)

    def _on_outcome(self, outcome: Outcome) -> None:
        if isinstance(outcome, PplError) and self._step:
            self.error, outcome.vertex = outcome, self._step.stage.name
        self._step = self._place = None
        self.close()
        # It refers back to this object, whose untaken pieces should not wait for the cycle collector.
        self._send_frame = _drop
        if self.on_end:
            self.on_end()


def _drop(kind: int, messages: Sequence[bytes]) -> None:
    """What a call that has ended does with a frame."""


class WebReplica(Replica):
    """It also takes ordinary steps, whose value is a whole request."""

    _is_shutting_down = False

    def run(self, steps: list[Step], kind: int = CALL) -> None:
        if isinstance(call := steps[0].call, WebCall):
            super().run(steps, REQUEST)
            call.begin(self, self._groups[self._last_number], steps[0].inputs)
        else:
            super().run(steps)

    def set_deadline(self, group: Group, is_timed: bool) -> None:
        if is_timed:
            self._renew_deadline(group)
        else:
            group.deadline = inf

    def retire(self) -> None:
        was_retiring, self._is_retiring, self._capacity = self._is_retiring, True, 0
        if not self._groups:
            self._shut_down()
        elif self.is_outdated and not was_retiring:
            # Its replacement waits for it, and a WebSocket might stay open for ever.
            self._loop.call_later(_SHUTDOWN_SECONDS, self._shut_down)

    async def end(self) -> None:
        try:
            if self._settled.is_set() and not self.failure:
                self._shut_down()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._exited.wait(), _SHUTDOWN_SECONDS)
        finally:
            await super().end()

    def _shut_down(self) -> None:
        """Ends the app's lifespan, after which the worker exits."""
        if not self._is_shutting_down:
            self._capacity, self._is_shutting_down = 0, True
            self._stopped = self._owner.failures.new("unavailable", "was stopped before it answered", "")
            self.worker.send(SHUT_DOWN, 0)
            self._loop.call_later(_SHUTDOWN_SECONDS, self.worker.stop)

    def on_exit(self, cause: str) -> None:
        if self._is_shutting_down:
            self.failure = self.failure or self._stopped
        super().on_exit(cause)

    def _on_answer(self, group: Group, number: int, kind: int, parts: Row) -> Outcomes:
        if not isinstance(call := group.steps[number].call, WebCall):
            return super()._on_answer(group, number, kind, parts)
        if kind == END:
            self.has_succeeded = True
            return self._end(group, number, [None])
        if kind not in (MESSAGES, MORE, RESULT):
            return super()._on_answer(group, number, kind, parts)
        if (
            kind == RESULT
            or call.owed + cost(parts) > 2 * WINDOW
            or (kind == MORE and call.room > WINDOW // 2)
        ):
            raise Malformed("a frame out of turn")
        call.on_frame(kind, parts)
        return []
