"""Commands on what is deployed: deploying with `--data`, calling, and following logs."""

import contextlib
import sys
import time
from typing import Any

from ppl.api import backend, deployment, function
from ppl.cli.context import Cli, handles
from ppl.cli.requests import send, submit
from ppl.cli.steps import read_input
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.suggestions import WithFlag

_POLL_SECONDS = 0.3
_MOST_LINES = 10_000


@handles(
    function.DEPLOY,
    backend.APPLY,
    deployment.DEPLOY,
    deployment.REDEPLOY,
    deployment.RESTART,
    deployment.ROLLBACK,
)
def deploy_and_call(invocation: Invocation, cli: Cli) -> Any:
    """With `--data`, a deploy is followed by a call to what it started."""
    operation, arguments = invocation.operation, invocation.arguments
    if arguments.data is None:
        return submit(invocation, cli)
    if operation is backend.APPLY and not arguments.deploy:
        message = "--data calls what is deployed, so it goes with --deploy."
        raise PplError("usage", message, suggestion=WithFlag("--deploy"), fields={"--data": "needs --deploy"})
    # It is read first, so that faulty JSON changes nothing.
    data = read_input(arguments.data, invocation, cli)
    body = submit(invocation, cli)
    if arguments.dry_run:
        return body
    deployed = body["data"]
    backend_id = deployed.get("backend_id", deployed["id"])
    call = {"backend": backend_id, "runtime": deployed.get("runtime_id", arguments.runtime), "data": data}
    try:
        answer = send(deployment.CALL, call, cli)["data"]
    except PplError as error:
        where = f" at {deployed['url']}" if "url" in deployed else ""
        done = f"The deploy worked: revision {deployed['revision']} runs{where}. The call to it failed."
        error.detail = f"{done}\n{error.detail}".strip()
        if error.code == "component_error" and operation in (function.DEPLOY, backend.APPLY):
            error.suggestion = "Mend the code, and run the same command again."
        raise
    deployed |= answer | {"warnings": deployed["warnings"] + answer["warnings"]}
    return body


@handles(deployment.CALL)
def call(invocation: Invocation, cli: Cli) -> Any:
    if invocation.arguments.each is None:
        for flag in ("encoding", "keep"):
            if flag in invocation.values:
                raise PplError("usage", f"--{flag} goes with --each.", fields={f"--{flag}": "needs --each"})
        return submit(invocation, cli)
    if invocation.values.keys() & {"path", "method", "header"}:
        message = 'With --each, each input names its own path, as in {"path": "/items"}.'
        raise PplError("usage", message, fields={"--path": "not with --each"})
    # Every command imports this module, and few need the type language.
    from ppl.cli.each.batches import call_each

    return call_each(invocation, cli)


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
