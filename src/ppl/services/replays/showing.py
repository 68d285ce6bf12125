"""Cuts recorded values down to what a person can read."""

import base64
import binascii
import json
from os.path import commonprefix
from typing import Any

from ppl.api.replay import Shown
from ppl.limits import MB
from ppl.services.replays.comparison import MISSING
from ppl.typelang.catalogue import image_media_type

_LONGEST, _LEAD_IN = 1000, 100
_BROWSERS_DRAW = {"image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp", "image/avif"}
_PICTURE_BYTES = 8 * MB


class Showing:
    """For one report, whose pictures share a bound."""

    def __init__(self) -> None:
        self._room = _PICTURE_BYTES

    def value(self, value: Any, start: int = 0) -> Shown:
        content = value if isinstance(value, bytes) else _decoded(value)
        if media_type := image_media_type(content):
            return self._picture(content, media_type)
        if isinstance(value, bytes):
            return Shown(text=f"({len(value):,} bytes)")
        return Shown(text=cut(text_of(value), start))

    def pair(self, old: Any, new: Any) -> tuple[Shown | None, Shown | None]:
        """Long texts are cut to where they begin to differ."""
        start = 0
        if isinstance(old, str) and isinstance(new, str) and old != new:
            shared = len(commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
            start = shared - _LEAD_IN if shared > _LONGEST - _LEAD_IN else 0
        return (
            None if old is MISSING else self.value(old, start),
            None if new is MISSING else self.value(new, start),
        )

    def _picture(self, content: bytes, media_type: str) -> Shown:
        text = f"({media_type}, {len(content):,} bytes)"
        if media_type not in _BROWSERS_DRAW or len(content) > self._room:
            return Shown(text=text)
        self._room -= len(content)
        return Shown(text=text, picture=f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def text_of(value: Any) -> str:
    if isinstance(value, str):
        # Quotes tell "1" from 1 and show the ends. Line breaks read better as they are.
        return f'"{value}"'
    return json.dumps(value, ensure_ascii=False)


def cut(text: str, start: int = 0) -> str:
    return "…" * (start > 0) + text[start : start + _LONGEST] + "…" * (len(text) > start + _LONGEST)


def _decoded(value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else b""
    except (binascii.Error, ValueError):
        return b""
