"""The rules that every list follows: newest first, best match first, and 20 rows for an agent."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from sqlalchemy import ColumnElement, func, select

from ppl.api.requests import AGENT_PAGE, Limited, Listing, Search
from ppl.api.results import Page
from ppl.services.common.lookup import in_scope
from ppl.services.context import Context
from ppl.store import search
from ppl.store.base import Record

R = TypeVar("R", bound=Record)
Row = TypeVar("Row")

# A statement can bind only so many values.
_LOADED_AT_ONCE = 1000


def limit_of(ctx: Context, request: Limited) -> int | None:
    return AGENT_PAGE if request.limit is None and ctx.caller.is_agent else request.limit


def page(
    ctx: Context,
    request: Listing,
    kind: type[R],
    row: Callable[[R], Row],
    *conditions: ColumnElement[bool],
    similar: bool = False,
) -> Page[Row]:
    wanted = select(kind.seq).where(in_scope(ctx, kind), *conditions)
    counted = wanted.with_only_columns(func.count(), maintain_column_froms=True)
    limit = limit_of(ctx, request)
    if isinstance(request, Search) and request.query:
        matches = search.ranked(ctx.db, kind, request.query, similar=similar)
        wanted, counted = (query.join(matches, matches.c.seq == kind.seq) for query in (wanted, counted))
        # Matching is the costly part, so one pass gives both the page and the count.
        best = wanted.add_columns(func.count().over()).order_by(matches.c.rank.desc(), kind.seq.desc())
        found = ctx.db.execute(best.limit(limit).offset(request.offset)).all()
        records = _in_order(ctx, kind, [seq for seq, _ in found])
        count = found[0][1] if found else ctx.db.scalar(counted)
    else:
        newest = wanted.with_only_columns(kind).order_by(kind.seq.desc())
        records = list(ctx.db.scalars(newest.limit(limit).offset(request.offset)))
        count = ctx.db.scalar(counted)
    return Page(count or 0, [row(record) for record in records])


def _in_order(ctx: Context, kind: type[R], seqs: list[int]) -> list[R]:
    by_seq = {}
    for start in range(0, len(seqs), _LOADED_AT_ONCE):
        some = select(kind).where(kind.seq.in_(seqs[start : start + _LOADED_AT_ONCE]))
        by_seq.update({record.seq: record for record in ctx.db.scalars(some)})
    return [by_seq[seq] for seq in seqs]


def page_of(ctx: Context, request: Listing, rows: Sequence[Row]) -> Page[Row]:
    """For rows that are not in the database."""
    return Page(len(rows), list(rows[request.offset :][: limit_of(ctx, request)]))
