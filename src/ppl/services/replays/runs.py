"""One run: fresh workers for a plan, and the recorded calls sent through them in order, one at a time.

Every run starts from nothing and sees the same calls in the same order, so vertices with state compare too.
"""

import hashlib
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ppl import limits
from ppl.errors import PplError
from ppl.limits import MB
from ppl.progress import silent
from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.runtime.recordings import RecordedCall
from ppl.store.base import new_id

if TYPE_CHECKING:
    from ppl.services.workspace import Workspace

# The server holds the answers in memory. Past these it keeps only an answer's size and checksum.
_ANSWER_BYTES, RUN_BYTES = 16 * MB, 96 * MB
_ERROR_CHARACTERS = 2000


@dataclass(frozen=True)
class Answer:
    # JSON. A stream is the array of its values.
    output: bytes = b""
    seconds: float = 0
    error: str = ""
    was_sent: bool = True

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.output)


class DidNotStart(Exception):
    """Its argument is the cause, in words that the component may have written."""


def isolated(plan: DeploymentPlan, secret_keys: Mapping[str, list[str]]) -> DeploymentPlan:
    """With empty secrets, and the network only for a set-up that comes before any call."""

    def cut_off(vertex: VertexPlan) -> VertexPlan:
        config = vertex.config | dict.fromkeys(secret_keys.get(vertex.name, ()), "")
        worker = vertex.worker and replace(vertex.worker, network=False, warm_up=vertex.worker.network)
        return replace(vertex, config=config, worker=worker)

    return replace(plan, vertices=list(map(cut_off, plan.vertices)), masked=[])


@contextmanager
def run(
    workspace: "Workspace", plan: DeploymentPlan, setup_timeout: float, call_timeout: float
) -> Iterator["Run"]:
    """Raises DidNotStart if the code is at fault, and PplError if the gateway went away."""
    vertices = [_throwaway(vertex, number, call_timeout) for number, vertex in enumerate(plan.vertices)]
    plan = replace(plan, id=new_id("rpl"), vertices=vertices)
    try:
        with workspace.rollouts.trial(plan, setup_timeout, silent):
            started = Run(workspace, plan.id)
            try:
                yield started
            finally:
                started.watchdog.cancel()
    except PplError as error:
        if error.code != "deploy_failed":
            raise
        raise DidNotStart(_text_of(error)) from None


def _throwaway(vertex: VertexPlan, number: int, timeout: float) -> VertexPlan:
    if (worker := vertex.worker) is None:
        return vertex
    # Each vertex warms a cache of its own, since two vertices of one component may load different models.
    worker = replace(worker, throwaway=True, cache=f"replay-{number}", timeout=min(worker.timeout, timeout))
    return replace(vertex, worker=worker)


class Run:
    def __init__(self, workspace: "Workspace", deployment_id: str) -> None:
        self._gateway, self._id = workspace.gateway, deployment_id
        self._began = time.monotonic()
        self._is_late = False
        self.kept_bytes = 0
        # A stream need never end, and only stopping the workers ends a call that is under way.
        self.watchdog = threading.Timer(limits.REPLAY_TIME.value, self._give_up)
        self.watchdog.daemon = True
        self.watchdog.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def answers(self, calls: Iterable[RecordedCall]) -> list[Answer]:
        return list(map(self.answer, calls))

    def answer(self, call: RecordedCall) -> Answer:
        try:
            result = self._gateway.call(self._id, call.body, call.is_raw)
        except PplError as error:
            if self._is_late:
                late = f"Not answered within the replay's {limits.REPLAY_TIME.value} s."
                return Answer(error=late, was_sent=False)
            if error.code == "unavailable" and self._id not in self._gateway.health():
                raise
            return Answer(error=_text_of(error))
        output = bytes(result.output)
        if len(output) > min(_ANSWER_BYTES, RUN_BYTES - self.kept_bytes):
            checksum = hashlib.sha256(output).hexdigest()[:16]
            output = msgspec.json.encode(f"(an answer of {len(output):,} bytes, with checksum {checksum})")
        self.kept_bytes += len(output)
        return Answer(output, result.seconds)

    def _give_up(self) -> None:
        self._is_late = True
        self._gateway.stop(self._id, 0)


def _text_of(error: PplError) -> str:
    """A traceback's last lines say the most."""
    return f"{error.message}\n{error.detail[-_ERROR_CHARACTERS:]}".strip()
