"""The rules that every list follows: newest first, best match first, and 20 rows for an agent."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from sqlalchemy import ColumnElement, func, select

from ppl.api.requests import AGENT_PAGE, Limited, Listing, Search, SimilarSearch
from ppl.api.results import Match, Page
from ppl.services.common import uses
from ppl.services.common.lookup import in_scope
from ppl.services.context import Context
from ppl.store import search
from ppl.store.base import Record

R = TypeVar("R", bound=Record)
Row = TypeVar("Row")

# A statement can bind only so many values.
_LOADED_AT_ONCE = 1000
_MATCHES: dict[float, Match] = {search.EXACT: "exact", search.SUBSTRING: "substring"}


def limit_of(ctx: Context, request: Limited) -> int | None:
    return AGENT_PAGE if request.limit is None and ctx.caller.is_agent else request.limit


def page(
    ctx: Context,
    request: Listing,
    kind: type[R],
    row: Callable[[R], Row],
    *conditions: ColumnElement[bool],
) -> Page[Row]:
    if getattr(request, "unused", False):
        conditions += (uses.is_unused(kind),)
    conditions = (in_scope(ctx, kind), *conditions)
    limit = limit_of(ctx, request)
    if isinstance(request, Search) and request.query:
        similar = isinstance(request, SimilarSearch) and not request.exact
        ranks = search.ranked(ctx.db, kind, request.query, *conditions, similar=similar)
        seqs = list(ranks)[request.offset :][:limit]
        rows = [row(record) for record in _in_order(ctx, kind, seqs)]
        if isinstance(request, SimilarSearch):
            for each, seq in zip(rows, seqs, strict=True):
                cast(Any, each).match = _MATCHES.get(ranks[seq], "similar")
        return Page(len(ranks), rows)
    newest = select(kind).where(*conditions).order_by(kind.seq.desc())
    rows = [row(record) for record in ctx.db.scalars(newest.limit(limit).offset(request.offset)).all()]
    return Page(ctx.db.scalar(select(func.count()).select_from(kind).where(*conditions)) or 0, rows)


def _in_order(ctx: Context, kind: type[R], seqs: list[int]) -> list[R]:
    by_seq = {}
    for start in range(0, len(seqs), _LOADED_AT_ONCE):
        some = select(kind).where(kind.seq.in_(seqs[start : start + _LOADED_AT_ONCE]))
        by_seq.update({record.seq: record for record in ctx.db.scalars(some)})
    return [by_seq[seq] for seq in seqs]


def page_of(ctx: Context, request: Listing, rows: Sequence[Row]) -> Page[Row]:
    """For rows that are not in the database."""
    return Page(len(rows), list(rows[request.offset :][: limit_of(ctx, request)]))
