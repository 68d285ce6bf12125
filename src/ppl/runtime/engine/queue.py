"""The jobs that wait for one vertex."""

from collections import OrderedDict
from collections.abc import Reversible
from math import inf
from time import perf_counter

from ppl import limits
from ppl.runtime.engine.stage import Job, ignore

_MOST_BYTES = 1 * limits.GB


class JobQueue:
    """First in, first out. A job whose caller cancels it leaves the queue.

    Patient jobs wait in the same line, but take none of the places.
    """

    def __init__(self, most_jobs: int) -> None:
        self._most_jobs = most_jobs
        self._sizes: OrderedDict[Job, int] = OrderedDict()
        self._bytes = self._taken_places = 0

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def is_full(self) -> bool:
        return self._taken_places >= self._most_jobs or self._bytes > _MOST_BYTES

    @property
    def longest_wait(self) -> float:
        """The seconds since the oldest job came. The queue must hold one."""
        return perf_counter() - next(iter(self._sizes)).queued

    def put(self, job: Job) -> None:
        self._sizes[job] = size = sum(map(len, job.inputs))
        self._bytes += size
        self._taken_places += not job.is_patient
        job.queued, job.cancel = perf_counter(), self._remove

    def put_back(self, jobs: Reversible[Job]) -> None:
        """They go first again, whether or not the queue is full."""
        for job in reversed(jobs):
            queued = job.queued
            self.put(job)
            job.queued = queued
            self._sizes.move_to_end(job, last=False)

    def take(self, count: int, most_bytes: float = inf) -> list[Job]:
        """The oldest jobs, up to `count` of them. The first is taken whatever its size."""
        jobs: list[Job] = []
        for job, size in self._sizes.items():
            most_bytes -= size
            if len(jobs) == count or (jobs and most_bytes < 0):
                break
            jobs.append(job)
        return list(map(self._remove, jobs))

    def _remove(self, job: Job) -> Job:
        self._bytes -= self._sizes.pop(job)
        self._taken_places -= not job.is_patient
        job.cancel = ignore
        return job
