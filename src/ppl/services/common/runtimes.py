"""How full a runtime is."""

from ppl.errors import PplError
from ppl.services.context import Context
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.records.views import counted
from ppl.services.rollouts.desired_state import live_totals
from ppl.store.deployments import Runtime
from ppl.suggestions import SealedCommand


def load(ctx: Context, runtime: Runtime, *, but_endpoint: str = "") -> tuple[int, int]:
    """How many deployments are live on it, and how many workers they and any trials have."""
    deployments, workers = live_totals(ctx.db, runtime, but_endpoint)
    trials = len(ctx.workspace.trials) if runtime.name == LOCAL_RUNTIME else 0
    return deployments, workers + trials


def require_room(
    ctx: Context, runtime: Runtime, subject: str, workers: int, *, but_endpoint: str = ""
) -> None:
    _, others = load(ctx, runtime, but_endpoint=but_endpoint)
    if runtime.max_workers is not None and others + workers > runtime.max_workers:
        raise PplError(
            "deploy_failed",
            f"{subject} needs {counted(workers, 'worker')}, and {runtime.name} has room for"
            f" {max(runtime.max_workers - others, 0)} (max_workers is {runtime.max_workers}).",
            detail=(
                f"A component that is being run or tested counts as a worker on {LOCAL_RUNTIME}."
                f" To see what runs there: ppl deployment list --runtime {runtime.id} --status running"
            ),
            suggestion=SealedCommand(f"ppl runtime update {runtime.id} --max-workers {others + workers}"),
        )
