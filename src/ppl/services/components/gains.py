"""What a component may do that it could not before, and what its callers can no longer count on."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ppl import hosts
from ppl.api.proposal import Gain
from ppl.build.lock import read_lock
from ppl.formats.model import Batch, Manifest, WorkerSettings
from ppl.formats.quantities import size_text
from ppl.services.common.facts import Built
from ppl.services.records.releases import signature_text
from ppl.services.records.views import few_of
from ppl.typelang.parse import parse_type
from ppl.typelang.unify import fits

_NAMED = 12
_OWN_INDEXES = "the server's package index"


def of_code(label: str, old: Built | None, new: Built) -> Iterator[Gain]:
    """With no `old`, all that the code may do is new, apart from the default limits."""
    before = old.manifest if old else None
    for key, parameter in new.manifest.parameters.items():
        if parameter.secret and not (before and key in before.parameters and before.parameters[key].secret):
            yield Gain(kind="secret", text=f"{label} asks for a secret, as {key}.")
    yield from _of_settings(label, before, new.manifest)
    yield from _of_packages(label, old.lock if old else "", new.lock)


def of_types(label: str, old: Manifest, new: Manifest) -> Iterator[Gain]:
    if old.streaming != new.streaming or not (
        all_fit(old.input_types, new.input_types) and all_fit(new.output_types, old.output_types)
    ):
        was, now = signature_text(old), signature_text(new)
        yield Gain(kind="type", text=f"{label} is {now}, which breaks graphs that are wired for {was}.")


def all_fit(given: list[str], taken: list[str]) -> bool:
    return len(given) == len(taken) and all(map(fits, map(parse_type, given), map(parse_type, taken)))


def _of_settings(label: str, old: Manifest | None, new: Manifest) -> Iterator[Gain]:
    """Reads every setting, so that a new number among them is reported without a line here."""
    before = _settings(old or WorkerSettings())
    for name, value in _settings(new).items():
        was = before[name]
        if name == "network":
            if gained := hosts.gain(old.network if old else False, new.network):
                yield Gain(kind="network", text=f"{label} may {gained}.")
        elif name == "concurrency" and new.is_web_app and not (old and old.is_web_app):
            continue  # A web app's default is not a function's.
        elif type(value) in (int, float) and value != was:
            # Under `limits`, 0 means that there is none.
            is_bound = name.startswith("limits.")
            if is_bound and not value:
                yield Gain(kind="limit", text=f"{label} drops its {name} of {_amount(name, was)}.")
            elif value > was and (was or not is_bound):
                change = f"from {_amount(name, was)} to {_amount(name, value)}"
                yield Gain(kind="limit", text=f"{label} raises {name} {change}.")


def _of_packages(label: str, old_lock: str, new_lock: str) -> Iterator[Gain]:
    """A package that keeps its name and version can be other code if it comes from another place."""
    before = read_lock(old_lock).sources()
    groups = defaultdict(list)
    for name, source in sorted(read_lock(new_lock).sources().items()):
        if source != before.get(name):
            groups[source, before.get(name)].append(name.removeprefix("conda:"))
    for (source, was), names in groups.items():
        listed = few_of(names, _NAMED)
        instead = "" if was is None else f", instead of {was or _OWN_INDEXES}"
        yield Gain(
            kind="source", text=f"{label} now installs {listed} from {source or _OWN_INDEXES}{instead}."
        )


def _settings(worker: WorkerSettings) -> dict[str, Any]:
    # A number in the notes, such as an argument's default, is no limit.
    changed = {"batch": worker.batch or Batch(size=1), "input_notes": None, "output_notes": None}
    return dict(_flat(msgspec.to_builtins(worker.settings() | changed)))


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _amount(name: str, value: float) -> str:
    if name.endswith("memory"):
        return size_text(int(value))
    return f"{value:g} s" if name in ("timeout", "batch.wait") else f"{value:,g}"
