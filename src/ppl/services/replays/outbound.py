"""Compares the requests that the two revisions made to other hosts: how many, to where, and their bodies."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ppl.api.replay import Destination, Outbound, SentField
from ppl.runtime.request_log import Entry
from ppl.services.replays.compare import Judge, Replayed
from ppl.services.replays.report import Showing
from ppl.services.replays.trial import Answer

_MOST = 12


def differ(each: Replayed) -> bool:
    """Their order does not count, since a call may make several at once."""
    return each.candidate.has_started and Counter(_made(each.running)) != Counter(_made(each.candidate))


def changed(replayed: list[Replayed]) -> list[Replayed]:
    """The calls whose requests differ in something that both runs of the running revision send alike."""
    if not any(map(differ, replayed)):
        return []
    sent = [_as_answers(each) for each in replayed]
    judge = Judge(sent, frozenset())
    pairs = zip(replayed, map(judge.fields, sent), strict=True)
    return [each for each, fields in pairs if differ(each) and "different" in map(judge.state_of, fields)]


def compared(replayed: list[Replayed], differing: list[Replayed]) -> Outbound | None:
    destinations: dict[str, Destination] = {}
    for each in replayed:
        for answer in (each.running, each.candidate):
            for entry in _made(answer):
                found = destinations.setdefault(entry.destination, Destination(request=entry.destination))
                found.running += answer is each.running
                found.candidate += answer is each.candidate
                found.refused += entry.fate != "sent"
    examples: dict[tuple[str, str], SentField] = {}
    showing = Showing()
    for each in differing:
        for key, sent in {(sent.request, sent.field.path): sent for sent in _changes(each, showing)}.items():
            examples.setdefault(key, sent).calls += 1
    # A destination that only one side uses comes first.
    ranked = sorted(
        destinations.values(), key=lambda each: (each.running and each.candidate, -each.candidate)
    )
    changes = sorted(examples.values(), key=lambda sent: -sent.calls)
    is_cut = max(len(ranked), len(changes)) > _MOST
    return (
        Outbound(destinations=ranked[:_MOST], calls=len(differing), changed=changes[:_MOST], is_cut=is_cut)
        if ranked
        else None
    )


def _as_answers(each: Replayed) -> Replayed:
    """With the requests in place of each answer, so that the judge of answers can tell what varies."""
    old, new, again = (Answer(msgspec.json.encode(requests)) for requests in _runs(each))
    return Replayed(msgspec.structs.replace(each.call, answer=old.output), old, new, again)


def _changes(each: Replayed, showing: Showing) -> Iterator[SentField]:
    """Requests to one host are paired in the order in which they were made."""
    before, after, again = _runs(each)
    for host, requests in before.items():
        for old, new, other in zip(requests, after.get(host, []), again.get(host, requests), strict=False):
            for part in ("query", "body") if old["to"] == new["to"] else ():
                fields = showing.compared(old[part], new[part], other[part], part)
                yield from (SentField(request=old["to"], field=field) for field in fields)


def _runs(each: Replayed) -> Iterator[dict[str, list[dict[str, Any]]]]:
    """A second run that was hindered says nothing of what varies, so the first stands in for it."""
    again = each.again if each.again.has_started and not each.again.obstacle else each.running
    return map(_by_host, (each.running, each.candidate, again))


def _by_host(answer: Answer) -> dict[str, list[dict[str, Any]]]:
    """Not by path, since one that holds a random id would hide every other change."""
    found = defaultdict(list)
    for entry in _made(answer):
        try:
            body = msgspec.json.decode(entry.body)
        except (ValueError, RecursionError):
            body = entry.body
        host = entry.destination.split(" ", 1)[-1].removeprefix("http://").partition("/")[0]
        found[host].append({"to": entry.destination, "query": entry.request.partition("?")[2], "body": body})
    return found


def _made(answer: Answer) -> list[Entry]:
    return [entry for entry in answer.requests if entry.fate != "failed"]
