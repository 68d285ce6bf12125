"""Runs a proposal's steps and gathers the facts about them. Filing rolls that back; approval keeps it."""

from collections.abc import Callable

from msgspec.structs import replace

from ppl.services.common import proposable
from ppl.services.common.proposable import Previewer, Step
from ppl.services.context import Context
from ppl.services.work import Work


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
    """Like `perform`, but the changes are rolled back and nobody's rights are asked for."""
    work = ctx.work.rehearsal()
    run = perform(ctx, steps, work)

    def run_and_undo() -> Previewer:
        with work.using(ctx.db), work.undone():
            return run()

    return run_and_undo


def perform(ctx: Context, steps: list[Step], work: Work) -> Callable[[], Previewer]:
    """Do the steps' slow work, and return the rest, to be called once in the write transaction."""
    contexts = [Context(ctx.caller, step.operation, work) for step in steps]
    for each in contexts:
        each.admit()
    runs = [each.prepare(step.request) for each, step in zip(contexts, steps, strict=True)]

    def run_steps() -> Previewer:
        previewer = Previewer(contexts[-1])
        *promotions, last = zip(steps, runs, strict=True)
        for step, run in promotions:
            # A promotion is checked and shown now, then undone. It is made once the deployment runs.
            with work.undone():
                previewer.watch(step, run)
        previewer.watch(*last)
        previewer.conclude([effect for each in contexts for effect in each.effects])
        return previewer

    return run_steps
