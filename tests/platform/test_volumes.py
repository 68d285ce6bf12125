"""Folders that last: through deploys, swaps, snapshots, the trash and backups."""

import asyncio
import contextlib
import http.client
import json
import os
import random
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_field

from harness import Workspace, eventually, post
from ppl import limits
from ppl.build.disk import Headroom
from ppl.graph import volumes
from ppl.home import Home
from ppl.limits import GB, MB
from ppl.runtime.control import Gateway
from ppl.runtime.eviction import Evictor
from ppl.runtime.plan import Mount
from ppl.runtime.volumes import VolumeFolder
from scenes import API_KEY, chain, chain_file, publish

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
            while (DATA / "hold").exists() and VERSION != "v1":
                (DATA / f"began-{{VERSION}}").touch()
                time.sleep(0.01)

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


def test_snapshots_restore_download_copy_and_the_trash(workspace):
    agent, url = workspace.agent(), deploy(workspace, "kept")
    note(url, "one")
    snapshot = agent("volume snapshot kept")["snapshot_id"]
    note(url, "two")
    assert agent.fails(f"volume restore kept --snapshot {snapshot}")["code"] == "confirmation_required"
    undo = agent(f"volume restore kept --snapshot {snapshot} --yes")["undo_snapshot_id"]
    assert note(url, "three") == ["v1", "seed", "one", "three"]
    agent(f"volume download kept before --snapshot {undo}")
    assert (workspace.folder / "before/notes.txt").read_text() == "seed\none\ntwo\n"
    agent("volume copy kept --name twin")
    assert agent.fails("volume delete kept --yes")["code"] == "in_use"

    agent("backend undeploy kept")
    deleted = agent("volume delete kept --yes")["id"]
    agent("trash restore kept")
    agent("backend deploy kept")
    assert note(url) == ["v1", "seed", "one", "three"]
    agent("backend delete kept --undeploy --yes")
    agent("volume delete kept --yes")
    workspace.person("trash empty --yes")
    assert not (workspace.home / "volumes" / deleted).exists()
    agent("volume download twin")
    assert (workspace.folder / "twin/notes.txt").read_text() == "seed\none\nthree\n"


def test_code_has_its_volumes_when_it_is_imported_and_tested(workspace):
    workspace.write("eager/tests.yml", "tests:\n  - {name: first, input: a, expect: a}\n")
    workspace.write(
        "eager/app.py",
        """
        import os, sqlite3
        assert os.path.isdir(os.environ["PPL_VOLUME_MY_DB"])
        db = sqlite3.connect(os.path.dirname(__file__) + "/var/db/app.db", check_same_thread=False)
        db.execute("create table if not exists notes (text)")
        Text = str if db else int

        def eager(text: Text) -> str:
            with db:
                db.execute("insert into notes values (?)", [text])
            return db.execute("select group_concat(text) from notes").fetchone()[0]
        """,
    )
    workspace.write("eager/requirements.txt", "")
    agent = workspace.agent()
    assert note(agent("deploy eager/app.py:eager --volume my-db:./var/db/")["url"], "b") == "b"
    agent("component test eager/app.py:eager")
    for flags in ("Docs", "a:/data", "a:../up", "a-b --volume a_b", "a:x --volume b:x/y"):
        assert agent.fails(f"deploy eager/app.py:eager --volume {flags}")["code"] == "invalid", flags
    assert "app.py is a file" in str(agent.fails("deploy eager/app.py:eager --volume a:app.py"))


def test_a_database_in_the_projects_root_can_be_the_path(workspace):
    code = """
        import pathlib, sqlite3
        def rooted(text: str) -> int:
            with sqlite3.connect(pathlib.Path(__file__).resolve().parent / "db.sqlite3") as db:
                return db.execute("insert into notes values (?)", [text]).lastrowid
    """
    workspace.write("rooted/requirements.txt", "")
    with contextlib.closing(sqlite3.connect(workspace.write("rooted/db.sqlite3", b""))) as db:
        db.execute("create table notes as select 'seed' as text")
    workspace.write("rooted/app.py", code)
    url = workspace.agent()("deploy rooted/app.py:rooted --volume root:db.sqlite3")["url"]
    assert note(url) == 2
    workspace.agent()("backend restart rooted")
    assert note(url) == 3


def test_production_keeps_its_data_through_a_proposal_a_replay_and_a_backup(
    workspace, tmp_path, package_cache
):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --record 10 --yes")

    def propose(version):
        function = project(workspace, "precious", version)
        command = f"deploy {function} --volume precious:data --runtime production"
        return agent(f"proposal create --reason Ready -- {command}")["id"]

    first = propose("v1")
    gained = {"kind": "volume", "text": "The vertex precious reads and writes the volume precious."}
    assert gained in agent(f"proposal get {first}")["gains"]
    assert agent("volume list --runtime production")["count"] == 0
    person(f"proposal approve {first} --yes")
    url = person("backend forward precious")["url"]
    person("backend call precious --data '\"one\"'")
    note(url, "two")
    note(url)

    second = propose("v2")
    agent(f"proposal wait {second} --replay")
    assert '"v2","seed","one","two"' in json.dumps(person(f"proposal answers {second}")).replace(
        "\\", ""
    ).replace(" ", "")
    person(f"proposal approve {second} --yes")
    assert note(url, "three") == ["v2", "seed", "one", "two", "three"]
    (snapshot,) = agent("volume get precious")["snapshots"]
    assert snapshot["reason"] == "deploy"

    person("server backup whole.tar --yes")
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as other:
        other.login()
        other.person(f"server restore {workspace.folder / 'whole.tar'} --yes")
        other.login()
        assert other.person("backend call precious --data '\"\"'")["output"][-1] == "three"
        undo = f"volume restore precious --snapshot {snapshot['id']}"
        other.person(
            f"proposal approve {other.agent()(f'proposal create --reason Undo -- {undo}')['id']} --yes"
        )
        assert other.person("backend call precious --data '\"\"'")["output"] == ["v2", "seed", "one", "two"]


def test_only_productions_own_volume_can_fail_a_backup(workspace, tmp_path):
    person = workspace.person
    deploy(workspace, "spoilt")
    folder = workspace.home / "volumes" / person("volume get spoilt")["id"] / "data"
    os.makedirs(folder / "/".join("d" * 102))
    lacks = "The backup lacks the content of the volume spoilt@local. d: It lies too deep."
    assert lacks in person("server backup partial.tar --yes")["warnings"]
    with Workspace(tmp_path) as other:
        other.login()
        restored = other.person(f"server restore {workspace.folder / 'partial.tar'} --dry-run")
        assert lacks in restored["warnings"]
    shutil.rmtree(folder / "d")

    person("runtime create guarded --protected --yes")
    kept = person("volume copy spoilt --to guarded --yes")["id"]
    os.makedirs((folder := workspace.home / "volumes" / kept / "data") / "/".join("d" * 102))
    assert "spoilt@guarded could not be read" in person.fails("server backup none.tar --yes")["error"]
    shutil.rmtree(folder / "d")


def test_a_volume_that_a_secret_has_touched_is_closed_to_agents_for_good(workspace):
    person, agent = workspace.person, workspace.agent()
    person("secret create key --yes", stdin="hunter2-value")
    publish(agent, "keyed", config_schema=API_KEY)
    publish(agent, "nosy")
    chain(person, "keyed", "keyed", "--deploy", "--yes", parameters={"api_key": "key"}, volumes=["touched"])
    person("backend delete keyed --undeploy --yes")
    person("volume copy touched --name second --yes")
    for name in ("touched", "second"):
        file = chain_file(workspace, "nosy", "nosy", volumes=[name])
        assert agent.fails("backend", "apply", file, "--deploy")["code"] == "sealed"
        assert agent.fails(f"volume download {name}")["code"] == "sealed"


WEB_APP = """
    import asyncio, os

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        name = os.path.basename(scope["path"])
        open(os.path.join(os.environ["PPL_VOLUME_WEB"], name), "w").close()
        if name == "slow":
            await asyncio.sleep(4)
        await send({{"type": "http.response.start", "status": 200, "headers": []}})
        while name == "stream":
            await send({{"type": "http.response.body", "body": b".", "more_body": True}})
            await asyncio.sleep(0.05)
        await send({{"type": "http.response.body", "body": b"{version}"}})
"""


def test_a_swap_waits_for_a_web_apps_slow_request_and_cuts_its_endless_stream(workspace):
    def deploy_site(version):
        workspace.write("site/requirements.txt", "")
        workspace.write("site/main.py", WEB_APP.format(version=version))
        return workspace.agent()("deploy site/main.py:app --volume web")["url"]

    url = deploy_site("v1")
    with ThreadPoolExecutor(2) as threads:
        slow, stream = (threads.submit(post, f"{url}/{path}", b"") for path in ("slow", "stream"))
        eventually(lambda: all(list(workspace.home.glob(f"volumes/*/data/{n}")) for n in ("slow", "stream")))
        deploy_site("v2")
        assert slow.result() == (200, b"v1")
        assert isinstance(stream.exception(), http.client.IncompleteRead)
    assert post(f"{url}/quick", b"") == (200, b"v2")


def test_an_eval_reads_a_copy_of_the_volume(workspace):
    agent, url = workspace.agent(), deploy(workspace, "examined")
    note(url, "one")
    workspace.write("cases.jsonl", '{"input": "two", "expect": ["v1", "seed", "one", "two"]}\n')
    agent("eval create recall --backend examined --data cases.jsonl")
    assert agent("eval run recall")["score"] == 1
    assert note(url) == ["v1", "seed", "one"]


def test_only_the_newest_snapshots_are_kept(workspace, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOTS", replace(limits.SNAPSHOTS, default=2))
    agent, url, taken = workspace.agent(), deploy(workspace, "bounded"), []
    for text in ("one", "two", "three"):
        note(url, text)
        taken.insert(0, agent("volume snapshot bounded")["snapshot_id"])
    assert [each["id"] for each in agent("volume get bounded")["snapshots"]] == taken[:2]
    # This also collects the blobs that nothing needs.
    workspace.person("trash empty --yes")
    agent(f"volume restore bounded --snapshot {taken[1]} --yes")
    assert note(url) == ["v1", "seed", "one", "two"]


def test_an_eviction_ends_the_draft_and_leaves_its_volume(workspace):
    agent, url = workspace.agent(), deploy(workspace, "greedy")
    data = workspace.home / "volumes" / agent("volume get greedy")["id"] / "data"
    (data / "large").write_bytes(os.urandom(40 * MB))
    evictor = Evictor(Home(workspace.home))
    free = iter([1, 1])
    evictor.relieve(replace(evictor.space, headroom=lambda: Headroom(next(free, 2 * GB), GB)))
    eventually(lambda: "was evicted" in str(agent("backend logs greedy")))
    assert (data / "large").stat().st_size == 40 * MB
    assert note(url) == ["v1", "seed"]


def test_a_worker_waits_for_those_of_another_gateway_and_for_a_replacement_cut_short(tmp_path):
    folder, mount = VolumeFolder(Home(tmp_path), "vol_1"), Mount(name="a", backend_id="bck_1")

    async def hand_over():
        old = await folder.admit(mount, "old", tmp_path)
        os.close(await folder.admit(replace_field(mount, backend_id="bck_2"), "neighbour", tmp_path))
        new = asyncio.create_task(folder.admit(mount, "new", tmp_path))
        assert not (await asyncio.wait([new], timeout=0.2))[0]
        (folder.root / "incoming/restored").mkdir(parents=True)
        os.close(old)
        os.close(await new)

    asyncio.run(hand_over())
    assert os.listdir(folder.data) == ["restored"]


def test_a_swap_ends_well_whichever_process_is_killed_in_it(tmp_path, package_cache):
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as workspace:
        workspace.login()
        agent, url = workspace.agent(), deploy(workspace, "crashed")
        (data,) = workspace.home.glob("volumes/*/data")
        for victim in ("server", "gateway"):
            (data / "hold").touch()
            with agent.start(f"deploy {project(workspace, 'crashed', victim)}") as client:
                eventually((data / f"began-{victim}").exists)
                gateway = Gateway(Home(workspace.home)).attach()
                os.kill(workspace.record["pid"] if victim == "server" else gateway.pid, signal.SIGKILL)
                (data / "hold").unlink()
                client.communicate()
            # The gateway finishes a swap with no server.
            eventually(lambda victim=victim: answer_of(url) == (200, [victim, "seed"]))
            eventually(lambda: agent("deployment list --status deploying")["count"] == 0)
            assert agent("deployment list --status failed")["count"] == 0


def answer_of(url):
    with contextlib.suppress(OSError):
        return post(url, "")


def test_protecting_a_runtime_moves_a_deployment_that_locks_its_volume(workspace):
    person = workspace.person
    person("runtime create later --yes")
    person("component", "promote", person(f"component publish {project(workspace, 'moved')}")["id"], "--yes")
    url = deploy(workspace, "moved", flags="--runtime later")
    note(url, "one")
    person("runtime update later --protected --keep-urls --yes")
    deployment, gateway = person("deployment get moved@later")["id"], Gateway(Home(workspace.home))
    eventually(lambda: gateway.placements().get((deployment, "production")) == "running")
    eventually(lambda: post(url, "") == (200, ["v1", "seed", "one"]))


def test_any_path_that_is_accepted_lies_inside_the_project():
    draw = random.Random(0)
    for _ in range(2000):
        text = "a:" + "".join(
            draw.choices(["..", ".", "/", "\\", "x", " ", "~", "\0", ":"], k=draw.randint(0, 6))
        )
        name, path = volumes.parse(text)
        if path and not volumes.fault_of(name, path):
            assert os.path.normpath(os.path.join("/project", path)).startswith("/project/"), text


def test_a_ray_runtime_refuses_a_volume(workspace):
    workspace.person("runtime create cluster --ray 127.0.0.1:1 --yes")
    error = workspace.agent().fails(f"deploy {project(workspace, 'far')} --volume far --runtime cluster")
    assert (error["code"], error["suggestion"]) == ("invalid", "ppl docs get concepts/volumes")
