"""`backend call`, which with `--each` sends many inputs."""

from typing import Any

from ppl.api import deployment
from ppl.cli.handling import Cli, handles
from ppl.cli.preparing import prepare
from ppl.cli.sending import send
from ppl.command.parser import Invocation
from ppl.errors import PplError


@handles(deployment.CALL)
def call(invocation: Invocation, cli: Cli) -> Any:
    if invocation.arguments.each is None:
        if invocation.arguments.encoding:
            raise PplError("usage", "--encoding goes with --each.", fields={"--encoding": "needs --each"})
        return send(deployment.CALL, prepare(invocation, cli), cli)
    # Every command imports this module, and few need the type language.
    from ppl.cli.each.calling import call_each

    return call_each(invocation, cli)
