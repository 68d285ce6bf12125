"""The cases of a whole backend: kept with its graph, and run through it by `backend test` and as evidence.

They always run as a draft on `local`, with empty volumes. So they reach nothing that an agent could not
reach by deploying there, and anyone may read why one failed.
"""

import contextlib
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import replace

from ppl import limits
from ppl.api.backend import SETUP_SECONDS, SentCases
from ppl.api.proposal import FindingKind
from ppl.errors import PplError
from ppl.formats import cases as files
from ppl.formats.model import Case, Manifest
from ppl.graph import triggers
from ppl.runtime.recordings import RecordedCall
from ppl.services.common import lookup
from ppl.services.components import trials
from ppl.services.context import Context
from ppl.services.deployments import endpoints
from ppl.services.deployments.launch import Launch
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.replays.trial import DidNotStart, Trials
from ppl.store.base import new_id
from ppl.store.deployments import Runtime

_MANUAL = "ppl docs get reference/tests-yml"


def as_draft(ctx: Context, launch: Launch) -> Launch:
    """The same launch on an unprotected stand-in for `local`.

    It takes the graph's settings for `local` only if agents may use that runtime.
    """
    local = lookup.find(ctx, Runtime, LOCAL_RUNTIME)
    runtime = Runtime(id="" if local.closed_to_agents else local.id, name=local.name)
    return Launch(ctx, launch.backend, runtime, launch.revision, launch.graph, launch.content_ids)


def parse(ctx: Context, launch: Launch, sent: SentCases) -> list[Case]:
    """Reads them as those of a component that has the graph's types."""
    typed, manifests = launch.typed(), [each.manifest for each in launch.contents.values()]
    whole = Manifest(
        name=launch.backend.name,
        display_name="",
        input_types=[str(triggers.input_type(typed) or "()")],
        output_types=[str(triggers.answer_type(typed))],
        validates=any(each.validates for each in manifests),
        is_web_app=launch.is_web_app,
    )
    with ctx.workspace.blobs.uncollected() as folder:
        for name, upload_id in sent.files.items():
            if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
                raise PplError("invalid", f"{name[:200]} is not a path inside the folder of {sent.name}.")
            try:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).hardlink_to(ctx.upload(upload_id).path)
            except (FileExistsError, NotADirectoryError):
                raise PplError("invalid", f"{name[:200]} clashes with another file's path.") from None
        cases = files.parse_backend_cases(sent.content, sent.name, whole, folder)
    if cases and (launch.graph.continuous or not typed.outputs):
        message = f"{whole.name} answers no calls, so it cannot have the cases in {sent.name}."
        raise PplError("invalid", message, suggestion=_MANUAL)
    return cases


def keep(ctx: Context, cases: list[Case]) -> str:
    """Gives their digest. If no graph comes to name it, the collector removes them."""
    if not cases:
        return ""
    blobs, user_id = ctx.workspace.blobs, ctx.caller.user_id
    upload = blobs.receive(user_id, [msgspec.json.encode(cases)], limits.PACKAGE)
    blobs.keep(upload)
    blobs.discard(user_id, upload.id)
    return upload.digest


def kept(ctx: Context, digest: str) -> list[Case]:
    stored = ctx.workspace.blobs.path(digest).read_bytes() if digest else b"[]"
    return msgspec.json.decode(stored, type=list[Case])


class GraphTrial:
    """A graph that is ready to start, outside the transaction that it was read in."""

    def __init__(self, ctx: Context, draft: Launch) -> None:
        self._ctx, self._plan, self._is_web_app = ctx, draft.plan(""), draft.is_web_app
        self._runtime_id = lookup.find(ctx, Runtime, LOCAL_RUNTIME).id

    def faults(self, cases: list[Case], timeout: float = SETUP_SECONDS) -> list[tuple[Case, str]]:
        """They go in order through one set of workers. A failed set-up is raised as `test_failed`."""
        ctx, workspace = self._ctx, self._ctx.workspace
        runner = Trials(
            node=workspace.node,
            gateway=workspace.gateway,
            rollouts=workspace.rollouts,
            # It gets a copy of the models that its components have fetched on `local`.
            production=self._plan,
            setup_timeout=timeout,
            is_isolated=False,
            runtime_id=self._runtime_id,
            time_limit=limits.EVAL_TIME,
        )
        faults = []
        with trials.counted(ctx, new_id("try"), sum(bool(each.worker) for each in self._plan.vertices)):
            ctx.work.peer.progress("step", "Starting the graph")
            with _failing_a_test(), runner.run(self._plan, limits.EVAL_TIME.value) as run:
                for case in cases:
                    trials.require_client(ctx)
                    ctx.work.peer.progress("step", f"Testing {case.name}")
                    answer = run.answer(RecordedCall(0, msgspec.json.encode(case.inputs[0]), False, True))
                    if answer.obstacle:
                        raise PplError("timeout", f"At {case.name}, the tests ran out of time or memory.")
                    if fault := files.fault_in(self._as_meant(case), answer.output, answer.error):
                        faults.append((case, fault))
        return faults

    def _as_meant(self, case: Case) -> Case:
        """Stored as JSON, a web app's case has lost the mark that it states only part of the reply."""
        is_reply = self._is_web_app and isinstance(case.expect, dict)
        return replace(case, expect=files.expected_reply(case.expect)) if is_reply else case


@contextlib.contextmanager
def _failing_a_test() -> Iterator[None]:
    try:
        yield
    except DidNotStart as cause:
        message, _, detail = str(cause).partition("\n")
        page = "ppl docs get troubleshooting/builds"
        raise PplError("test_failed", message, detail=detail, suggestion=page) from None


class Candidate:
    """A deploy's cases and those of what it replaces. It is made in a transaction, and run after it."""

    def __init__(self, ctx: Context, launch: Launch) -> None:
        current = endpoints.newest(ctx, launch.backend, launch.runtime, "running")
        self.label = f"the backend {launch.backend.name}"
        self.own = kept(ctx, launch.graph.tests)
        self.released = kept(ctx, current.graph.tests if current else "")
        self._trial: GraphTrial | None = None
        draft = as_draft(ctx, launch)
        if sealed := [each.name for each in draft.secrets.values() if not each.agents]:
            self._obstacle = f"On local it needs the secret {min(sealed)}, which is not marked --agents."
        elif self.own or self.released:
            try:
                self._trial = GraphTrial(ctx, draft)
            except PplError as error:
                self._obstacle = f"It cannot run on local. {error.message}"

    def findings(self, cases: list[Case]) -> list[tuple[FindingKind, Case, str]]:
        if self._trial is None:
            return [("not_run", case, self._obstacle) for case in cases]
        try:
            return [("failed", case, fault.partition("\n")[0]) for case, fault in self._trial.faults(cases)]
        except PplError as error:
            kind: FindingKind = "failed" if error.code == "test_failed" else "not_run"
            return [(kind, case, error.message) for case in cases]
