"""What the gateway needs to start a component's worker, for a deployment or a trial."""

import hashlib
from collections.abc import Mapping

from ppl.formats.model import Manifest
from ppl.runtime.plan import BoundFile, WorkerPlan
from ppl.store.assets import File


def worker_plan(
    manifest: Manifest, digest: str, lock: str, cache: str, files: Mapping[str, File]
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
        **manifest.settings(),
    )


def draft_cache(runtime_id: str, team_id: str, component_name: str) -> str:
    """By name, since a folder is tried before its component has an id."""
    return f"draft-{runtime_id}-{team_id}-{hashlib.sha256(component_name.encode()).hexdigest()[:16]}"
