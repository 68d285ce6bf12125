"""A folder as one deterministic tar file, whose SHA-256 is the folder's digest."""

from ppl.archive.packer import pack
from ppl.archive.reader import Member, check, members, read_member, unpack

__all__ = ["Member", "check", "members", "pack", "read_member", "unpack"]
