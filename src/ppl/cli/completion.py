"""Answers the shell's completion scripts, one word a line."""

import contextlib
from collections.abc import Sequence

from ppl.client import Client
from ppl.command.completion import completions
from ppl.docs import registry
from ppl.errors import PplError

_MOST_NAMES = 500
# Their names are labels, which no argument takes.
_KNOWN_BY_ID = ("audit", "proposal")


def complete(words: Sequence[str]) -> int:
    *before, current = words or [""]
    with contextlib.suppress(PplError, OSError):
        client = Client()
        client.starts_server = False
        found = completions(before, current, client.login.profile)
        for word in dict.fromkeys([*found.words, *_names(found.names, client)]):
            if word.startswith(current) and word.isprintable():
                print(word)
    return 0


def _names(noun: str, client: Client) -> list[str]:
    if not noun:
        return []
    if noun == "docs":
        return [page.path for page in registry.tree()]
    rows = client.call(f"{noun} list", limit=_MOST_NAMES)["items"]
    return [row["id" if noun in _KNOWN_BY_ID else "name"] for row in rows]
