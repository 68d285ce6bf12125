"""One worker process as its supervisor sees it: a channel, an output pipe, and the lifeline to its keeper."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ppl import limits
from ppl.build.drafts import EVICTED, PidFile, gives_way
from ppl.runtime.drivers import Listener
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from ppl.runtime.drivers.keeper.usage import memory_under
from ppl.runtime.policy import Quota
from ppl.worker import frames, slots
from ppl.worker.codec import Buffer, Malformed
from ppl.worker.groups import BEGAN_AT

_T = TypeVar("_T")
_SOCKET_BUFFER = 4 * limits.MB
# A group is split once it has run this long. The loop's timers count whole milliseconds.
_GROUP_SECONDS = 0.001
# One that has not begun gets longer: on a busy machine its worker is most likely waiting for a core.
_WAKING_SECONDS = 0.01


class _Splitter:
    """The supervisor's side of `ppl.worker.groups`. On Ray it runs on the worker's node."""

    def __init__(self, tickets: socket.socket, worker_end: socket.socket, journal: memoryview) -> None:
        self._tickets, self._worker_end, self._journal = tickets, worker_end, journal
        self._first = self._issued = 0
        self._sent_at = 0.0

    def begin(self, first: int, count: int) -> None:
        self._sent_at = time.monotonic()
        # The worker shares its end's flags and could make it block, so each call says not to wait.
        with contextlib.suppress(OSError):
            self._first, self._issued = first, self._tickets.send(bytes(count), socket.MSG_DONTWAIT)

    @property
    def is_due(self) -> bool:
        if not self._journal:  # The worker is gone, or shares no memory.
            return True
        (began_at,), now = BEGAN_AT.unpack_from(self._journal), time.monotonic()
        return self._sent_at <= began_at <= now - _GROUP_SECONDS or now > self._sent_at + _WAKING_SECONDS

    def split(self) -> list[frames.Frame]:
        """The frames of the calls that have ended, and a SPLIT. Nothing if the worker has ended the group."""
        issued, self._issued, left = self._issued, 0, 0
        with contextlib.suppress(OSError):
            left = issued and len(self._worker_end.recv(issued, socket.MSG_DONTWAIT))
        ended = issued - left
        split = frames.SPLIT, self._first + ended, ()
        return [*frames.first_frames(self._journal[BEGAN_AT.size :], ended), split] if left else []

    def close(self) -> None:
        self._tickets.close()
        self._worker_end.close()
        self._journal = memoryview(b"")


class WorkerProcess:
    node_id = ""
    # The keeper reports it, before the worker can send anything.
    pid = 0

    def __init__(
        self,
        keeper: list[str],
        variables: dict[str, str],
        folder: Path,
        memory_limit: int,
        listener: Listener,
        clean_up: Callable[[bool], Awaitable[None]],
        pid_file: PidFile,
        locks: Sequence[int] = (),
    ) -> None:
        """The keeper waits for `set_quota`. `clean_up` is told whether the cache has passed its limit.

        `locks` are descriptors that stay open until the keeper and all its descendants have ended.
        """
        self._memory_limit = memory_limit
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._clean_up = clean_up
        self._pid_file = pid_file
        self._oom_kills = _oom_kills()
        self._unsent: deque[Buffer] = deque()
        self._reported = b""
        self._fault = ""
        self._is_open = True
        self._split_timer: asyncio.TimerHandle | None = None

        self._channel, channel = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        tickets, worker_tickets = socket.socketpair()
        with channel, lifeline, slots.created() as memory:
            self._slot, incoming, journal = slots.attach(memory)
            self._splitter = _Splitter(tickets, worker_tickets, journal)
            self._reader = frames.FrameReader(limits.CALL_BODY.value + frames.OVERHEAD, incoming)
            for end in (self._channel, channel):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
            shared = [lifeline.fileno(), worker_tickets.fileno(), memory, channel.fileno()]
            self._keeper = subprocess.Popen(
                [*keeper, *map(str, shared)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[each for each in [*shared, *locks] if each != slots.NO_MEMORY],
                env=variables,
                cwd=folder,
                start_new_session=True,
            )
        pid_file.begin(self._keeper.pid)
        assert self._keeper.stdout
        self._output = self._keeper.stdout
        self._watch(self._channel.fileno(), self._read_frames)
        self._watch(self._output.fileno(), self._read_output)
        self._watch(self._lifeline.fileno(), self._read_lifeline)

    @property
    def memory(self) -> int:
        return memory_under(self._keeper.pid)

    def set_quota(self, quota: Quota) -> None:
        memory = min(filter(None, (quota.memory, self._memory_limit)), default=0)
        with contextlib.suppress(OSError):
            self._lifeline.send(b"%d %d\n" % (memory, quota.cache))

    def send(self, kind: int, call: int, parts: Sequence[Buffer] = ()) -> None:
        if kind == frames.GROUP:
            self._splitter.begin(call, len(parts))
            self._split_timer = self._split_timer or self._loop.call_later(_GROUP_SECONDS, self._split_if_due)
        if not self._is_open:
            return
        was_waiting = bool(self._unsent)
        self._unsent += frames.pieces(kind, call, parts, self._slot)
        if not was_waiting and not self._flush():
            self._loop.add_writer(self._channel.fileno(), self._resume)

    def stop(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        self._channel.close()
        self._unsent.clear()
        # Reference cycles keep this object for a while, and the shared memory should not wait for that.
        self._slot, self._reader = slots.NO_SLOT, frames.FrameReader(0)
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def end(self, cause: str) -> None:
        self._fault = cause
        self.stop()

    def _watch(self, descriptor: int, read: Callable[[], object]) -> None:
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, read)

    def _flush(self) -> bool:
        unsent = self._unsent
        try:
            while unsent:
                if (sent := self._channel.send(unsent[0])) == len(unsent[0]):
                    unsent.popleft()
                else:
                    unsent[0] = memoryview(unsent[0])[sent:]
        except BlockingIOError:
            return False
        except OSError:
            unsent.clear()  # The worker is gone, which reading will show.
        return True

    def _resume(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._channel.fileno())

    def _read_frames(self) -> bool:
        """True if there may be more to read."""
        if not self.pid:
            self._read_report()
        try:
            received = self._reader.read(self._channel.recv, self._channel.recv_into)
        except BlockingIOError:
            return False
        except (EOFError, OSError):
            self.stop()
            return False
        except Malformed as error:
            self._reject(error)
            return False
        for kind, _, _ in received:
            if kind == frames.ERROR:
                # The keeper may have reported a refused host, which the error is to name.
                self._read_output()
                break
        self._listener.on_frames(received)
        return self._is_open

    def _split_if_due(self) -> None:
        self._split_timer = None
        if self._splitter.is_due:
            self._split()
        else:
            self._split_timer = self._loop.call_later(_GROUP_SECONDS, self._split_if_due)

    def _split(self) -> None:
        try:
            self._listener.on_frames(self._splitter.split())
        except Malformed as error:
            self._reject(error)

    def _reject(self, error: Malformed) -> None:
        self.end(f"broke the worker protocol ({error})")

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output.fileno(), 2**16)
        except BlockingIOError:
            return False
        if data:
            self._listener.on_output(data)
        else:
            self._loop.remove_reader(self._output.fileno())
        return bool(data)

    def _read_report(self) -> bool:
        """False once the keeper has exited."""
        try:
            data = self._lifeline.recv(256)
        except BlockingIOError:
            return True
        except ConnectionResetError:  # It left a quota unread.
            return False
        self._reported += data
        self.pid = int(self._reported.partition(b"\n")[0] or 0)
        return bool(data)

    def _read_lifeline(self) -> None:
        if self._read_report():
            return
        self._loop.remove_reader(self._lifeline.fileno())
        status = self._keeper.wait()
        reported = self._reported.decode().split()
        if len(reported) > 1:
            status = int(reported[1])
        elif self.pid:  # The keeper itself was killed.
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        # Its last words may still be on their way. The count is bounded in case a stray child writes on.
        for _ in range(256):
            if not (self._is_open and self._read_frames()) | self._read_output():
                break
        self.stop()
        self._loop.remove_reader(self._output.fileno())
        self._output.close()
        self._lifeline.close()
        passed, eviction = reported[2:], self._pid_file.remove()
        if passed:
            cause = self._excess(passed[0], *map(int, passed[1:]))
        elif status == -signal.SIGKILL and not eviction and _oom_kills() > self._oom_kills:
            # Only a draft's restart is held back, as after any eviction.
            ending = EVICTED if gives_way.is_set() else "was ended"
            cause = f"{ending} by the kernel, because the machine ran out of memory"
        else:
            cause = eviction or self._fault or _cause(status)
        self._cleaning = asyncio.ensure_future(self._clean_up(passed[:1] == ["cache"]))
        self._cleaning.add_done_callback(lambda _: self._report_exit(cause))

    def _report_exit(self, cause: str) -> None:
        self._split()
        self._splitter.close()
        if self._split_timer:
            self._split_timer.cancel()
        self._listener.on_exit(cause)

    def _excess(self, kind: str, used: int, limit: int) -> str:
        own = kind == "memory" and limit == self._memory_limit
        setting = "worker.limits.memory" if own else f"the runtime's --max-{kind}"
        # Rounded up, so that the two figures always differ.
        figures = (
            f"using {_mebibytes(used + limits.MB // 10)} of {kind}, past its limit of {_mebibytes(limit)}"
        )
        return f"was ended for {figures} ({setting})" + (
            ", and the cache was emptied" if kind == "cache" else ""
        )


async def in_own_thread(work: Callable[[], _T]) -> _T:
    """In the loop's shared pool, one worker's restart could wait behind another deployment's slow start."""
    thread = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, work)
    finally:
        thread.shutdown(wait=False)


def _oom_kills() -> int:
    group = Cgroup.of(os.getpid(), "memory")
    return group.oom_kills if group else 0


def _mebibytes(size: int) -> str:
    return f"{size / limits.MB:.1f}".removesuffix(".0") + "Mi"


def _cause(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
