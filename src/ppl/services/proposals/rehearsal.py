"""Finds what some steps would do, by running them and rolling them back."""

from collections.abc import Callable

from msgspec.structs import replace

from ppl.services.common import proposable
from ppl.services.common.proposable import Previewer, Step
from ppl.services.context import Context


def fixed_steps(ctx: Context, proposed: Step) -> list[Step]:
    """The steps of a command, in a form that will mean the same whenever they are approved."""
    operation = proposed.operation
    request = replace(proposed.request, yes=False, confirming="", dry_run=False, idempotency_key=None)
    # Names are looked up as the proposed command itself would look them up.
    own = Context(ctx.caller, operation, ctx.work)
    own.request = request
    with own.reading():
        fixed = proposable.fixes_names.get(operation, proposable.with_ids)(own, request)
        earlier = proposable.needs_first.get(operation)
        return [*(earlier(own, fixed) if earlier else []), Step(operation, fixed)]


def rehearse(ctx: Context, steps: list[Step]) -> Callable[[], Previewer]:
    """Do the steps' slow work, and return the rest, to be called once in the write transaction.

    The result has the preview. Its `ctx` is the last step's, and `ctx.work` has the effects of all steps.
    """
    work = ctx.work.rehearsal()
    contexts = [Context(ctx.caller, step.operation, work) for step in steps]
    runs = [each.prepare(step.request) for each, step in zip(contexts, steps, strict=True)]

    def preview() -> Previewer:
        previewer = Previewer(contexts[-1])
        savepoint = ctx.db.begin_nested()
        with work.using(ctx.db):
            for (operation, request), run in zip(steps, runs, strict=True):
                preview_step = proposable.previews.get(operation) or proposable.preview_records
                preview_step(previewer, request, run)
        savepoint.rollback()
        details = [line for effect in work.effects for line in effect.detail.splitlines()]
        if details and not previewer.preview.changes:
            previewer.add("Details", details)
        return previewer

    return preview
