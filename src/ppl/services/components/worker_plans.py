"""What the gateway needs to start a component's worker, for a deployment or a trial."""

import hashlib
from collections.abc import Iterable, Mapping

from ppl.formats.model import Manifest
from ppl.runtime.plan import BoundFile, HeldSecret, WorkerPlan
from ppl.store.assets import Component, File, Secret


def worker_plan(
    manifest: Manifest,
    digest: str,
    lock: str,
    cache: str,
    files: Mapping[str, File],
    secrets: dict[str, HeldSecret],
) -> WorkerPlan:
    bound = {
        slot: BoundFile(digest=file.digest, name=file.filename, is_folder=file.is_folder)
        for slot, file in files.items()
    }
    return WorkerPlan(
        digest=digest,
        lock=lock,
        cache=cache,
        files={declared.config_key: bound.get(slot) for slot, declared in manifest.files.items()},
        secrets=secrets,
        **manifest.settings(),
    )


def release_cache(runtime_id: str, team_id: str, component_id: str, secrets: Iterable[Secret]) -> str:
    """Each team has its own, since whoever deploys a component chooses what it is told to cache."""
    return f"release-{runtime_id}-{team_id}-{component_id}{_mark_of(secrets)}"


def draft_cache(
    runtime_id: str, team_id: str, component_name: str, secrets: Iterable[Secret], lease_id: str
) -> str:
    """By name, since a folder is tried before its component has an id. Each lease has its own."""
    return f"prerelease-{runtime_id}-{team_id}-{_hash(component_name + lease_id)}{_mark_of(secrets)}"


def caches_of(component: Component) -> list[str]:
    """Patterns that match its caches on every runtime."""
    name = _hash(component.name + component.lease_id)
    return [f"release-*-{component.id}*", f"prerelease-*-{component.team_id}-{name}*"]


def _mark_of(secrets: Iterable[Secret]) -> str:
    """Code may save a secret in its cache, so it shares that only with code that is given the same ones."""
    given = sorted({f"{secret.id} {secret.agents}" for secret in secrets})
    return f"-{_hash(' '.join(given))}" if given else ""


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
