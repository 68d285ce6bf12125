"""Fixtures for end-to-end tests. A server takes a second to start, so share `workspace` where you can."""

import os
import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness import Workspace  # noqa: E402 (after its assertions are set to explain themselves)

# A shell starts a background job with SIGINT ignored, and every command under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests also wait: for downloads, time limits and drains."""
    return min(os.cpu_count() + 1, 12)


@pytest.fixture(scope="session")
def package_cache(tmp_path_factory):
    """One download of each package for the whole run, across xdist's workers too."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "packages"
    return os.environ.get("PPL_PACKAGE_CACHE", str(shared))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, package_cache):
    """A running server with the person logged in, shared by the tests of one module."""
    with Workspace(tmp_path_factory.mktemp("workspace"), PPL_PACKAGE_CACHE=package_cache) as workspace:
        workspace.login()
        yield workspace


@pytest.fixture
def fresh(tmp_path_factory, package_cache):
    """An empty home: no server, no login."""
    with Workspace(tmp_path_factory.mktemp("fresh"), PPL_PACKAGE_CACHE=package_cache) as workspace:
        yield workspace
