import subprocess
import sys

import pytest

from ppl import sandbox

# As a keeper would, but in a mount namespace where a folder of the test's stands in for /etc.
CONFINED = """
import contextlib, sys, threading, time
from pathlib import Path
from ppl import sandbox
from ppl.sandbox import landlock, mounts

etc, scratch = sys.argv[1:]
if not (mounts._separate() and mounts._mount(etc, "/etc", "", mounts._BIND)):
    sys.exit()
system, view = sandbox.system_paths(), mounts.enter(scratch, [])
threading.Thread(target=view.follow_replaced_files, daemon=True).start()
landlock.confine(system + view.readable, [])

def read(name):
    with contextlib.suppress(PermissionError):
        return Path("/etc", name).read_text()

for wanted in sys.stdin:
    deadline = time.monotonic() + 20
    while read("resolv.conf") != wanted.strip() and time.monotonic() < deadline:
        time.sleep(0.05)
    print(read("resolv.conf"), read("private"), flush=True)
"""


@pytest.mark.skipif(sandbox.level() == "none", reason="The kernel lacks Landlock.")
def test_a_resolv_conf_that_is_replaced_stays_readable(tmp_path):
    etc = tmp_path / "etc"
    etc.mkdir()
    (etc / "resolv.conf").write_text("first")
    (etc / "private").write_text("key")
    command = [sys.executable, "-c", CONFINED, etc, tmp_path]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as confined:

        def seen(text):
            print(text, file=confined.stdin, flush=True)
            return confined.stdout.readline()

        if not seen("first") and confined.wait() == 0:
            pytest.skip("This machine allows no mount namespace.")
        for text in ("second", "third"):
            (etc / "new").write_text(text)
            (etc / "new").rename(etc / "resolv.conf")
            assert seen(text) == f"{text} None\n"
        (etc / "resolv.conf").write_text("in-place")
        assert seen("in-place") == "in-place None\n"


@pytest.mark.skipif(sandbox.level() == "none", reason="The kernel lacks Landlock.")
def test_beside_a_gpu_a_child_can_name_its_threads_and_the_kernels_settings_stay_shut(tmp_path):
    code = """if True:
        import os, sys
        from ppl import sandbox
        from ppl.sandbox import landlock, mounts

        if mounts.enter(sys.argv[1], []) and mounts._mount("tmpfs", "/dev", "tmpfs", 0):
            open("/dev/nvidiactl", "w").close()
            landlock.confine(sandbox.system_paths(), [])
            settings = ["/proc/sys/vm/swappiness", "/proc/sysrq-trigger", "/proc/irq/default_smp_affinity"]
            is_open = any(os.access(each, os.W_OK) for each in settings)
            print(os.system("echo cuda > /proc/self/comm"), is_open)
    """
    said = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    if not said:
        pytest.skip("This machine allows no mount namespace.")
    assert said == "0 False\n"
