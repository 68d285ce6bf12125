"""Keeps an endpoint's latest calls and answers in a list, which a thread writes out later."""

import asyncio
import contextlib
import time

from ppl import limits
from ppl.home import Home
from ppl.runtime.gateway.files import storable
from ppl.runtime.recordings import RecordedCall, Recording, Sample
from ppl.runtime.reports import Failure
from ppl.runtime.routes import Routes

_SAVE_SECONDS = 5
# Between two saves. A busier endpoint is sampled, so that most of its calls pay nothing.
_MOST_CALLS = 1000


class Recorder:
    def __init__(self, recording: Recording, count: int) -> None:
        self._recording = recording
        self._unsaved = Sample(count)
        self._most_bytes = limits.RECORDING.value
        self._calls_left, self._bytes_left = _MOST_CALLS, self._most_bytes
        # A body or an answer may take a quarter of the room, so that one call cannot push out all the others.
        self.most_in_one = self._most_bytes // 4
        # What the answers of open calls may still take, all together.
        self.room_for_answers = self._most_bytes
        self._is_due = False
        self._saving = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def resize(self, count: int) -> None:
        self._unsaved = Sample(count, self._unsaved.calls)

    @property
    def has_room(self) -> bool:
        return self._calls_left > 0 and self._bytes_left >= 0

    def begin(self, body: bytes, is_raw: bool, is_stream: bool) -> "OpenCall | None":
        """None if this call is not to be recorded."""
        has_room = self.has_room and len(body) <= self.most_in_one
        return OpenCall(self, body, is_raw, is_stream) if has_room else None

    def add(self, call: RecordedCall) -> None:
        self._unsaved.add(call)
        self._calls_left -= 1
        self._bytes_left -= call.size
        if not self._is_due:
            self._is_due = True
            self._task = asyncio.create_task(self._save_soon())

    async def save(self) -> None:
        async with self._saving:
            unsaved, self._unsaved = self._unsaved, Sample(self._unsaved.count)
            self._calls_left, self._bytes_left = _MOST_CALLS, self._most_bytes
            # A full disk loses the calls, and so does recording that has just been turned off.
            with contextlib.suppress(OSError):
                if unsaved.calls:
                    await asyncio.to_thread(self._recording.extend, unsaved)

    async def _save_soon(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        self._is_due = False
        await self.save()


class OpenCall:
    """Gathers the answer to a call that is under way. If it grows too large, the call is kept without it."""

    def __init__(self, recorder: Recorder, body: bytes, is_raw: bool, is_stream: bool) -> None:
        self._recorder, self._body, self._is_raw, self._is_stream = recorder, body, is_raw, is_stream
        self._answer: bytearray | None = bytearray()

    def has_room(self, size: int) -> bool:
        recorder = self._recorder
        if self._answer is None:
            return False
        if size > min(recorder.most_in_one - len(self._answer), recorder.room_for_answers):
            self._release()
        return self._answer is not None

    def add(self, value: bytes) -> None:
        """`value` is JSON."""
        if self.has_room(len(value) + 1) and self._answer is not None:
            self._answer += b","
            self._answer += value
            self._recorder.room_for_answers -= len(value) + 1

    def end(self, status: int, failure: Failure | None) -> None:
        """A call that was refused says nothing of the graph, and a stream that was left may have no end."""
        values, answer, error = self._release(), None, ""
        if failure and failure.code == "component_error":
            error = "" if self._is_stream else failure.text.partition("\n")[0]
        elif status != 200:
            return
        elif values is not None:
            answer = (b"[%b]" if self._is_stream else b"%b") % memoryview(values)[1:]
        body, is_json = storable(self._body, not self._is_raw)
        self._recorder.add(RecordedCall(time.time(), body, not is_json, not failure, answer, error))

    def _release(self) -> bytearray | None:
        answer, self._answer = self._answer, None
        self._recorder.room_for_answers += len(answer or b"")
        return answer


class Recorders:
    """One for each endpoint whose route asks for it."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._by_endpoint: dict[str, Recorder] = {}
        self.by_deployment: dict[str, Recorder] = {}

    def follow(self, routes: Routes) -> None:
        earlier, self._by_endpoint, self.by_deployment = self._by_endpoint, {}, {}
        for endpoint in routes.endpoints:
            if wanted := endpoint.recorded:
                recording = Recording(self._home, wanted.runtime_id, endpoint.id)
                recorder = earlier.pop(endpoint.id, None) or Recorder(recording, wanted.calls)
                recorder.resize(wanted.calls)
                self._by_endpoint[endpoint.id] = recorder
                self.by_deployment |= {target.deployment_id: recorder for target in endpoint.targets}
        for recorder in earlier.values():
            recorder.resize(0)

    async def save(self) -> None:
        await asyncio.gather(*(recorder.save() for recorder in self._by_endpoint.values()))
