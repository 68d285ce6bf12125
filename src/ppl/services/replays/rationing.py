"""Limits how much a candidate can tell an agent about the recorded calls.

A candidate chooses which answers to change and how long to take, and an agent can see both. So an endpoint
gets only so many replays a day, and each one's duration is rounded up.
"""

import math
import time

from sqlalchemy import func, select

from ppl import limits
from ppl.services.common.clock import DAY
from ppl.services.replays.replaying import Skipped
from ppl.store.database import Database
from ppl.store.replays import Replay


class Ration:
    """For one replay that a filing started."""

    def __init__(self, database: Database, replay: Replay) -> None:
        self._database, self._replay = database, replay
        self._charged_at: float | None = None

    def require(self) -> None:
        others = select(func.count()).where(
            Replay.endpoint_id == self._replay.endpoint_id,
            Replay.proposal_id != self._replay.proposal_id,
            Replay.charged_at > time.time() - DAY,
        )
        with self._database.reading() as db:
            if db.execute(others).scalar_one() >= (most := limits.REPLAYS.value):
                raise Skipped(f"This endpoint has used its allowance of replays, which is {most} a day.")

    def charge(self) -> None:
        """Call this just before the candidate starts."""
        with self._database.writing() as db:
            db.get_one(Replay, self._replay.proposal_id).charged_at = time.time()
        self._charged_at = time.monotonic()

    def round_up_duration(self) -> None:
        """Waits until 1, 2, 4, 8... seconds have passed since the charge, if there was one."""
        if self._charged_at is not None:
            taken = max(time.monotonic() - self._charged_at, 1)
            time.sleep(max(self._charged_at + 2 ** math.ceil(math.log2(taken)) - time.monotonic(), 0))
