"""A proposal's row in the table of replays: making it, and reading its counts."""

from msgspec import Struct
from sqlalchemy.orm import Session

from ppl.api.replay import ReplayCounts
from ppl.runtime.plan import DeploymentPlan
from ppl.services.records.views import counted
from ppl.store.deployments import Endpoint
from ppl.store.replays import Replay
from ppl.store.vault import Vault

NOT_RECORDING = "The runtime does not record calls."
# Caps the timeout that a proposal asks for, since other runs wait behind it.
_LONGEST_SETUP_SECONDS = 900


class ProposedPlan(Struct, kw_only=True):
    """What approval would start."""

    plan: DeploymentPlan
    setup_timeout: float

    @property
    def bounded_setup_timeout(self) -> float:
        return min(self.setup_timeout, _LONGEST_SETUP_SECONDS)


def prepare(vault: Vault, endpoint: Endpoint, candidate: ProposedPlan) -> Replay:
    """Keeps what a rehearsed deploy would start, before the rehearsal is rolled back."""
    return Replay(
        endpoint_id=endpoint.id,
        encrypted_candidate=vault.encrypt_json(candidate),
        status="running" if endpoint.runtime.record else "none",
        reason="" if endpoint.runtime.record else NOT_RECORDING,
    )


def counts(db: Session, proposal_id: str) -> ReplayCounts:
    if (replay := db.get(Replay, proposal_id)) is None:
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


def _headline(replay: Replay, calls: int) -> str:
    if replay.status != "done":
        return {"running": "The replay is still running.", "skipped": "The replay was skipped."}.get(
            replay.status, "No call was replayed."
        )
    if replay.same == calls:
        subject = "The recorded call gets" if calls == 1 else f"All {calls:,} recorded calls get"
        return f"{subject} the same answer."
    of_all = f"of {counted(calls, 'recorded call')}"
    if not (unlike := replay.different + replay.failed):
        return f"Inconclusive: {replay.unjudged:,} {of_all} could not be compared."
    change = "get another answer" + " or send other requests" * replay.has_requests
    effects = ["fail"] * bool(replay.failed) + [change] * bool(replay.different)
    rest = f", and {replay.unjudged:,} could not be compared" * bool(replay.unjudged)
    return f"{unlike:,} {of_all} would {' or '.join(effects)}{rest}."
