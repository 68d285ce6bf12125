"""Adds each endpoint's health to its history, and tells the webhooks when it fails and when it recovers."""

import contextlib
import sqlite3
import time

from sqlalchemy import select, update
from sqlalchemy.orm import undefer

from ppl.runtime.history import MINUTE, Figures, History
from ppl.services.deployments.health import Condition, Examination
from ppl.services.records import events
from ppl.services.records.views import moment
from ppl.services.workspace import Workspace
from ppl.store.deployments import LIVE, Deployment, Endpoint

_LOOK_SECONDS = 2


class HealthWatch:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._next_look = 0.0
        # By deployment id: the minute of the last look, and the health that it found.
        self._seen: dict[str, tuple[int, str]] = {}

    def look_if_due(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        workspace, minute = self._workspace, int(time.time() // MINUTE * MINUTE)
        is_undeployed = Endpoint.failing_since.is_not(None) & Endpoint.id.not_in(
            select(Deployment.endpoint_id).where(Deployment.status.in_(LIVE))
        )
        with workspace.database.reading() as db:
            undeployed = db.scalars(select(Endpoint.id).where(is_undeployed)).all()
            running = db.scalars(
                select(Deployment).filter_by(status="running").options(undefer(Deployment.graph))
            ).all()
        if undeployed:
            with workspace.database.writing() as db:
                db.execute(update(Endpoint).where(Endpoint.id.in_(undeployed)).values(failing_since=None))
        reports = workspace.gateway.health() if running else {}
        before, self._seen = self._seen, {}
        for each in running:
            condition = Examination(workspace, each, reports.get(each.id), may_read=False).condition()
            self._seen[each.id] = minute, condition.health
            if condition.health != "idle" and before.get(each.id) != self._seen[each.id]:
                with contextlib.suppress(OSError, sqlite3.Error):
                    History(workspace.home, each.endpoint_id).add(
                        each.id, {minute: Figures(health=condition.health)}
                    )
            # It must fail at two looks in a row, so that a worker's quick restart wakes nobody.
            is_failing = condition.health == before.get(each.id, (0, ""))[1] == "failing"
            if each.endpoint.failing_since is None:
                if is_failing and not condition.is_starting:
                    self._announce(each.id, condition)
            elif condition.has_recovered:
                self._announce(each.id, condition)

    def _announce(self, deployment_id: str, condition: Condition) -> None:
        with self._workspace.database.writing() as db:
            if not (deployment := db.scalar(select(Deployment).filter_by(id=deployment_id))):
                return
            since = condition.since or time.time()
            if deployment.endpoint.failing_since is None:
                deployment.endpoint.failing_since = since
                if not condition.has_own_event:
                    place = f" The vertex is {events.quoted(condition.vertex)}." if condition.vertex else ""
                    text = f"It is failing. {condition.symptom}{place}"
                    events.about_deployment(db, deployment, "deployment.failing", text)
            else:
                since, deployment.endpoint.failing_since = deployment.endpoint.failing_since, None
                text = f"It has recovered. The trouble began at {moment(since):%Y-%m-%d %H:%M} UTC."
                events.about_deployment(db, deployment, "deployment.recovered", text)
