"""The ticket router, by its README."""

import pytest

pytestmark = pytest.mark.in_process


def test_its_readme_is_true(follow_readme):
    assert "billing" in follow_readme("ticket-router")[-1]
