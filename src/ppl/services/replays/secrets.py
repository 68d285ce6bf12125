"""What isolated code gets of its secrets: no value, and only the requests that a person has allowed."""

from collections.abc import Iterable

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl import hosts
from ppl.outbound.origins import Origin
from ppl.runtime.plan import DeploymentPlan, HeldSecret, VertexPlan
from ppl.runtime.request_log import Entry
from ppl.store.assets import Secret
from ppl.store.vault import Vault

# Why a call is unjudged. Agents read these, so they name no request.
_OBSTACLES = {
    "refused": "it needs a request that no secret's --replay allows",
    "over_budget": "the run used up its budget of outbound requests",
    "failed": "a host that it calls was down or busy",
}


def isolated(db: Session, vault: Vault, plan: DeploymentPlan) -> DeploymentPlan:
    """Empties the secrets that code would hold, and gives the others their present `--replay`."""

    def allowed(held: HeldSecret, network: hosts.Network) -> HeldSecret:
        secret = db.scalar(select(Secret).filter_by(id=held.id))
        if not (secret and secret.replay):
            return held
        origins = [
            each for each in map(Origin.parse, secret.hosts) if hosts.allows(network, each.host, each.port)
        ]
        # The person's word is about the present value. The plan may hold an older one, of another account.
        value = vault.decrypt(secret.encrypted).decode()
        return replace(
            held, value=value, hosts=[*map(str, origins)], header=secret.header, replay=secret.replay
        )

    def confined(vertex: VertexPlan) -> VertexPlan:
        if not (worker := vertex.worker):
            return vertex
        config = {key: "" if value in plan.masked else value for key, value in vertex.config.items()}
        secrets = {key: allowed(held, worker.network) for key, held in worker.secrets.items()}
        return replace(vertex, config=config, worker=replace(worker, secrets=secrets))

    return replace(plan, vertices=list(map(confined, plan.vertices)), masked=[])


def calls_out(plan: DeploymentPlan) -> bool:
    """Whether a plan that `isolated` gave may make any request."""
    workers = (vertex.worker for vertex in plan.vertices if vertex.worker)
    return any(secret.replay for worker in workers for secret in worker.secrets.values())


def obstacle(requests: Iterable[Entry]) -> str:
    """Why the replay, and not the code, is to blame for the answers that made these requests. Or nothing."""
    fates = {each.fate for each in requests}
    return next((why for fate, why in _OBSTACLES.items() if fate in fates), "")
