"""Finds, searches and reads the manual's pages."""

import difflib
import math
import re
from collections.abc import Mapping
from itertools import filterfalse
from pathlib import Path

from ppl.api.manual import FoundPage, ManualPage, PageEntry
from ppl.errors import PplError

PAGES = Path(__file__).parent / "pages"
_PAGES_SHOWN = 5
_LONGEST_EXCERPT = 400
_MOST_WORDS = 12
_FILLER = re.compile("a|an|and|can|do|for|how|i|in|is|my|of|on|the|to|what")


def tree() -> list[PageEntry]:
    return [PageEntry(path=path, title=_read(path).title) for path in _paths()]


def search(text: str) -> list[FoundPage]:
    wanted, pages = _folded(text), {path: _read(path) for path in _paths()}
    named = [page for page in pages.values() if wanted in _folded(page.path) or wanted in _folded(page.title)]
    if named:
        return [FoundPage(path=page.path, title=page.title) for page in named]
    found = _best_passages(text, {path: page.content for path, page in pages.items()})
    return [FoundPage(path=path, title=pages[path].title, excerpt=excerpt) for path, excerpt in found]


def get(path: str) -> ManualPage:
    wanted = path.strip("/").removesuffix(".md")
    paths = _paths()
    if wanted in paths:
        return _read(wanted)
    close = [known for known in paths if known.endswith(f"/{wanted}")]
    close += difflib.get_close_matches(wanted[:200], paths, n=1, cutoff=0.7)
    raise PplError(
        "not_found",
        f"The manual has no page {path[:200]!r}.",
        suggestion=f"ppl docs get {close[0]}" if close else "ppl docs tree",
    )


def _paths() -> list[str]:
    return sorted(file.relative_to(PAGES).with_suffix("").as_posix() for file in PAGES.rglob("*.md"))


def _read(path: str) -> ManualPage:
    content = (PAGES / f"{path}.md").read_text("utf-8")
    return ManualPage(path=path, title=content.partition("\n")[0].removeprefix("# "), content=content)


def _folded(text: str) -> str:
    return text.casefold().replace("-", " ").replace("_", " ")


def _best_passages(text: str, pages: Mapping[str, str]) -> list[tuple[str, str]]:
    """The path and an excerpt of each of the best pages.

    A page must hold at least half of the words. A rare word counts for more than a common one.
    """
    words = list(filterfalse(_FILLER.fullmatch, dict.fromkeys(re.findall(r"[^\W_]+", text.casefold()))))
    patterns = [_pattern(word) for word in words[:_MOST_WORDS]]
    holders = {each: {path for path, page in pages.items() if each.search(page)} for each in patterns}
    weights = {each: math.log(1 + len(pages) / len(paths)) for each, paths in holders.items() if paths}

    def score(passage: str) -> float:
        counts = {each: len(each.findall(passage)) for each in weights}
        return sum(weights[each] * (1 + math.log(count) / 5) for each, count in counts.items() if count)

    ranked = []
    for path, page in pages.items():
        held = sum(path in paths for paths in holders.values())
        if held and 2 * held >= len(patterns):
            best = max(_passages(page), key=score, default="")
            ranked.append((-score(best) - score(page), path, best))
    rarest_first = sorted(weights, key=lambda each: -weights[each])
    return [(path, _excerpt(best, rarest_first)) for _, path, best in sorted(ranked)[:_PAGES_SHOWN]]


def _pattern(word: str) -> re.Pattern[str]:
    """A long word is found in its other forms too: `stream` finds `streaming`, and the other way round."""
    stem = re.sub(r"(?<=\w{4})(ing|ed|es|s|e)$", "", word)
    ending = "" if len(word) > 3 else r"s?(?![^\W_])"
    return re.compile(rf"(?<![^\W_]){re.escape(stem)}{ending}", re.IGNORECASE)


def _passages(page: str) -> list[str]:
    """Paragraphs, items of lists and rows of tables, without the generated outlines of output."""
    parts = re.split(r"\n\n|\n(?=[|-] )", page)
    return [part for part in parts if not part.startswith(("Output: ", "<!--"))]


def _excerpt(passage: str, patterns: list[re.Pattern[str]]) -> str:
    text = " ".join(re.sub(r"```\w*", "", passage).split()).strip("| ")
    if len(text) <= _LONGEST_EXCERPT:
        return text
    first = next((found.start() for each in patterns if (found := each.search(text))), 0)
    start = text.rfind(" ", 0, max(first - _LONGEST_EXCERPT // 3, 0)) + 1
    end = start + _LONGEST_EXCERPT
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
