"""`--data` on a deploy: the deploy, and then a call to what it started."""

from typing import Any

from ppl.api import backend, deployment, function
from ppl.cli.handling import Cli, handles
from ppl.cli.preparing import prepare, read_input
from ppl.cli.sending import send
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.suggestions import WithFlag


@handles(
    function.DEPLOY,
    backend.APPLY,
    deployment.DEPLOY,
    deployment.REDEPLOY,
    deployment.RESTART,
    deployment.ROLLBACK,
)
def deploy_and_call(invocation: Invocation, cli: Cli) -> Any:
    operation, arguments = invocation.operation, invocation.arguments
    if arguments.data is None:
        return send(operation, prepare(invocation, cli), cli)
    if operation is backend.APPLY and not arguments.deploy:
        message = "--data calls what is deployed, so it goes with --deploy."
        raise PplError("usage", message, suggestion=WithFlag("--deploy"), fields={"--data": "needs --deploy"})
    # It is read first, so that faulty JSON changes nothing.
    data = read_input(arguments.data, invocation, cli)
    body = send(operation, prepare(invocation, cli), cli)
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
