"""How deployments are doing, judged from their recent calls and their workers, and the likely cause."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from ppl.api.deployment import Health
from ppl.errors import PplError
from ppl.runtime.reports import RECENT_MINUTES, DeploymentHealth, Failure, Recent, SourceHealth, VertexHealth
from ppl.runtime.run_log import Run, RunLog
from ppl.services.context import Context
from ppl.services.deployments import endpoints
from ppl.services.rollouts.transitions import logs_command
from ppl.services.workspace import Workspace
from ppl.store.deployments import Deployment

# A deployment is degraded once this share of its recent calls has failed.
_TOLERATED = 0.01


@dataclass(kw_only=True)
class Condition:
    """A deployment's health, with only the details that the caller may read."""

    health: Health
    # The rest of this group is empty unless it is degraded or failing. The cause is one or two sentences.
    cause: str = ""
    vertex: str = ""
    time: float | None = None
    suggestion: str = ""
    # The platform's own part of the cause, which quotes no code or data.
    symptom: str = ""
    # When the trouble began. It stays set after a failure until calls show a recovery.
    since: float | None = None
    # Webhooks hear of this cause as `run.failed` or `deployment.failed`.
    has_own_event: bool = False
    is_starting: bool = False
    has_no_gateway: bool = False
    open_calls: int = 0

    source: SourceHealth | None = None
    recent: Recent = field(default_factory=Recent)
    # By name, for those that the gateway runs.
    vertices: dict[str, VertexHealth] = field(default_factory=dict)
    last_errors: dict[str, Failure] = field(default_factory=dict)

    @property
    def has_recovered(self) -> bool:
        """A deploy or a restart alone proves nothing, so this takes calls that were answered."""
        recent = self.recent
        if self.source or self.health in ("failing", "idle"):
            return self.health == "healthy"
        if self.health == "healthy":
            return recent.calls > recent.refused
        return recent.latest_calls > 0 and not (recent.latest_errors or recent.given_up or self.has_own_event)

    def health_of(self, vertex: str) -> Health:
        if vertex == self.vertex or self.has_no_gateway:
            return self.health
        report, error = self.vertices.get(vertex), self.last_errors.get(vertex)
        if report and report.status == "restarting":
            return "failing"
        if self.cause and error and _is_recent(error):
            return "degraded"
        is_flowing = self.source and self.health == "healthy"
        return "healthy" if (report and report.calls and self.recent.calls) or is_flowing else "idle"


def conditions(
    ctx: Context, deployments: Collection[Deployment], *, withhold_errors: bool = False
) -> dict[str, Condition]:
    """By deployment id. The gateway is asked once."""
    reports = ctx.workspace.gateway.health() if deployments else {}
    return {
        each.id: Examination(
            ctx.workspace,
            each,
            reports.get(each.id),
            may_read=may_read_errors(ctx, each) and not withhold_errors,
        ).condition()
        for each in deployments
    }


def may_read_errors(ctx: Context, deployment: Deployment) -> bool:
    """An error's text can quote code and data, so it is for those who may read the logs."""
    return not deployment.endpoint.runtime.closed_to_agents or endpoints.may_reach(ctx, deployment.endpoint)


def resume_command(deployment: Deployment) -> str:
    return f"ppl backend resume {deployment.endpoint.backend_id} --runtime {deployment.endpoint.runtime.id}"


def withheld(failure: Failure) -> Failure:
    place = f"Vertex {failure.vertex}" if failure.vertex else "A call"
    return replace(failure, text=f"{place} gave {failure.code}, whose text is as private as the logs.")


class Examination:
    def __init__(
        self, workspace: Workspace, deployment: Deployment, report: DeploymentHealth | None, *, may_read: bool
    ) -> None:
        self._deployment, self._report, self._may_read = deployment, report, may_read
        self._log = RunLog(workspace.home, deployment.endpoint_id)
        self._outage = workspace.rollouts.gateway_failure
        self._recent = report.recent if report else Recent()
        self._vertices = report.vertices if report else []

    def condition(self) -> Condition:
        deployment = self._deployment
        if deployment.failure and deployment.status in ("running", "failed"):
            found = self._not_started(PplError.from_envelope(deployment.failure))
        elif not deployment.is_serving:
            found = Condition(health="idle")
        elif self._report is None or self._report.state == "deploying":
            found = self._absent()
        else:
            found = self._running(self._report.source)
            found.source = self._report.source
        found.open_calls = self._report.outcomes.open_calls if self._report else 0
        found.recent = replace(self._recent, last_errors={})
        found.has_own_event |= bool(found.source) and not deployment.is_watched
        found.since = found.since or found.time
        if deployment.status == "running" and not found.has_recovered:
            found.since = deployment.endpoint.failing_since or found.since
        for vertex in self._vertices:
            found.vertices[vertex.name] = replace(vertex, last_crash=None)
            if error := _newest([vertex.last_crash, self._recent.last_errors.get(vertex.name)]):
                found.last_errors[vertex.name] = self._shown(error)
        return found

    def _not_started(self, error: PplError) -> Condition:
        deployment = self._deployment
        assert deployment.failure
        # The engine begins each error of a set-up with the vertex's name.
        names = deployment.graph.vertices
        vertex = next((name for name in names if error.message.startswith(f"Vertex {name} ")), "")
        # A withdrawn canary's failure holds only counts.
        if self._may_read or deployment.was_withdrawn:
            cause = error.message
        else:
            cause = f"Vertex {vertex} did not start." if vertex else "It did not start."
        when = deployment.failure["time"]
        failure = Failure(time=when, code=error.code, text=cause, vertex=vertex)
        return Condition(
            health="failing",
            cause=f"It cannot come back after a restart. {cause}" if deployment.has_run else cause,
            vertex=vertex,
            time=when,
            has_own_event=True,
            suggestion=self._logs(vertex),
            last_errors={vertex: failure} if vertex else {},
        )

    def _absent(self) -> Condition:
        if self._report or not self._outage:
            cause = "It is starting again, and takes no calls until then."
            return Condition(health="failing", cause=cause, is_starting=True)
        since, error = self._outage
        return Condition(
            health="failing",
            cause=error.message,
            symptom="The gateway cannot start.",
            time=since,
            suggestion=error.suggestion,
            has_no_gateway=True,
        )

    def _running(self, source: SourceHealth | None) -> Condition:
        deployment, calls = self._deployment, self._serving()
        runs = [run for run in self._log.read() if run.deployment_id == deployment.id]
        ended = next((run for run in reversed(runs) if run.status != "running"), None)
        if deployment.is_paused and (source or not calls.cause):
            cause = f"Its {'source' if source else 'schedule'} is paused."
            return Condition(health="degraded", cause=cause, suggestion=resume_command(deployment))
        if source and not deployment.is_watched:
            return self._flowing(source, ended)
        if ended and ended.failure:
            is_only_fault = calls.health != "failing" and self._recent.calls > self._recent.errors
            health: Health = "degraded" if is_only_fault else "failing"
            found = self._trouble(health, "Its last scheduled run failed.", ended.failure)
            found.has_own_event = True
            return found
        return calls

    def _flowing(self, source: SourceHealth, ended: Run | None) -> Condition:
        """A continuous graph is one long call, so it is judged by its source and not by its calls."""
        if down := next((each for each in self._vertices if each.status == "restarting"), None):
            return self._trouble("failing", f"Vertex {down.name} has no worker.", down.last_crash)
        failure = ended.failure if ended else None
        if failure and not (source.is_running and source.last_value_at > failure.time):
            # With no value since, only time can show that a quiet source has recovered.
            if not source.is_running or _is_recent(failure):
                return self._trouble("failing", "Its source failed, and is being started again.", failure)
        elif failure and _is_recent(failure):
            return self._trouble("degraded", "Its source failed lately, and was started again.", failure)
        if ended and ended.status == "succeeded" and not source.is_running:
            return self._trouble("degraded", "Its source came to an end, and will be started again.", None)
        if not source.is_running and self._recent.latest_errors:
            return self._trouble(
                "failing", "Its source is not running.", _newest(self._recent.last_errors.values())
            )
        is_flowing = source.is_running and source.last_value_at > time.time() - RECENT_MINUTES * 60
        return Condition(health="healthy" if is_flowing else "idle")

    def _serving(self) -> Condition:
        recent, vertices = self._recent, self._vertices
        window = f"in the last {RECENT_MINUTES} minutes"
        if down := next((each for each in vertices if each.status == "restarting"), None):
            return self._trouble("failing", f"Vertex {down.name} has no worker.", down.last_crash)
        if recent.latest_errors * 2 > recent.latest_calls:
            count = f"{recent.latest_errors} of the last {recent.latest_calls} calls"
            subject = count if recent.latest_calls > 1 else "The last call"
            return self._trouble("failing", f"{subject} failed.", self._blamed(recent.latest_blame))
        # One caller may only be impatient.
        if len(recent.given_up) > 1:
            symptom = f"The last {len(recent.given_up)} callers got no answer."
            return self._trouble("failing", symptom, recent.given_up[-1])
        if recent.errors > recent.calls * _TOLERATED:
            symptom = f"{recent.errors:,} of {recent.calls:,} calls failed {window}."
            return self._trouble("degraded", symptom, self._blamed(recent.blame))
        crash = _newest(each.last_crash for each in vertices)
        if crash and _is_recent(crash):
            return self._trouble("degraded", f"It lost a worker {window}.", crash)
        return Condition(health="healthy" if recent.calls else "idle")

    def _blamed(self, counts: Mapping[str, int]) -> Failure | None:
        """The last error of the vertex that failed most often."""
        most = max(counts.values(), default=0)
        return _newest(self._recent.last_errors[name] for name, count in counts.items() if count == most)

    def _trouble(self, health: Health, symptom: str, error: Failure | None) -> Condition:
        if error is None:
            return Condition(health=health, cause=symptom, symptom=symptom, suggestion=self._logs(""))
        has_errors = self._recent.errors or self._recent.latest_errors or self._recent.given_up
        return Condition(
            health=health,
            cause=f"{symptom} {self._shown(error).text}",
            vertex=error.vertex,
            time=error.time,
            symptom=symptom,
            since=min(error.time, self._recent.errors_began_at) if has_errors else None,
            suggestion=self._logs(error.vertex),
        )

    def _logs(self, vertex: str) -> str:
        logs = logs_command(self._deployment) + (f" --vertex {vertex}" if vertex else "")
        return logs if self._may_read else f"A person can see why: {logs}"

    def _shown(self, failure: Failure) -> Failure:
        return failure if self._may_read else withheld(failure)


def _is_recent(failure: Failure) -> bool:
    return failure.time > time.time() - RECENT_MINUTES * 60


def _newest(failures: Iterable[Failure | None]) -> Failure | None:
    return max(filter(None, failures), key=lambda failure: failure.time, default=None)
