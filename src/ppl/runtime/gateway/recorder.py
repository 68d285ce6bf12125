"""Keeps an endpoint's latest calls. A call only joins a list; a thread writes the list out later."""

import asyncio
import contextlib
import time

from ppl import limits
from ppl.home import Home
from ppl.runtime.recordings import RecordedCall, Recording, Sample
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
        self._is_due = False
        self._saving = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def resize(self, count: int) -> None:
        self._unsaved = Sample(count, self._unsaved.calls)

    def takes(self, body: bytes) -> bool:
        # A body may take a quarter of the room, so that one call cannot push out all the others.
        return self._calls_left > 0 and self._bytes_left >= 0 and len(body) <= self._most_bytes // 4

    def add(self, body: bytes, is_raw: bool, was_answered: bool) -> None:
        self._unsaved.add(RecordedCall(time.time(), body, is_raw, was_answered))
        self._calls_left -= 1
        self._bytes_left -= len(body)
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
