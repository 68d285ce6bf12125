"""JSON for a reader that takes it a line at a time."""

# Proxies commonly give up on a reply that has been silent for 30 or 60 seconds.
HEARTBEAT_SECONDS = 15.0
# JSON lets these stand in a string, but `str.splitlines`, and so httpx's `iter_lines`, ends a line at each.
_ESCAPES = {chr(code).encode(): b"\\u%04x" % code for code in (0x85, 0x2028, 0x2029)}


def one_line(json: bytes) -> bytes:
    """Compact JSON, with nothing left in it that any reader takes for the end of a line."""
    if not json.isascii():
        for character, escape in _ESCAPES.items():
            json = json.replace(character, escape)
    return json
