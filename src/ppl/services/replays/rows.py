"""A proposal's row in the table of replays: adding it, reading its counts, and waiting for its end."""

import itertools
import math
import time

import msgspec

from ppl.api.replay import ReplayCounts
from ppl.services.context import Context
from ppl.services.replays.replayer import Candidate
from ppl.store.deployments import Endpoint
from ppl.store.replays import Replay

NOT_RECORDING = "The runtime does not record calls."
_POLL_SECONDS = 0.1


def prepare(ctx: Context, endpoint: Endpoint, candidate: Candidate) -> Replay:
    """Keeps what a rehearsed deploy would start, before the rehearsal is rolled back."""
    return Replay(
        endpoint_id=endpoint.id,
        encrypted_candidate=ctx.workspace.vault.encrypt(msgspec.json.encode(candidate)),
        status="running" if endpoint.runtime.record else "none",
        reason="" if endpoint.runtime.record else NOT_RECORDING,
    )


def file(ctx: Context, proposal_id: str, replay: Replay) -> None:
    # The proposal's row must be there first.
    ctx.db.flush()
    replay.proposal_id = proposal_id
    ctx.db.add(replay)
    ctx.then(ctx.workspace.replayer.reconcile)


def counts(ctx: Context, proposal_id: str) -> ReplayCounts:
    if (replay := ctx.db.get(Replay, proposal_id)) is None:
        return ReplayCounts()
    return ReplayCounts(
        status=replay.status,
        calls=replay.same + replay.different + replay.failed,
        same=replay.same,
        different=replay.different,
        failed=replay.failed,
        reason=replay.reason,
        isolated=replay.is_isolated,
    )


def wait_for_end(ctx: Context, proposal_id: str, deadline: float = math.inf) -> bool:
    """False if it is still running at the deadline, or when the client hangs up."""
    for polls in itertools.count():
        with ctx.reading():
            if counts(ctx, proposal_id).status != "running":
                return True
        if time.monotonic() >= deadline or ctx.work.hung_up.done():
            break
        if not polls:
            ctx.work.progress("step", "Replaying the recorded calls")
        time.sleep(_POLL_SECONDS)
    return False
