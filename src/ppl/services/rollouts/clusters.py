"""Rules about the machines behind a runtime. Whatever asks a cluster is slow, so never in a transaction."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime import capacity
from ppl.runtime.drivers.ray.address import are_same
from ppl.runtime.drivers.ray.survey import Cluster, survey
from ppl.store.deployments import Runtime

_AT_ONCE = 8


def node_id(reported: str) -> str:
    """The id of a node that the gateway reports a worker on."""
    return f"nod_{reported[:10]}"


def survey_all(home: Home, runtimes: Iterable[Runtime]) -> dict[str, Cluster | PplError]:
    """By address: the cluster, or why it cannot be reached."""

    def attempt(address: str) -> Cluster | PplError:
        try:
            return survey(home, address)
        except PplError as error:
            return error

    addresses = list({runtime.ray for runtime in runtimes if runtime.ray})
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return dict(zip(addresses, threads.map(attempt, addresses), strict=True))


def rivals_of(db: Session, runtime: Runtime, *, protected: bool) -> Sequence[Runtime]:
    """The runtimes that must not share a cluster with it, when it is `protected` or is not."""
    others = (Runtime.ray.is_not(None), Runtime.protected != protected, Runtime.id != runtime.id)
    return db.scalars(select(Runtime).where(*others)).all() if runtime.ray else []


def require_other_address(runtime: Runtime, rivals: Sequence[Runtime]) -> None:
    for rival in rivals:
        if runtime.ray and rival.ray and are_same(runtime.ray, rival.ray):
            raise _shared(rival)


def require_other_cluster(home: Home, runtime: Runtime, rivals: Sequence[Runtime]) -> Cluster | PplError:
    """Two addresses may lead to one cluster, which only the cluster can tell. Gives the runtime's own."""
    found = survey_all(home, [runtime, *rivals])
    own = found[runtime.ray or ""]
    for rival in rivals:
        theirs = found[rival.ray or ""]
        if isinstance(own, Cluster) and isinstance(theirs, Cluster) and own.id == theirs.id:
            raise _shared(rival)
    return own


def require_ready(
    home: Home, needs: list[capacity.Need], runtime: Runtime, rivals: Sequence[Runtime]
) -> None:
    """Refuse at once a deploy that could only wait for its timeout."""
    if not runtime.ray:
        if needs:
            capacity.require_room(needs, [capacity.this_machine()], runtime.name, reserved=False)
        return
    try:
        cluster = require_other_cluster(home, runtime, rivals)
        if isinstance(cluster, PplError):
            raise cluster
        cluster.require_joined(runtime.ray)
        if not cluster.working_nodes:
            message = f"No node of the Ray cluster at {runtime.ray} offers any cpu."
            raise PplError("deploy_failed", message, suggestion=f"ppl node list --runtime {runtime.id}")
        capacity.require_room(needs, cluster.working_nodes, runtime.name, reserved=True)
    except PplError as error:
        if error.code == "unavailable":
            error.code = "deploy_failed"
        raise


def _shared(rival: Runtime) -> PplError:
    return PplError(
        "conflict",
        "A protected runtime cannot share a Ray cluster with an unprotected one.",
        detail=f"The runtime {rival.name} uses it as {rival.ray}, and code on a cluster can reach all of it.",
        suggestion=f"ppl runtime get {rival.id}",
    )
