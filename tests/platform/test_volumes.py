"""Folders that last: through deploys, swaps, snapshots, the trash and backups."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, post

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

# It takes the volume for itself, as an embedded database does, so two revisions cannot run together.
NOTES = """
    import fcntl, os, time
    from pathlib import Path

    VERSION = {version!r}
    DATA = Path(__file__).resolve().parent / "data"

    class Notes:
        def __init__(self):
            self.lock = os.open(os.environ["PPL_VOLUME_{variable}"], os.O_RDONLY)
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert VERSION != "broken"

        def __call__(self, note: str) -> list[str]:
            if note:
                with open("data/notes.txt", "a") as file:
                    print(note, file=file)
            return [VERSION, *(DATA / "notes.txt").read_text().split()]
"""


def project(workspace, name, version="v1"):
    workspace.write(f"{name}/pyproject.toml", f'[project]\nname = "{name}"\nversion = "0"\n')
    workspace.write(f"{name}/data/notes.txt", "seed\n")
    code = NOTES.format(version=version, variable=name.upper()).replace("Notes", name)
    workspace.write(f"{name}/app.py", code)
    return f"{name}/app.py:{name}"


def deploy(workspace, name, version="v1", flags="", actor=None):
    function = project(workspace, name, version)
    return (actor or workspace.agent())(f"deploy {function} --volume {name}:data {flags}")["url"]


def note(url, text=""):
    status, answer = post(url, text)
    assert status == 200, answer
    return answer


def test_a_volume_starts_from_the_project_and_outlasts_deploys(workspace):
    agent = workspace.agent()
    url = deploy(workspace, "lasting")
    assert note(url, "one") == ["v1", "seed", "one"]
    agent(f"deploy {project(workspace, 'lasting', 'v2')}")
    assert note(url, "two") == ["v2", "seed", "one", "two"]
    agent("backend rollback lasting")
    agent("backend undeploy lasting")
    agent("backend deploy lasting")
    assert note(url) == ["v2", "seed", "one", "two"]
    assert agent("backend get lasting")["vertices"][0]["volumes"] == ["lasting:data"]
    assert "lasting:data" in agent("backend export lasting")["content"]
    assert agent.fails("backend deploy lasting --canary 10")["code"] == "conflict"


def test_a_swap_drops_no_call_and_the_old_code_returns_if_the_new_fails(workspace):
    agent, url, is_done = workspace.agent(), deploy(workspace, "swapped"), threading.Event()

    def write(writer):
        written = []
        while not is_done.wait(0.01):
            note(url, text := f"{writer}-{len(written)}")
            written.append(text)
        return written

    with ThreadPoolExecutor(4) as threads:
        writers = [threads.submit(write, writer) for writer in range(4)]
        try:
            eventually(lambda: len(note(url)) > 6)
            assert agent.fails(f"deploy {project(workspace, 'swapped', 'broken')}")["code"] == "deploy_failed"
            assert note(url)[0] == "v1"
            deploy(workspace, "swapped", "v2")
        finally:
            is_done.set()
    version, _, *kept = note(url)
    assert version == "v2"
    assert sorted(kept) == sorted(text for writer in writers for text in writer.result())
