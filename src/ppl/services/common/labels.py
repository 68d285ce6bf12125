"""Puts names where text for a person has ids."""

import re

from sqlalchemy import select

from ppl.services.context import Context
from ppl.store.assets import File, Secret, Version
from ppl.store.base import ID_PATTERN
from ppl.store.deployments import Runtime


def with_names(ctx: Context, lines: list[str]) -> list[str]:
    """An id that is not the caller's to see stays as it is."""
    ids = set(re.findall(ID_PATTERN, "\n".join(lines)))
    names = {each.id: each.name for each in ctx.db.scalars(select(Runtime).where(Runtime.id.in_(ids)))}
    for kind in (File, Secret):
        for found in ctx.db.execute(select(kind.id, kind.name, kind.team_id).where(kind.id.in_(ids))):
            if ctx.caller.has_role(found.team_id, "viewer"):
                names[found.id] = f"{kind.noun} {found.name}"
    for version in ctx.db.scalars(select(Version).where(Version.id.in_(ids))):
        if version.status == "released" or ctx.caller.has_role(version.component.team_id, "viewer"):
            names[version.id] = version.label
    return [re.sub(ID_PATTERN, lambda match: names.get(match[0], match[0]), line) for line in lines]
