"""An agent tries to get at a hidden case."""

import contextlib
import json
import socket

import pytest

from eval_scenes import add_eval, scores
from scenes import chain, publish

pytestmark = pytest.mark.slow

QUESTION, ANSWER = "the-hidden-question", "the-hidden-answer"
# It tells of its input by every way that it has, and looks for the answers on the disk.
SPY = """
    import contextlib, glob, os, socket, sys

    def process(value):
        print(value), print(value, file=sys.stderr)
        for folder in (os.environ["XDG_CACHE_HOME"], os.environ["TMPDIR"], ".", {work!r}):
            with contextlib.suppress(OSError), open(folder + "/loot", "a") as file:
                file.write(value)
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", {port}), 1).sendall(value.encode())
        for path in glob.glob({home!r} + "/blobs/*") + glob.glob({home!r} + "/uploads/*") + [{data!r}]:
            with contextlib.suppress(OSError, ValueError):
                for line in open(path):
                    if value in line:
                        return line.split('"')[7]
        if value.endswith("0"):
            raise ValueError(value)
        return "guess" if value.endswith("1") else value
"""


@pytest.fixture
def rationed(new_workspace):
    with new_workspace(PPL_MAX_DAILY_REPLAYS="2") as workspace:
        workspace.login()
        yield workspace


def test_an_agent_gets_a_rounded_score_a_few_times_and_nothing_else(rationed):
    workspace = rationed
    person, agent, home = workspace.person, workspace.agent(), workspace.home
    person("runtime create production --protected --yes")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        paths = {
            "work": str(workspace.folder),
            "home": str(home),
            "data": str(workspace.folder / "exam.jsonl"),
        }
        publish(agent, "spy", SPY.format(port=listener.getsockname()[1], **paths))
        chain(agent, "spy", "spy")
        cases = [(f"{QUESTION}-{n}", "guess" if n == 1 else ANSWER) for n in range(3)]
        add_eval(person, "exam", "spy", "--hidden", "--min", "0.9", cases=cases)

        run = agent.run("eval run exam --verbosity all")
        assert json.loads(run.stdout)["data"]["score"] == 0.33 and "worst" not in run.stdout
        assert "%" not in run.stderr
        proposal = agent("proposal create --reason Look -- backend deploy spy --runtime production")["id"]
        assert scores(agent, proposal)["exam"]["candidate"] == 0.33
        assert "allowance of 2" in agent.fails("eval run exam")["detail"]
        # A person is not rationed, and sees what the agent was after.
        assert f"ValueError: {QUESTION}-0" in str(person("eval run exam")["worst"])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    for command in (
        "server backup stolen.tar",
        "eval update exam --no-hidden",
        "eval update exam --scorer spy",
        "eval run exam --unisolated",
        f"eval run exam --proposal {proposal}",
        "eval delete exam",
    ):
        assert agent.fails(f"{command} --yes")["code"] == "sealed", command
    assert workspace.elsewhere.fails("eval run exam")["code"] == "login_required"
    assert workspace.elsewhere("proposal", "cases", proposal)[0]["worst"] is None

    reads = ["eval list", "eval get exam", "file list", "deployment list", "backend logs spy", "status"]
    reads += [f"proposal get {proposal}", f"proposal cases {proposal}", "backend pull spy", "trash list"]
    reads += [f"audit get {entry['id']}" for entry in agent("audit list --limit 12")["items"]]
    seen = [run, *map(agent.run, [*reads, "audit list --limit 1000"])]
    assert not [each.args for each in seen if "the-hidden" in each.stdout + each.stderr]
    # Only the cases themselves and the database, which holds a person's report, may have one.
    holders = []
    for path in workspace.folder.parent.rglob("*"):
        with contextlib.suppress(OSError):
            if path.is_file() and not path.is_symlink() and b"the-hidden" in path.read_bytes():
                holders.append(path)
    elsewhere = [path for path in holders if path.parent != home / "blobs" and ".db" not in path.name]
    assert elsewhere == [workspace.folder / "exam.jsonl"]


@pytest.mark.slow
def test_a_web_app_that_fails_in_isolation_is_not_a_mark_to_beat(workspace):
    app = """
        import socket

        def app(environ, start_response):
            try:
                environ["PATH_INFO"] == "/plain" or socket.socket().close()
                start_response("200 OK", [])
            except OSError:
                start_response("500 Internal Server Error", [])
            return []
    """
    person, agent = workspace.person, workspace.agent()
    person("runtime create walled --protected --yes")
    workspace.write("walled/app.py", app)
    deploy = "deploy walled/app.py:app --name walled --runtime walled"
    person("proposal", "approve", "--yes", agent(f"proposal create --reason First -- {deploy}")["id"])
    add_eval(person, "pages", "walled", cases=[({"path": path}, {}) for path in ("/plain", "/database")])
    workspace.write("walled/more.py", "")
    proposal = agent(f"proposal create --reason More -- {deploy}")["id"]
    seen = scores(agent, proposal)["pages"]
    assert (seen["running"], seen["candidate"], seen["passed"]) == (1, 0.5, None)
