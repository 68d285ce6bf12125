import os

from harness import eventually
from ppl.home import Home
from ppl.runtime.logs import LogWriter, read_log


def test_an_old_log_that_no_deployment_owns_is_collected(fresh):
    home = Home(fresh.home)
    LogWriter(home, "dep_purged").write("loud", ["old"])
    for path in home.logs.rglob("*.jsonl"):
        os.utime(path, (0, 0))
    LogWriter(home, "a_live_trial").write("loud", ["new"])
    fresh.login()
    eventually(lambda: not read_log(home, "dep_purged"))
    assert read_log(home, "a_live_trial")
