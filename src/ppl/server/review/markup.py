"""The templates' environment, in which every value is escaped and no character can hide."""

import functools
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ppl.command.evidence import FINDINGS, released_failures, verdict
from ppl.server.review.guards import SCRIPT_HASH
from ppl.services.records.views import counted
from ppl.services.replays.report import words

_EMOJI = (
    "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u27bf"
    "\u2934\u2935\u2b05-\u2b55\u3030\u303d\U0001f000-\U0001faff]"
)
# An emoji with its variation selector and joiners. These are invisible alone, but here change its look.
SHAPED_EMOJI = f"[#*0-9]\ufe0f\u20e3|{_EMOJI}(?:\ufe0f?\u200d{_EMOJI})*\ufe0f?"
# Captures any character that is not part of such an emoji, printable ASCII, a tab or a line feed.
_UNUSUAL = re.compile(f"{SHAPED_EMOJI}|([^\t\n -~])")
# Unicode counts these as printable, yet they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60))


def hides_something(text: str) -> bool:
    return any(map(_is_invisible, _UNUSUAL.findall(text)))


def marked(text: str) -> Markup:
    """As HTML, with each invisible character standing out."""
    return Markup(_UNUSUAL.sub(_spelling('<mark class="unseen">U+{:04X}</mark>'), str(escape(text))))


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:.3g} s"


def _spelled_out(value: Any) -> Any:
    """Applied to all that a template prints. It adds no markup, so it holds in attributes and SVG too."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return _UNUSUAL.sub(_spelling("<U+{:04X}>"), value) if is_text else value


def _spelling(form: str) -> Callable[[re.Match[str]], str]:
    return lambda found: form.format(ord(found[0])) if _is_invisible(found[1]) else found[0]


def _is_invisible(character: str | None) -> bool:
    return bool(character and (not character.isprintable() or _BLANK.match(character)))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_spelled_out,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {
    "verdict": verdict,
    "released_failures": released_failures,
    "FINDINGS": FINDINGS,
    "SCRIPT_HASH": SCRIPT_HASH,
    "words": words,
}
TEMPLATES.filters |= {
    "marked": marked,
    "ago": ago,
    "duration": duration,
    "counted": counted,
    "json": functools.partial(json.dumps, ensure_ascii=False),
}
