"""The worker of a trial: counted like any other, and ended with the request's client."""

import contextlib
from collections.abc import Iterator

from ppl.api.backend import SETUP_SECONDS
from ppl.errors import Code, PplError
from ppl.runtime.logs import delete_log, read_log
from ppl.runtime.plan import DeploymentPlan
from ppl.services.common import lookup, runtimes
from ppl.services.context import Context
from ppl.store.deployments import Runtime
from ppl.suggestions import SeeDeployment, WithFlag

_PRINTED_LINES = 20


@contextlib.contextmanager
def running(ctx: Context, plan: DeploymentPlan, *, failing_as: Code = "deploy_failed") -> Iterator[None]:
    """Keeps the plan's worker up for the block. `failing_as` is the error's code if its set-up fails."""
    if plan.masked and any(not effect.proposable for effect in ctx.effects):
        # The code is about to read a sealed secret, which no rollback takes back.
        ctx.work.require_confirmation()
    home = ctx.workspace.home
    _require_client(ctx)
    with _counted(ctx, plan.id):
        try:
            with ctx.workspace.rollouts.trial(plan, SETUP_SECONDS, ctx.work.progress):
                _require_client(ctx)
                yield
        except PplError as error:
            _require_client(ctx)
            if isinstance(error.suggestion, SeeDeployment):  # A trial has no deployment to look up.
                error.suggestion = WithFlag("--verbosity", "all")
            if error.code == "deploy_failed":
                error.code = failing_as
            raise
        finally:
            for line in read_log(home, plan.id, tail=_PRINTED_LINES):
                ctx.work.progress("log", line.text)
            delete_log(home, plan.id)


@contextlib.contextmanager
def _counted(ctx: Context, trial_id: str) -> Iterator[None]:
    workspace = ctx.workspace

    def stop(_: object) -> None:
        if trial_id in workspace.trials:
            workspace.gateway.stop(trial_id, 0)

    try:
        # Under the write lock, so that no deploy or other trial takes the same room.
        with ctx.work.writing():
            runtimes.require_room(ctx, lookup.find(ctx, Runtime, runtimes.LOCAL_RUNTIME), "A trial", 1)
            workspace.trials.add(trial_id)
        ctx.work.hung_up.add_done_callback(stop)
        yield
    finally:
        workspace.trials.discard(trial_id)


def _require_client(ctx: Context) -> None:
    if ctx.work.hung_up.done():
        raise PplError("unavailable", "The trial was ended, because its client had gone.")
