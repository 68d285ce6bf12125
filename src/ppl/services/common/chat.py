"""Puts someone else's words in a chat message so that they cannot ping, link or pose as the message."""

import re

_LONGEST = 300
# Chat tools share no way to escape, so each character that one of them acts on becomes a look-alike.
_LOOKALIKES = str.maketrans("`<>&@#[]\\", "ʼ‹›＆＠＃［］＼")
# The dot of a host name and the colon of a scheme, which some tools make into links even in a code span.
_LINKING = re.compile(r"[.。．｡:](?=\S)")


def quoted(words: str) -> str:
    """One short line, as a code span."""
    line = " ".join("".join(each if each.isprintable() else " " for each in words).split())
    line = line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"
    line = _LINKING.sub(lambda match: "꞉" if match[0] == ":" else "·", line.translate(_LOOKALIKES))
    return f"`{line or ' '}`"
