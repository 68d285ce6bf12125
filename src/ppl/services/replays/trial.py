"""One run of a replay or an eval: throwaway workers for a plan, and the calls sent through them.

Every run starts from the same state, and a replay's calls go in order, so vertices with state compare too.
"""

import contextlib
import dataclasses
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ppl import limits, sandbox
from ppl.build import disk
from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.limits import MB
from ppl.progress import silent
from ppl.runtime.control import Gateway
from ppl.runtime.drivers.keeper.usage import files_in
from ppl.runtime.plan import DeploymentPlan, ReplayTerms, VertexPlan
from ppl.runtime.policy import Range
from ppl.runtime.recordings import RecordedCall
from ppl.runtime.request_log import Entry, RequestLogReader
from ppl.services.replays import secrets
from ppl.services.replays.volumes import VolumeCopies
from ppl.services.rollouts.reconciler import Rollouts
from ppl.store.base import new_id

# The server holds the answers in memory.
_ANSWER_BYTES, RUN_BYTES = 16 * MB, 96 * MB
_ERROR_CHARACTERS = 2000
# Where HF_HOME and TORCH_HOME lie in a cache.
_MODEL_FOLDERS = ("huggingface", "torch")
_MODEL_KEY = re.compile(r"(\w+_)?(model|checkpoint|tokenizer|weights|repo)(_(name|id|size|name_or_path))?")
_MODEL_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")

OVER_BUDGET = "the run used up its time, memory, disk or requests"
_MAY_WRITE = "the request may write, and a replay that has the network would make that write again"

# How the system and common libraries say that there is no network. A traceback's lines of code are indented.
_OFFLINE = re.compile(
    r"^\S.*(network is unreachable|name resolution|name or service|offline ?mode|outgoing traffic"
    r"|connect(ion)?error|(not|n't) connect|ppl\] (refused|could not))",
    re.IGNORECASE | re.MULTILINE,
)
_NEEDS_NETWORK = "the code needs the network, which an isolated run withholds"
_SANDBOX = "it failed, as sound code that uses multiprocessing can in this machine's sandbox"


class Skipped(Exception):
    """Its argument is the reason, which agents read. So it must never quote a component."""


@dataclass(frozen=True)
class Answer:
    # JSON, or empty if there is none. A stream is the array of its values.
    output: bytes = b""
    seconds: float = 0
    error: str = ""
    # Why the replay, and not the code, is to blame for the lack of an answer.
    obstacle: str = ""
    has_started: bool = True
    # What callers can tell apart although the JSON is the same: a stream from a list, and a file's ending.
    form: str = ""
    # What it sent to other hosts, as far as its proxies saw.
    requests: tuple[Entry, ...] = ()

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.output)


class DidNotStart(Exception):
    def __init__(self, cause: str, obstacle: str = "") -> None:
        # In words that the component may have written.
        super().__init__(cause)
        self.answer = Answer(error=cause, obstacle=obstacle, has_started=False)


class Run:
    def __init__(
        self, gateway: Gateway, plan: DeploymentPlan, request_log: RequestLogReader, most_seconds: int
    ) -> None:
        self._gateway, self._id, self._most_seconds = gateway, plan.id, most_seconds
        self.request_log = request_log
        # The set-up went well, so what it was refused is no obstacle to any call.
        self._set_up_requests = request_log.take()
        self._lone_output = plan.outputs.get("output")
        self._has_network = any(vertex.worker and vertex.worker.network for vertex in plan.vertices)
        self._began = time.monotonic()
        self._is_late = False
        self.kept_bytes = 0
        # A stream need never end, and only stopping the workers ends a call that is under way.
        self.watchdog = threading.Timer(most_seconds, self._give_up)
        self.watchdog.daemon = True
        self.watchdog.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def answer(self, call: RecordedCall) -> Answer:
        answer, requests = self._answer(call), self.request_log.take()
        obstacle = answer.obstacle or secrets.obstacle(requests)
        shown, self._set_up_requests = (*self._set_up_requests, *requests), []
        self.kept_bytes += sum(len(each.body) for each in shown)
        return dataclasses.replace(answer, obstacle=obstacle, requests=shown)

    def _answer(self, call: RecordedCall) -> Answer:
        if self._is_late:
            return Answer(obstacle=OVER_BUDGET)
        if call.may_write and self._has_network:
            return Answer(obstacle=_MAY_WRITE)
        try:
            result = self._gateway.call(self._id, call.body, call.is_raw)
        except PplError as error:
            if self.seconds >= self._most_seconds:
                return Answer(error=f"Not answered within the replay's {self._most_seconds} s.")
            if error.code == "unavailable" and self._id not in self._gateway.health():
                raise
            return Answer(error=_text_of(error))
        output = bytes(result.output)
        if len(output) > min(_ANSWER_BYTES, RUN_BYTES - self.kept_bytes):
            return Answer(obstacle=OVER_BUDGET)
        self.kept_bytes += len(output)
        is_list = self._lone_output and self._lone_output.type == result.output_type
        if result.output_type.startswith("[") and not is_list:
            return Answer(output, result.seconds, form="a stream")
        ending = Path(result.filename or "").suffix
        return Answer(output, result.seconds, form=f"a {ending} file" if ending else "one value")

    def answers(self, bodies: list[bytes]) -> Iterator[Answer]:
        """In the order of the bodies, which are JSON. As many run at once as the workers can take."""
        done = 0
        while done < len(bodies):
            try:
                answers = list(map(_answer_in, self._gateway.call_each(self._id, bodies[done:]).lines))
            except PplError as error:
                if not self._is_late and self._id not in self._gateway.health():
                    raise
                answers = [Answer(error=_text_of(error))]
            if self._is_late:
                answers = [Answer(obstacle=OVER_BUDGET)] * (len(bodies) - done)
            elif obstacle := secrets.obstacle(self.request_log.take()):
                # Nothing tells which of the calls that ran together made the request.
                answers = [Answer(error=answer.error, obstacle=obstacle) for answer in answers]
            done += len(answers)
            yield from answers

    def _give_up(self) -> None:
        self._is_late = True
        self._gateway.stop(self._id, 0)


@dataclass(kw_only=True)
class Trials:
    """Starts the runs of a replay or an eval, each with a copy of what it needs from production's caches."""

    node: NodeState
    gateway: Gateway
    rollouts: Rollouts
    # What serves the endpoint. On Ray its caches are on the cluster, out of reach.
    production: DeploymentPlan
    setup_timeout: float
    is_isolated: bool
    # Where the code would be deployed, whose list of hosts holds it if it is not isolated.
    runtime_id: str
    # Otherwise only the models are copied, since a cache that holds old answers would hide a change.
    copies_whole_caches: bool = False
    # A vertex grows to this many while calls wait for it.
    most_replicas: int = 1
    time_limit: limits.Limit = limits.REPLAY_TIME
    # Without it, each volume is new.
    volumes: VolumeCopies | None = None

    @contextlib.contextmanager
    def run(
        self, plan: DeploymentPlan, call_timeout: float, *, warms_up: bool = False, budget: int = 0
    ) -> Iterator[Run]:
        """Raises DidNotStart, or PplError if the gateway went away.

        In isolation the plan must come from `secrets.isolated`, and may make `budget` outbound requests.
        """
        with contextlib.ExitStack() as stack:
            if self.is_isolated:
                # Whatever reaches a cluster controls it, and a build or a warm-up has the network.
                plan = replace(plan, ray_address="")
            names = set() if plan.ray_address else plan.caches
            caches = {name: stack.enter_context(self.node.temporary()) for name in names}
            log = RequestLogReader(stack.enter_context(self.node.temporary()) / "requests")
            path = "" if plan.ray_address else str(log.path)
            terms = ReplayTerms(request_log=path, is_isolated=self.is_isolated, budget=budget)
            vertices = [_throwaway(vertex, caches, call_timeout, terms) for vertex in plan.vertices]
            # A warm-up has the network, so it comes before anything of production's is in the folder.
            for vertex in vertices if warms_up else ():
                self._warm_up(vertex)
            for name, folder in caches.items():
                self._fill(folder, name)
            try:
                vertices = self.volumes.given_to(vertices, stack) if self.volumes else vertices
            except PplError as error:
                raise DidNotStart(_text_of(error), OVER_BUDGET) from None
            if self.is_isolated:
                vertices = list(map(_offline, vertices))
            started = stack.enter_context(self._started(replace(plan, vertices=vertices)))
            run = Run(self.gateway, started, log, self.time_limit.value)
            stack.callback(run.watchdog.cancel)
            yield run

    def copying_volumes(self, vet: Callable[[str], None] = lambda _: None) -> VolumeCopies:
        """Until it is closed, each run gets copies of production's volumes."""
        self.volumes = VolumeCopies(self.rollouts.snapshots, self.node, self.production, vet)
        return self.volumes

    def excused(self, answer: Answer) -> Answer:
        """A failure that the run's own conditions may have caused says nothing about the code."""
        if answer.obstacle:
            return answer
        if self.is_isolated and _OFFLINE.search(answer.error):
            return dataclasses.replace(answer, obstacle=_NEEDS_NETWORK)
        if answer.error and "replay" in sandbox.gaps():
            return dataclasses.replace(answer, obstacle=_SANDBOX)
        return answer

    def has_more_than_models(self) -> bool:
        caches = map(self.node.cache, self.production.caches)
        return any(path.name not in _MODEL_FOLDERS for cache in caches for path in cache.iterdir())

    def _fill(self, folder: Path, cache: str) -> None:
        """Only from the running revision's caches, since another may hold a secret or others' data."""
        if not self.production.ray_address and cache in self.production.caches:
            _copy(
                self.node.cache(cache),
                ["."] if self.copies_whole_caches else _MODEL_FOLDERS,
                folder,
            )

    def _warm_up(self, vertex: VertexPlan) -> None:
        """Runs a set-up alone and with the network, for the models that it downloads. It may then fail."""
        copied = [] if self.production.ray_address else self.production.vertices
        if not (vertex.worker and vertex.worker.network) or _set_up(vertex) in map(_set_up, copied):
            return
        in_use = [value for each in copied for value in each.config.values()]
        inputs = {f"input.{port}": type_ for port, type_ in enumerate(vertex.input_types)}
        alone = replace(
            vertex,
            sources=list(inputs),
            config={key: _stand_in(key, value, in_use) for key, value in vertex.config.items()},
            worker=replace(vertex.worker, files=dict.fromkeys(vertex.worker.files), secrets={}, replay=None),
        )
        plan = DeploymentPlan(id="", vertices=[alone], inputs=inputs, outputs={})
        with contextlib.suppress(DidNotStart), self._started(plan):
            pass

    @contextlib.contextmanager
    def _started(self, plan: DeploymentPlan) -> Iterator[DeploymentPlan]:
        plan = replace(plan, id=new_id("rpl"))
        # Copies of a model may not fit in one GPU, and code may lock its volume.
        workers = {vertex.name: vertex.worker for vertex in plan.vertices if vertex.worker}
        growing = [name for name, worker in workers.items() if not (worker.resources.gpu or worker.volumes)]
        bounds = Range(min=1, max=self.most_replicas, idle=self.time_limit.value)
        ranges = dict.fromkeys(growing, bounds) if self.most_replicas > 1 else {}
        runtime_id = "" if self.is_isolated else self.runtime_id
        try:
            with self.rollouts.trial(plan, self.setup_timeout, silent, ranges, runtime_id):
                yield plan
        except PplError as error:
            if error.code != "deploy_failed":
                raise
            raise DidNotStart(_text_of(error)) from None


def _answer_in(line: bytes) -> Answer:
    """A line as `--each` writes it."""
    if line.startswith(b'{"output":'):
        return Answer(line.removeprefix(b'{"output":')[:-1])
    return Answer(error=_text_of(PplError.from_envelope(msgspec.json.decode(line))))


def _set_up(vertex: VertexPlan) -> object:
    """All that decides what its set-up downloads."""
    worker = vertex.worker
    return worker and (worker.cache, worker.digest, worker.entry, worker.lock, worker.files, vertex.config)


def _stand_in(key: str, value: Any, in_use: list[Any]) -> Any:
    """What a warm-up gets for a parameter. Any value may be an address, so only a new model's name stays."""
    if not (isinstance(value, str) and value):
        return type(value)()
    if _MODEL_KEY.fullmatch(key.lower()) and _MODEL_NAME.fullmatch(value) and value not in in_use:
        return value
    # Database clients take an empty address to mean this machine.
    return "(withheld)"


def _throwaway(
    vertex: VertexPlan, caches: Mapping[str, Path], timeout: float, terms: ReplayTerms
) -> VertexPlan:
    if (worker := vertex.worker) is None:
        return vertex
    folder = str(caches.get(worker.cache, ""))
    timeout = min(worker.timeout, timeout)
    worker = replace(worker, throwaway=True, prepared_cache=folder, timeout=timeout, replay=terms)
    return replace(vertex, worker=worker)


def _offline(vertex: VertexPlan) -> VertexPlan:
    return replace(vertex, worker=vertex.worker and replace(vertex.worker, network=False))


def _copy(cache: Path, names: Iterable[str], folder: Path) -> None:
    """In the sandbox, since code has written to both sides, and its links may lead to any file."""
    if not (sources := [f"{cache}/{name}" for name in names if (cache / name).exists()]):
        return
    if sum(file.st_size for source in sources for file in files_in(source)) > disk.space(folder).spare:
        raise DidNotStart("The disk has no room for a copy of production's cache.", OVER_BUDGET)
    # Production may delete a file meanwhile, so cp's status says little. The answers are checked instead.
    command = sandbox.confined(["cp", "-RPpf", *sources, folder], read=[cache], write=[folder])
    subprocess.run(command, capture_output=True)


def _text_of(error: PplError) -> str:
    """A traceback's last lines say the most."""
    return f"{error.message}\n{error.detail[-_ERROR_CHARACTERS:]}".strip()
