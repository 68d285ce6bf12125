"""A server takes a second to start, so share `workspace`, and mark tests of rules as `in_process`."""

import collections
import gc
import os
import signal
import sys

import pytest

pytest.register_assert_rewrite("harness")

from harness import Workspace  # noqa: E402 (after its assertions are set to explain themselves)
from receiver import Receiver  # noqa: E402

# A shell starts a background job with SIGINT ignored, and every command under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Where this is set, each of the many processes would compile every edited source file again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The files that take longest, which must start first for the workers to finish together.
LONGEST = ("flows/", "examples/", "replay/", "platform/test_seals", "platform/test_crashes")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests also wait: for downloads, time limits and drains."""
    return min(os.cpu_count() + 1, 12)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What imports make lasts to the end, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Slow files go first. A file with many tests usually has quick ones, which fill the gaps at the end."""
    counts = collections.Counter(item.path for item in items)

    def turn(item):
        is_long = item.nodeid.removeprefix("tests/").startswith(LONGEST)
        return (0, -counts[item.path], item.path) if is_long else (1, counts[item.path], item.path)

    items.sort(key=turn)


@pytest.fixture(scope="session")
def package_cache(tmp_path_factory):
    """One download of each package for the whole run, across xdist's workers too."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "packages"
    return os.environ.get("PPL_PACKAGE_CACHE", str(shared))


def _workspace_maker(request, tmp_path_factory, package_cache):
    kind = Workspace
    if request.node.get_closest_marker("in_process"):
        # The server is slow to import, and many test files never need it.
        from in_process import InProcessWorkspace as kind

    def make(**variables):
        return kind(tmp_path_factory.mktemp("workspace"), PPL_PACKAGE_CACHE=package_cache, **variables)

    return make


@pytest.fixture(scope="module")
def workspace(request, tmp_path_factory, package_cache):
    """A running server with the person logged in, shared by the tests of one module."""
    with _workspace_maker(request, tmp_path_factory, package_cache)() as workspace:
        workspace.login()
        yield workspace


@pytest.fixture(scope="module")
def receiver():
    """Somewhere on loopback for a webhook to post to."""
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def new_workspace(request, tmp_path_factory, package_cache):
    """Makes empty homes with variables of their own: `with new_workspace(PPL_SANDBOX="none") as one:`."""
    return _workspace_maker(request, tmp_path_factory, package_cache)


@pytest.fixture
def fresh(new_workspace):
    """An empty home: no login, and no server yet unless the test is `in_process`."""
    with new_workspace() as workspace:
        yield workspace
