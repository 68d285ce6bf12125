"""The security rule alone, with no server."""

import pytest

from ppl.access.authorizer import Attempt, Mode, authorize
from ppl.access.caller import Caller
from ppl.access.profiles import Capability
from ppl.access.seals import Effect
from ppl.errors import PplError

RELEASE, READ_SECRET = Effect("release it", "ours"), Effect("read it", "ours", proposable=False)


@pytest.mark.parametrize(
    ("profile", "role", "commit_until", "effects", "mode", "expected"),
    [
        ("general", "developer", 0, [], Mode.REAL, None),
        ("application", "admin", 0, [], Mode.REAL, "not_in_profile"),
        ("application", "viewer", 0, [RELEASE], Mode.REAL, "sealed"),
        ("general", "admin", 9, [RELEASE], Mode.REAL, "sealed"),
        ("human", "developer", 0, [RELEASE], Mode.REAL, "forbidden"),
        ("human", "maintainer", 9, [RELEASE, Effect("stop it", "theirs")], Mode.REAL, "forbidden"),
        ("human", "maintainer", 0, [RELEASE], Mode.REAL, "login_required"),
        ("human", "maintainer", 9, [RELEASE], Mode.REAL, None),
        ("application", "developer", 0, [RELEASE], Mode.REHEARSAL, None),
        ("human", "admin", 9, [RELEASE, READ_SECRET], Mode.REHEARSAL, "sealed"),
    ],
)
def test_the_first_refusal_that_applies(profile, role, commit_until, effects, mode, expected):
    caller = Caller(profile=profile, roles={"ours": role}, commit_until=commit_until)
    refusal = None
    try:
        authorize(
            caller, Attempt("component promote", Capability.CHANGE_COMPONENT, True, effects), mode, now=1
        )
    except PplError as error:
        refusal = error.code
    assert refusal == expected
