"""Two versions of a component, compared as a proposal would show them."""

from sqlalchemy import select

from ppl.api import version_diff as api
from ppl.api.component import Get
from ppl.services.common.facts import Built, Code, Facts
from ppl.services.components import versions
from ppl.services.components.component import version_meant
from ppl.services.context import Context, serves
from ppl.services.proposals.sections import sections
from ppl.store.assets import Version


@serves(api.DIFF)
def diff(ctx: Context, request: api.Diff) -> api.Difference:
    new = version_meant(ctx, Get(component=request.component, version=request.version), default="newest")
    component = new.component
    earlier = select(Version).where(versions.of(ctx, component), Version.number < new.number)
    old = (
        versions.find(ctx, component, request.against)
        if request.against
        else ctx.db.scalar(earlier.order_by(Version.number.desc()).limit(1))
    )
    code = Code(
        title=new.label,
        against=f"against v{old.number}" if old else "the first version",
        old=Built.of(old.content) if old else None,
        new=Built.of(new.content),
    )
    return api.Difference(
        id=component.id,
        name=component.name,
        version=new.number,
        against=old.number if old else None,
        changes=sections(ctx, Facts(parts=[code])),
    )
