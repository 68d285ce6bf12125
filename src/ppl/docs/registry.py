"""Finds and reads the manual's pages."""

import difflib
from pathlib import Path

from ppl.api.manual import FoundPage, ManualPage, PageEntry
from ppl.docs.ranking import best_passages
from ppl.errors import PplError

PAGES = Path(__file__).parent / "pages"


def tree() -> list[PageEntry]:
    return [PageEntry(path=path, title=_read(path).title) for path in _paths()]


def search(text: str) -> list[FoundPage]:
    wanted, pages = _folded(text), {path: _read(path) for path in _paths()}
    named = [page for page in pages.values() if wanted in _folded(page.path) or wanted in _folded(page.title)]
    if named:
        return [FoundPage(path=page.path, title=page.title) for page in named]
    found = best_passages(text, {path: page.content for path, page in pages.items()})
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
