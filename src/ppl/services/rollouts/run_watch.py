"""Tells the webhooks of failed runs, which the gateway leaves in files whether or not the server is up."""

from sqlalchemy import select

from ppl.home import Home
from ppl.runtime.run_log import Run, RunLog
from ppl.services.records import events
from ppl.store.database import Database
from ppl.store.deployments import Deployment

_REMINDER_SECONDS = 3600


class RunWatch:
    def __init__(self, home: Home, database: Database) -> None:
        self._home, self._database = home, database
        # By endpoint id, the version of its file that was last read.
        self._seen: dict[str, tuple[int, int]] = {}

    def announce_failures(self) -> None:
        for path in self._home.endpoints.glob(f"*/{self._home.runs_of('').name}"):
            endpoint_id, stat = path.parent.name, path.stat()
            if self._seen.get(endpoint_id) != (version := (stat.st_mtime_ns, stat.st_size)):
                runs = RunLog(self._home, endpoint_id).read()
                if any(run.failure for run in runs):
                    self._announce(runs)
                self._seen[endpoint_id] = version

    def _announce(self, runs: list[Run]) -> None:
        failed = next(run for run in reversed(runs) if run.failure)
        assert failed.failure
        with self._database.writing() as db:
            deployment = db.scalar(select(Deployment).filter_by(id=failed.deployment_id))
            if deployment and is_news(runs, failed, deployment.endpoint.announced_run):
                deployment.endpoint.announced_run = failed.id
                subject = "Its source" if failed.due_at is None else "A scheduled run"
                text = f"{subject} failed with {failed.failure.code} (trace id {failed.id})."
                events.about_deployment(db, deployment, "run.failed", text)


def is_news(runs: list[Run], failed: Run, announced_id: str | None) -> bool:
    """Of failures in a row, one is announced each hour."""
    ids = [run.id for run in runs]
    if announced_id not in ids:
        return True
    between = runs[ids.index(announced_id) : ids.index(failed.id)]
    if not between:
        return False
    has_recovered = not all(run.failure for run in between)
    return has_recovered or failed.started_at - between[0].started_at >= _REMINDER_SECONDS
