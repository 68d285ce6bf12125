"""Many calls in one command of the control channel, for `backend call --each`."""

import asyncio
import itertools
import time
from collections.abc import Callable

from ppl import limits
from ppl.errors import PplError
from ppl.runtime import commands
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.streams import error_message, whole_reply

# Past either, no further row is started. That bounds memory, and the work that an interruption repeats.
_SECONDS, _OUTPUT_BYTES = 2, 32 * limits.MB
_MOST_AT_ONCE = 256


async def invoke_each(new_call: Callable[[], Call], rows: list[bytes]) -> commands.InvokedEach:
    """Answers the first rows, and at least one. An outage is no row's own fault, so the answer ends there."""
    deployment = new_call().deployment
    waiting, deadline, room = enumerate(rows), time.monotonic() + _SECONDS, _OUTPUT_BYTES
    lines: dict[int, bytes] = {}
    outages: list[PplError] = []
    # The first round fills the widest vertex. Rows that prove quick then fill them all, with one to spare.
    first, most = (
        min(n, _MOST_AT_ONCE) for n in (max(deployment.capacities), sum(deployment.capacities) + 1)
    )
    spare = most - first

    async def work() -> None:
        nonlocal room, spare
        for index, row in waiting:
            try:
                call = new_call()
                call.bypasses_queue_limit = True
                lines[index] = b'{"output":%b}' % await whole_reply(call, row, raw_in=False)
            except PplError as error:
                if error.code == "unavailable":
                    outages.append(error)
                    return
                lines[index] = error_message(error)
            room -= len(lines[index])
            # A graph of built-ins never waits, and other calls need a turn.
            await asyncio.sleep(0)
            if outages or room < 0 or time.monotonic() > deadline:
                return
            if spare:
                spare -= 1
                group.create_task(work())  # noqa: F821 (it is deleted only once every task has ended)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(first):
                group.create_task(work())
    finally:
        # It refers to itself, so the rows and their answers would stay until the cycle collector next ran.
        del work
    if outages and 0 not in lines:
        raise outages[0]
    answered = [lines[index] for index in itertools.takewhile(lines.__contains__, itertools.count())]
    boundary = deployment.boundary
    output_type = f"[{boundary.output_type}]" if deployment.replies_with_stream else str(boundary.output_type)
    return commands.InvokedEach(answered, str(boundary.input_type), output_type, boundary.validates)
