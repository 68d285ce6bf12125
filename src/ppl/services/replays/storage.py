"""A proposal's row in the table of replays: adding it, reading its counts, and waiting for its end."""

import itertools
import math
import time

import msgspec
from msgspec import Struct

from ppl.api.replay import ReplayCounts
from ppl.runtime.plan import DeploymentPlan
from ppl.services.context import Context
from ppl.store.deployments import Endpoint
from ppl.store.replays import Replay

NOT_RECORDING = "The runtime does not record calls."
_POLL_SECONDS = 0.1


class Candidate(Struct, kw_only=True):
    """What approval would start."""

    plan: DeploymentPlan
    # The parameters that hold a secret, by vertex.
    secret_keys: dict[str, list[str]]
    setup_timeout: float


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
    calls = replay.same + replay.different + replay.failed + replay.unjudged
    is_same = replay.status == "done" and replay.same == calls
    return ReplayCounts(
        status=replay.status,
        verdict="different" if replay.different or replay.failed else "same" if is_same else "inconclusive",
        headline=_headline(replay, calls),
        calls=calls,
        same=replay.same,
        different=replay.different,
        failed=replay.failed,
        unjudged=replay.unjudged,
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


def _headline(replay: Replay, calls: int) -> str:
    if replay.status != "done":
        return {"running": "The replay is still running.", "skipped": "The replay was skipped."}.get(
            replay.status, "No call was replayed."
        )
    if replay.same == calls:
        subject = "The recorded call gets" if calls == 1 else f"All {calls:,} recorded calls get"
        return f"{subject} the same answer."
    of_all = f"of {calls:,} recorded call{'s' * (calls != 1)}"
    if not (unlike := replay.different + replay.failed):
        return f"Inconclusive: {replay.unjudged:,} {of_all} could not be compared."
    effects = ["fail"] * bool(replay.failed) + ["get another answer"] * bool(replay.different)
    rest = f", and {replay.unjudged:,} could not be compared" * bool(replay.unjudged)
    return f"{unlike:,} {of_all} would {' or '.join(effects)}{rest}."
