"""The jobs that wait for one vertex."""

from collections import OrderedDict

from ppl import limits
from ppl.runtime.engine.stage import Job, ignore

_MOST_BYTES = 1 * limits.GB


class JobQueue:
    """First in, first out. A job whose caller cancels it leaves the queue."""

    def __init__(self, most_jobs: int) -> None:
        self._most_jobs = most_jobs
        self._sizes: OrderedDict[Job, int] = OrderedDict()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def is_full(self) -> bool:
        return len(self._sizes) >= self._most_jobs or self._bytes > _MOST_BYTES

    def put(self, job: Job) -> None:
        self._sizes[job] = size = sum(map(len, job.inputs))
        self._bytes += size
        job.cancel = self._remove

    def take(self, count: int) -> list[Job]:
        """The oldest jobs, up to `count` of them."""
        return [self._remove(next(iter(self._sizes))) for _ in range(min(count, len(self._sizes)))]

    def _remove(self, job: Job) -> Job:
        self._bytes -= self._sizes.pop(job)
        job.cancel = ignore
        return job
