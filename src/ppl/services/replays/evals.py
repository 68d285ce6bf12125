"""Carries out the runs of evals that the rows ask for. After a crash, one starts over.

Each revision answers all the cases into a nameless file, and is stopped. Only then does the scorer start. So
a candidate never meets the scorer or what a case expects, and memory does not grow with the cases.
"""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, TypeVar

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import select
from sqlalchemy.orm import undefer

from ppl import limits, sandbox
from ppl.api.evidence import EvalReport
from ppl.formats.cases import compare, expected_reply
from ppl.formats.eval_cases import EvalCase, stored_cases
from ppl.home import Home
from ppl.limits import GB, MB
from ppl.progress import Progress
from ppl.runtime.plan import DeploymentPlan
from ppl.services.replays import secrets
from ppl.services.replays.ration import Ration
from ppl.services.replays.scores import Mark, Tally
from ppl.services.replays.storage import ProposedPlan
from ppl.services.replays.trial import OVER_BUDGET, Answer, DidNotStart, Run, Skipped, Trials
from ppl.services.tasks import Tasks
from ppl.store.database import Database
from ppl.store.evals import EvalRun
from ppl.store.oversight import Proposal
from ppl.store.vault import Vault
from ppl.store.volumes import Volume

T = TypeVar("T")

_ATTEMPTS = 3
_BATCH_CASES, _BATCH_BYTES = 256, 8 * MB
# On disk, for the answers of one revision.
_ANSWERS_BYTES = 2 * GB
_NO_SECRETS = "it failed without its secrets, which an isolated run withholds"
_SERVER_ERROR = "it answered with a status of 500 or more, as it may for want of the network"
_BAD_SCORE = "the scorer failed, or gave no number from 0 to 1"
_NOTHING = DeploymentPlan(id="", vertices=[], inputs={}, outputs={})


class Order(Struct, kw_only=True):
    """All that one run needs."""

    digest: str
    runtime_id: str
    candidate: ProposedPlan
    # What runs where the candidate would, and whether to score that too.
    running: ProposedPlan | None
    compares: bool
    scorer: ProposedPlan | None
    # Those of `input`, `output` and `expect` that the scorer takes, by its names. Empty for the bare output.
    scorer_arguments: dict[str, str]
    is_web_app: bool
    is_isolated: bool
    # The outbound requests that each of the three may make in isolation.
    budget: int


class Evaluator:
    def __init__(self, home: Home, database: Database, vault: Vault, trials: Callable[..., Trials]) -> None:
        self._home, self._database, self._vault, self._new_trials = home, database, vault, trials
        self._tasks = Tasks()
        # By run id, for each that is under way: what it is doing, and how far it has come.
        self.steps: dict[str, str] = {}

    def reconcile(self) -> None:
        waiting = select(EvalRun.id, EvalRun.asked_by).filter_by(status="running")
        with self._database.reading() as db:
            newest_first = db.execute(waiting.order_by(EvalRun.seq.desc())).all()
        # People have a queue of their own, as for replays.
        for queue, run_id in {bool(asked_by): run_id for run_id, asked_by in newest_first}.items():
            self._tasks.run(queue, partial(self._carry_out, run_id))

    def _carry_out(self, run_id: str, progress: Progress) -> None:
        """An error leaves the row `running`, so that it is tried again."""
        with self._database.writing() as db:
            run = db.scalars(select(EvalRun).filter_by(id=run_id).options(undefer("*"))).one()
            if not run.encrypted_order:
                return
            run.attempts += 1
        ration, report = Ration(self._database, run), run.report
        try:
            if run.attempts > _ATTEMPTS:
                raise Skipped(f"It was interrupted {_ATTEMPTS} times.")
            order = self._vault.decrypt_json(run.encrypted_order, Order)
            if sandbox.level() == "none":
                raise Skipped("This machine has no sandbox to keep the candidate in.")
            if ration.is_used_up():
                raise Skipped(f"The day's allowance of {limits.REPLAYS.value} isolated runs is used up.")
            step = partial(self._step, run_id)
            step("Starting")
            ration.charge()
            vet = partial(self._vet_volume, run)
            _Evaluation(
                order, report, self._home, self._new_trials, self._isolated, ration, step, vet
            ).carry_out()
        except Skipped as skipped:
            report.status, report.reason = "skipped", str(skipped)
        finally:
            ration.round_up_duration()
            self.steps.pop(run_id, None)
        with self._database.writing() as db:
            if current := db.scalar(select(EvalRun).filter_by(id=run_id, status="running")):
                current.end(report)

    def _isolated(self, plan: DeploymentPlan) -> DeploymentPlan:
        with self._database.reading() as db:
            return secrets.isolated(db, self._vault, plan)

    def _vet_volume(self, run: EvalRun, volume_id: str) -> None:
        """Whether a run is private was decided when it was asked for, and it may have waited long since."""
        with self._database.reading() as db:
            volume = db.scalar(select(Volume).filter_by(id=volume_id))
            if volume and volume.is_sealed and not run.is_private:
                raise Skipped(f"The volume {volume.label} was sealed meanwhile. Run the eval again.")

    def _step(self, run_id: str, text: str) -> None:
        self.steps[run_id] = text
        wanted = select(EvalRun.id).filter_by(id=run_id, status="running").outerjoin(Proposal)
        with self._database.reading() as db:
            if not db.scalar(wanted.where(EvalRun.proposal_id.is_(None) | (Proposal.status == "pending"))):
                raise Skipped("The proposal was decided before the eval had ended.")


@dataclasses.dataclass
class _Evaluation:
    order: Order
    report: EvalReport
    home: Home
    new_trials: Callable[..., Trials]
    isolated: Callable[[DeploymentPlan], DeploymentPlan]
    ration: Ration
    step: Callable[[str], None]
    vet_volume: Callable[[str], None]

    def carry_out(self) -> None:
        order, tally = self.order, Tally()
        with contextlib.ExitStack() as stack:
            revisions = {"candidate": order.candidate}
            if order.running and order.compares:
                revisions["running revision"] = order.running
            files = [stack.enter_context(tempfile.TemporaryFile(dir=self.home.uploads)) for _ in revisions]
            trials = self._trials(order.running.plan if order.running else _NOTHING, order.candidate)
            with trials.copying_volumes(self.vet_volume):
                for (name, revision), file in zip(revisions.items(), files, strict=True):
                    self._answer(name, revision, trials, file)
            judge = stack.enter_context(self._judge())
            marks = [judge(zip(self._cases(), _read(file), strict=True)) for file in files]
            for case, *both in zip(self._counted("Scoring"), *marks, strict=True):
                tally.add(case, *both)
        tally.fill_in(self.report)

    def _answer(self, name: str, revision: ProposedPlan, trials: Trials, file: IO[bytes]) -> None:
        is_running = revision is self.order.running
        trials.setup_timeout = revision.bounded_setup_timeout
        lacks_secrets = trials.is_isolated and bool(revision.plan.masked)

        def write(answer: Answer) -> None:
            answer = trials.excused(answer)
            if answer.error and lacks_secrets and not answer.obstacle:
                answer = dataclasses.replace(answer, obstacle=_NO_SECRETS)
            # A web framework turns the lack of a network into a 500, which would lower the mark to beat.
            if is_running and trials.is_isolated and _is_server_error(revision.plan, answer):
                answer = Answer(obstacle=_SERVER_ERROR)
            if file.tell() + len(answer.output) > _ANSWERS_BYTES:
                answer = Answer(obstacle=OVER_BUDGET)
            file.write(msgspec.json.encode(answer) + b"\n")

        try:
            with self._started(trials, revision, is_running) as run:
                inputs = (bytes(case.input) for case in self._counted(f"Running the {name}"))
                for batch in _batches(inputs, len):
                    for answer in run.answers(batch):
                        write(answer)
        except DidNotStart as cause:
            self.report.notes.append(f"The {name} did not start: {cause}")
            # What runs in production does start, so a score of 0 would only flatter the candidate.
            obstacle = cause.answer.obstacle or "it did not start" * is_running
            for _ in range(self.report.cases):
                write(dataclasses.replace(cause.answer, obstacle=obstacle))

    @contextlib.contextmanager
    def _judge(self) -> Iterator[Callable[[Iterable[tuple[EvalCase, Answer]]], Iterator[Mark]]]:
        if (scorer := self.order.scorer) is None:
            yield partial(itertools.starmap, partial(_compared, self.order.is_web_app))
            return
        try:
            # It gets a copy of no cache, since an agent's code may have written any of them.
            with self._started(self._trials(_NOTHING, scorer), scorer) as run:
                yield partial(self._scored, run)
        except DidNotStart as cause:
            self.report.notes.append(f"The scorer did not start: {cause}")
            raise Skipped("The scorer did not start.") from None

    def _scored(self, run: Run, pairs: Iterable[tuple[EvalCase, Answer]]) -> Iterator[Mark]:
        for batch in _batches(pairs, lambda pair: len(pair[0].line) + len(pair[1].output)):
            bodies = [self._scorer_input(case, answer) for case, answer in batch if answer.output]
            verdicts = run.answers(bodies)
            for _, answer in batch:
                yield _scored(answer, next(verdicts)) if answer.output else _unanswered(answer)

    def _scorer_input(self, case: EvalCase, answer: Answer) -> bytes:
        values = {"input": case.input, "output": Raw(answer.output), "expect": case.expect}
        named = {name: values[meant] for name, meant in self.order.scorer_arguments.items()}
        return msgspec.json.encode(named) if named else answer.output

    def _trials(self, production: DeploymentPlan, revision: ProposedPlan) -> Trials:
        return self.new_trials(
            production=production,
            setup_timeout=revision.bounded_setup_timeout,
            is_isolated=self.order.is_isolated,
            runtime_id="" if revision is self.order.scorer else self.order.runtime_id,
            most_replicas=limits.EVAL_REPLICAS.value,
            time_limit=limits.EVAL_TIME,
        )

    @contextlib.contextmanager
    def _started(self, trials: Trials, revision: ProposedPlan, is_running: bool = False) -> Iterator[Run]:
        plan = self.isolated(revision.plan) if trials.is_isolated else revision.plan
        start = partial(trials.run, plan, limits.EVAL_TIME.value, budget=self.order.budget)
        with contextlib.ExitStack() as stack:
            try:
                run = stack.enter_context(start())
            except DidNotStart:
                if not trials.is_isolated:
                    raise
                # It may lack a model, so retry with a warm-up, which has the network. The delay is
                # rounded up first, or the code could leak private data by when it goes online.
                self.ration.round_up_duration()
                trials.copies_whole_caches = is_running and not plan.ray_address
                run = stack.enter_context(start(warms_up=True))
            yield run

    def _cases(self) -> Iterator[EvalCase]:
        return stored_cases(self.home.blobs / self.order.digest)

    def _counted(self, doing: str) -> Iterator[EvalCase]:
        total = self.report.cases
        for done, case in enumerate(self._cases()):
            if done % _BATCH_CASES == 0:
                self.step(f"{doing}: {10 * done // total * 10}% of {total:,} cases")
            yield case


def _is_server_error(plan: DeploymentPlan, answer: Answer) -> bool:
    is_web_app = len(plan.vertices) == 1 and (worker := plan.vertices[0].worker) and worker.is_web_app
    return bool(is_web_app and answer.output and answer.value.get("status", 0) >= 500)


def _compared(is_web_app: bool, case: EvalCase, answer: Answer) -> Mark:
    if not answer.output:
        return _unanswered(answer)
    expected = msgspec.json.decode(case.expect)
    if is_web_app and isinstance(expected, dict):
        expected = expected_reply(expected)
    fault = compare(expected, answer.value, case.tolerance)
    return Mark(0 if fault else 1, answer.output, fault or "")


def _scored(answer: Answer, verdict: Answer) -> Mark:
    score = verdict.value if verdict.output else None
    if isinstance(score, int | float) and 0 <= score <= 1:
        return Mark(float(score), answer.output)
    fault = verdict.error or f"The scorer gave {verdict.output[:200].decode(errors='replace') or 'nothing'}."
    return Mark(None, answer.output, fault, verdict.obstacle or _BAD_SCORE)


def _unanswered(answer: Answer) -> Mark:
    return Mark(None if answer.obstacle else 0, fault=answer.error, cause=answer.obstacle)


def _read(file: IO[bytes]) -> Iterator[Answer]:
    file.seek(0)
    return map(msgspec.json.Decoder(Answer).decode, file)


def _batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == _BATCH_CASES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
