"""Tokens and passwords. Only their hashes are stored."""

import contextlib
import functools
import hashlib
import secrets
import time
import unicodedata
from typing import Any

import argon2
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ppl.access.caller import Caller
from ppl.access.profiles import Profile, token_prefix
from ppl.errors import PplError
from ppl.services.context import Context
from ppl.store.people import Membership, Team, Token, User

_HASHER = argon2.PasswordHasher()
_SHORT_PASSWORD = 8


def issue(db: Session, user: User, profile: Profile, label: str, **columns: Any) -> tuple[Token, str]:
    """A new token's record, and its value, which cannot be had again."""
    value = token_prefix(profile) + secrets.token_hex(24)
    token = Token(user=user, profile=profile, digest=digest_of(value), revoked=False, **columns)
    token.name = token.display_name = token.name or f"{label}-{token.id[-4:]}"
    db.add(token)
    return token, value


def digest_of(value: str) -> str:
    """Enough for random values, which no one can guess their way back to."""
    return hashlib.sha256(value.encode()).hexdigest()


def find_token(db: Session, value: str) -> Token | None:
    return db.scalar(select(Token).filter_by(digest=digest_of(value)))


def is_active(token: Token) -> bool:
    return not (token.revoked or token.user.disabled) and time.time() < (token.expires_at or float("inf"))


def end_logins(db: Session, user: User, *, but: str = "") -> None:
    logins = update(Token).where(Token.user_id == user.id, Token.profile == "human", Token.id != but)
    db.execute(logins.values(revoked=True))


def current_token(ctx: Context) -> Token:
    return ctx.db.scalars(select(Token).where(Token.id == ctx.caller.token_id)).one()


def commit_until(token: Token, terminal: str) -> float:
    if token.windows is None:
        return token.commit_until
    return min(token.commit_until, token.windows.get(digest_of(terminal), 0))


def caller_for(db: Session, token: Token, terminal: str) -> Caller:
    teams = select(Membership.team_id, Membership.role, Team.is_default).join(Team)
    memberships = db.execute(teams.where(Membership.user_id == token.user_id).order_by(Team.seq)).all()
    return Caller(
        user_id=token.user_id,
        user=token.user.name,
        token_id=token.id,
        profile=token.profile,
        fixed_profile=token.fixed_profile,
        commit_until=commit_until(token, terminal),
        roles={team_id: role for team_id, role, _ in memberships},
        is_admin=any(is_default and role == "admin" for _, role, is_default in memberships),
    )


def hash_password(ctx: Context, password: str) -> str:
    if not password:
        raise PplError(
            "invalid", "The password is empty.", suggestion="Choose a password.", fields={"password": "empty"}
        )
    if len(password) < _SHORT_PASSWORD:
        ctx.warn(f"A password of under {_SHORT_PASSWORD} characters is easy to guess.")
    return _HASHER.hash(_composed(password))


def password_fits(user: User | None, password: str) -> bool:
    # An unknown user takes as long to refuse as a wrong password, so timing names no user.
    with contextlib.suppress(argon2.exceptions.VerificationError):
        return _HASHER.verify((user and user.password_hash) or _decoy_hash(), _composed(password))
    return False


def renew_recovery_code(user: User) -> str:
    code = "-".join(secrets.token_hex(3) for _ in range(5))
    user.recovery_hash = _recovery_digest(code)
    return code


def recovery_code_fits(user: User | None, code: str) -> bool:
    return secrets.compare_digest((user and user.recovery_hash) or "", _recovery_digest(code))


def _recovery_digest(code: str) -> str:
    return digest_of("".join(filter(str.isalnum, code.lower())))


def _composed(password: str) -> str:
    return unicodedata.normalize("NFC", password)


@functools.cache
def _decoy_hash() -> str:
    return _HASHER.hash(secrets.token_hex())
