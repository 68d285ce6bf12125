"""Notices when a worker's hints are not those that its build read, perhaps from only part of the module."""

from __future__ import annotations

from binascii import crc32

from ppl import __version__
from ppl.worker.faults import Misuse
from ppl.worker.hints.signature import Signature

_RELEASE = f"{__version__} "


def hints_digest(signature: Signature) -> str:
    return f"{_RELEASE}{crc32(_types(signature).encode(errors='replace')):08x}"


def check_digest(signature: Signature, stored: str) -> None:
    """Another release of ppl may read the same hints differently, so its digest says nothing."""
    if stored.startswith(_RELEASE) and stored != hints_digest(signature):
        raise Misuse(
            "has other type hints than it had when it was published",
            f"They now give {_types(signature)[:2000]}.\n"
            "A hint depends on something that differs between a build and a worker, such as a parameter, or "
            "labels that loading a model fills in. Write its values out, or read them from a file in the "
            "project. See `ppl docs get reference/hints`.",
        )


def _types(signature: Signature) -> str:
    return f"{signature.input_type} -> {signature.result.type}"
