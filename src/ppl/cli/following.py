"""`backend logs`, which a person can follow as new lines arrive."""

import contextlib
import sys
import time
from typing import Any

from ppl.api import deployment
from ppl.cli.handling import Cli, handles
from ppl.cli.sending import send
from ppl.command.parser import Invocation

_POLL_SECONDS = 0.3
_MOST_LINES = 10_000


@handles(deployment.LOGS)
def logs(invocation: Invocation, cli: Cli) -> Any:
    lines = send(deployment.LOGS, invocation.request, cli)
    if not invocation.arguments.follow:
        return lines
    # Following must not bring back a server that someone has stopped.
    cli.client.starts_server = False
    after = 0
    if not lines:
        newest = send(deployment.LOGS, invocation.request | {"tail": 1}, cli)
        after = newest[-1]["number"] if newest and invocation.arguments.tail == 0 else 0
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            if lines:
                cli.surface.show(invocation, lines)
                sys.stdout.flush()
                after = lines[-1]["number"]
            else:
                time.sleep(_POLL_SECONDS)
            lines = send(deployment.LOGS, invocation.request | {"after": after, "tail": _MOST_LINES}, cli)
    return None
