"""`backend test`: makes the plan as `apply` would, rolls that back, and only then runs the cases."""

from collections.abc import Callable
from functools import partial

import msgspec

from ppl.api import backend as api
from ppl.formats.backend_file import parse_backend_file
from ppl.services import secret
from ppl.services.backends.apply import Folders, refusal_of, stored_file
from ppl.services.backends.backend_files import Resolution
from ppl.services.common import lookup
from ppl.services.components import trials
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import graph_tests
from ppl.services.deployments.launch import Launch
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime


@serves_slowly(api.TEST)
def test(ctx: Context, request: api.Test) -> Callable[[], api.Tested]:
    # Nothing is stored, so it does not matter if another project has a component's name.
    sent = api.Apply(**msgspec.structs.asdict(request), replace=True)
    file = parse_backend_file(request.content)
    with ctx.reading():
        ctx.target = file.name
        ctx.check()
        team_id = lookup.working_team(ctx)
        existing = lookup.named_in_team(ctx, Backend, file.name, team_id)
        earlier = existing.graph.tests if existing else ""
        folders = Folders(ctx, sent, file, team_id, existing)
    folders.build()
    with ctx.reading():
        draft = Resolution(ctx, file, team_id, folders.drafts)
    if problems := folders.problems + draft.problems:
        raise refusal_of(problems)
    with ctx.workspace.blobs.uncollected():
        with ctx.work.writing(), ctx.work.undone():
            pinned, _ = folders.publish()
            graph, _ = draft.completed(pinned, partial(stored_file, ctx, sent, team_id))
            if draft.problems:
                raise refusal_of(draft.problems)
            backend = Backend(id="", name=file.name, description=file.description, team_id=team_id)
            local = lookup.find(ctx, Runtime, LOCAL_RUNTIME)
            launch = graph_tests.as_draft(ctx, Launch(ctx, backend, local, 0, graph))
            ctx.authorize(
                *secret.effects_of_starting_with(launch.secrets.values(), file.name, proposable=False)
            )
            trial = graph_tests.GraphTrial(ctx, launch)
            cases = (
                graph_tests.parse(ctx, launch, sent.tests) if sent.tests else graph_tests.kept(ctx, earlier)
            )
            component_cases = sum(len(version.content.tests) for version in pinned.values())
            # The code is about to read its secrets, which no rollback takes back.
            ctx.work.require_confirmation()
            ctx.workspace.blobs.keep_files({each.digest: each.path for each in ctx.work.kept})
            ctx.work.kept.clear()
        passed = trials.require_no_faults(ctx, cases, trial.faults(cases, request.timeout))
    if not cases:
        ctx.warn(f"{file.name} has no cases of its own, so of the whole graph only its start-up was checked.")
    return lambda: api.Tested(
        name=file.name, passed=len(passed), cases=passed, component_cases=component_cases
    )
