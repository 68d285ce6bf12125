"""Calls that are accepted now, kept on disk, and run when their turn comes.

`runtime/job_store.py` is one endpoint's file of jobs, `runner.py` works through it, and `adapters/jobs.py`
speaks HTTP. `trigger.py` makes the calls of schedules and continuous graphs.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ppl.home import Home
from ppl.runtime.gateway.jobs.runner import Runner
from ppl.runtime.gateway.router import Router
from ppl.runtime.routes import Routes

if TYPE_CHECKING:
    from ppl.runtime.gateway.jobs.trigger import TriggerRunner


class Jobs:
    """A runner for each endpoint that this process has served, if it has ever had a job."""

    def __init__(self, home: Home, router: Router, public_url: str) -> None:
        self._home, self._router = home, router
        self.public_url = public_url.rstrip("/")
        self._runners: dict[str, Runner] = {}
        self._triggers: dict[str, TriggerRunner] = {}
        # The stores have a thread of their own, so a slow disk holds up no direct call.
        self._thread = ThreadPoolExecutor(1, "jobs")

    def of(self, endpoint_id: str) -> Runner:
        if endpoint_id not in self._runners:
            self._runners[endpoint_id] = Runner(self._home, endpoint_id, self._router, self._thread)
        return self._runners[endpoint_id]

    def trigger_of(self, endpoint_id: str) -> "TriggerRunner":
        if endpoint_id not in self._triggers:
            from ppl.runtime.gateway.jobs.trigger import TriggerRunner

            self._triggers[endpoint_id] = TriggerRunner(self._home, endpoint_id, self._router)
        return self._triggers[endpoint_id]

    def follow(self, routes: Routes) -> None:
        """The server sends routes after each start of a deployment, so this also recovers from a crash."""
        for endpoint in routes.endpoints:
            if self._router.served_here(endpoint.id) and self._home.jobs_of(endpoint.id).exists():
                self.of(endpoint.id)
        self.look_again()
        triggers = {endpoint.id: endpoint.trigger for endpoint in routes.endpoints if endpoint.trigger}
        for endpoint_id in triggers.keys() | self._triggers.keys():
            self.trigger_of(endpoint_id).follow(triggers.get(endpoint_id))

    def look_again(self) -> None:
        for runner in self._runners.values():
            runner.look_again()

    async def close(self) -> None:
        """Call this once the deployments have stopped. It saves how their last jobs ended."""
        await asyncio.gather(
            *(runner.close() for runner in self._runners.values()),
            *(each.close() for each in self._triggers.values()),
        )
