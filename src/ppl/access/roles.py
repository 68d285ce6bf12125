"""What a member of a team may do there."""

from typing import Literal, get_args

Role = Literal["viewer", "developer", "maintainer", "admin"]
_RANKED: tuple[Role, ...] = get_args(Role)


def reaches(role: Role | None, needed: Role) -> bool:
    return role is not None and _RANKED.index(role) >= _RANKED.index(needed)
