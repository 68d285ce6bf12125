"""The gateway's part of `backend call --each`."""

import asyncio
import gc
import sys
from unittest.mock import Mock

from ppl.errors import PplError
from ppl.runtime.gateway.batches import invoke_each


def test_answers_are_freed_without_the_cycle_collector():
    def refuse(*_, **__):
        raise PplError("invalid", "No.")

    call = Mock(deployment=Mock(capacities=[1]), invoke=refuse)
    gc.disable()
    try:
        lines = asyncio.run(invoke_each(lambda: call, [b"1"])).lines
        lines.append(bytes(100))
        answer, held_by_the_list_alone = map(sys.getrefcount, lines)
    finally:
        gc.enable()
    assert answer == held_by_the_list_alone
