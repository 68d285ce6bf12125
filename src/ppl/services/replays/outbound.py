"""Compares the requests that the two revisions made to other hosts: how many, to where, and their bodies."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ppl.api.replay import Destination, Outbound, SentField
from ppl.services.replays.compare import Replayed
from ppl.services.replays.report import Showing
from ppl.services.replays.trial import Answer

_MOST = 12


def compared(replayed: list[Replayed]) -> Outbound | None:
    destinations: dict[str, Destination] = {}
    examples: dict[tuple[str, str], SentField] = {}
    calls: Counter[tuple[str, str]] = Counter()
    showing, differing = Showing(), 0
    for each in replayed:
        for answer in (each.running, each.candidate):
            for entry in (entry for entry in answer.requests if entry.fate != "failed"):
                found = destinations.setdefault(entry.destination, Destination(request=entry.destination))
                found.running += answer is each.running
                found.candidate += answer is each.candidate
                found.refused += entry.fate != "sent"
        differing += _sent(each.running) != _sent(each.candidate)
        changed = {(sent.request, sent.field.path): sent for sent in _changes(each, showing)}
        calls.update(changed.keys())
        examples.update({key: sent for key, sent in changed.items() if key not in examples})
    for key, count in calls.items():
        examples[key].calls = count
    # A destination that only one side uses comes first.
    ranked = sorted(
        destinations.values(), key=lambda each: (each.running and each.candidate, -each.candidate)
    )
    changes = [examples[key] for key, _ in calls.most_common(_MOST)]
    is_cut = max(len(ranked), len(calls)) > _MOST
    return (
        Outbound(destinations=ranked[:_MOST], calls=differing, changed=changes, is_cut=is_cut)
        if ranked
        else None
    )


def _changes(each: Replayed, showing: Showing) -> Iterator[SentField]:
    """Requests to one destination are paired in the order in which they were made."""
    before, after = _sent(each.running), _sent(each.candidate)
    for destination, requests in before.items():
        for old, new in zip(requests, after.get(destination, []), strict=False):
            for part in ("query", "body"):
                fields = showing.compared(old[part], new[part], part)
                yield from (SentField(request=destination, field=field) for field in fields)


def _sent(answer: Answer) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for entry in (entry for entry in answer.requests if entry.fate != "failed"):
        try:
            body = msgspec.json.decode(entry.body)
        except (ValueError, RecursionError):
            body = entry.body
        found[entry.destination].append({"query": entry.request.partition("?")[2], "body": body})
    return found
