"""Limits how much unapproved code can tell an agent about recorded calls or hidden cases.

A candidate chooses which answers to change and how long to take, and an agent can see both. So there are
only so many runs a day, and each one's duration is rounded up. A run that a person starts is free.
"""

import math
import time

from sqlalchemy import ColumnElement, func, select, update

from ppl import limits
from ppl.services.records.views import DAY
from ppl.store.database import Database
from ppl.store.evals import EvalRun
from ppl.store.replays import Replay


class Ration:
    def __init__(self, database: Database, run: Replay | EvalRun) -> None:
        self._database, self._kind = database, type(run)
        self._own: ColumnElement[bool]
        if isinstance(run, Replay):
            self._own = Replay.proposal_id == run.proposal_id
            self._sharing = Replay.endpoint_id == run.endpoint_id
        else:
            self._own, self._sharing = EvalRun.id == run.id, EvalRun.rationed_as == run.rationed_as
        self._is_free = bool(run.asked_by) or (isinstance(run, EvalRun) and not run.is_private)
        self._charged_at: float | None = None

    def is_used_up(self) -> bool:
        if self._is_free:
            return False
        today = self._kind.charged_at > time.time() - DAY
        with self._database.reading() as db:
            others = db.execute(select(func.count()).where(self._sharing, ~self._own, today))
            return others.scalar_one() >= limits.REPLAYS.value

    def charge(self) -> None:
        """Call this just before the candidate starts."""
        if not self._is_free:
            with self._database.writing() as db:
                db.execute(update(self._kind).where(self._own).values(charged_at=time.time()))
            self._charged_at = time.monotonic()

    def round_up_duration(self) -> None:
        """Waits until 1, 2, 4, 8... seconds have passed since the charge, if there was one."""
        if self._charged_at is not None:
            taken = max(time.monotonic() - self._charged_at, 1)
            time.sleep(max(self._charged_at + 2 ** math.ceil(math.log2(taken)) - time.monotonic(), 0))
