"""What a test does on a machine that lacks something it needs."""

import os

import pytest


def missing(reason):
    """Skips the test, except in CI, which must run every one."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
