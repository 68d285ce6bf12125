"""SIGKILL for the server, the gateway or a worker, while a web app writes rows to SQLite in a volume.

Every other kill falls in a redeploy, which takes a snapshot and hands the volume to new workers.
"""

import contextlib
import itertools
import json
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from ppl.errors import PplError
from ppl.runtime.control import Gateway
from soak import processes
from soak.rig import Rig, ask, rigged
from soak.run import Run

_VICTIMS = ("server", "gateway", "worker")
_WRITERS = 4
_LONGEST_WAIT = 0.5
# The commit window is 15 minutes.
_LOGIN_EVERY = 25
# Nothing makes a row unique, so a request that ran twice shows. The lock shows two workers that overlap.
_LEDGER = """
import contextlib, fcntl, json, pathlib, sqlite3

DATA = pathlib.Path(__file__).with_name("data")

def query(text, *values):
    with contextlib.closing(sqlite3.connect(DATA / "ledger.db", timeout=60)) as db, db:
        return [row[0] for row in db.execute(text, values)]

def app(environ, start_response):
    if environ["PATH_INFO"] == "/add":
        reply = query("INSERT INTO rows VALUES (?)", json.load(environ["wsgi.input"]))
    else:
        reply = {"rows": query("SELECT * FROM rows"), "integrity": query("PRAGMA integrity_check")}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(reply).encode()]

query("PRAGMA journal_mode = WAL")
query("CREATE TABLE IF NOT EXISTS rows (value)")
lock = (DATA / "lock").open("a")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    query("INSERT INTO rows VALUES ('overlap')")
"""


def soak(run: Run) -> None:
    kills, is_over = run.size(short=6, full=120), threading.Event()
    acknowledged: list[str] = []
    with rigged(run) as rig, ThreadPoolExecutor(_WRITERS + 1) as pool:
        url = _deploy(rig)

        def write(writer: int) -> None:
            for number in itertools.count():
                if is_over.wait(0.01):
                    return
                status, body = ask(f"{url}/add", value := f"{writer}-{number}")
                if status == 200:
                    acknowledged.append(value)
                elif status:
                    run.expect(body["error"]["code"] != "internal", f"a write was answered with {body}")

        def wait_for_writes(count: int) -> None:
            run.settles(lambda: "" if len(acknowledged) > count + _WRITERS else "no write is acknowledged")

        writers = [pool.submit(write, writer) for writer in range(_WRITERS)]
        try:
            wait_for_writes(0)
            for number in range(1, kills + 1):
                victim, dice = _VICTIMS[number % 3], run.dice(f"kill {number}")
                redeploy = pool.submit(_redeploy, rig) if number % 2 else None
                time.sleep(dice.uniform(0, _LONGEST_WAIT))
                _kill(rig, victim, dice)
                if victim == "server":
                    rig.start()
                if redeploy:
                    redeploy.result()
                run.settles(rig.unfinished)
                wait_for_writes(len(acknowledged))
                if run.violations:
                    return run.say(f"stopped at kill {number}, of a {victim}")
                if number % _LOGIN_EVERY == 0:
                    rig.log_in_again()
        finally:
            is_over.set()
        for writer in writers:
            writer.result()
        return _judge(run, url, acknowledged, kills)


def _deploy(rig: Rig) -> str:
    """On a protected runtime, where each deploy takes a snapshot."""
    project = rig.workspace.write("ledger/main.py", _LEDGER).parent
    vertex = {"component": "main.py:app", "volumes": ["ledger:data"]}
    graph = {"name": "ledger", "vertices": {"v": vertex}, "edges": ["input -> v -> output"]}
    rig.workspace.write("ledger/backend.yml", json.dumps(graph))
    rig.workspace.person("backend apply backend.yml", cwd=project)
    rig.person.call("component promote", component="app", yes=True)
    rig.person.call("runtime create", name="production", protected=True, yes=True)
    return str(rig.person.call("backend deploy", backend="ledger", runtime="production", yes=True)["url"])


def _redeploy(rig: Rig) -> None:
    try:
        rig.person.call("backend restart", backend="ledger", runtime="production", yes=True)
    except PplError as error:
        rig.run.expect(error.code in ("unavailable", "deploy_failed"), f"a redeploy gave {error.envelope()}")


def _kill(rig: Rig, victim: str, dice: Random) -> None:
    # In the middle of a swap there is no worker, or it is gone before the signal comes.
    while True:
        if victim == "worker":
            reports = Gateway(rig.home).health().values()
            pids = [pid for report in reports for vertex in report.vertices for pid in vertex.pids]
        else:
            # The last gateway process is production's.
            pids = [rig.server_pid] if victim == "server" else rig.gateway_pids[-1:]
        if alive := sorted(_living().intersection(pids)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid := dice.choice(alive), signal.SIGKILL)
                break
    while pid in _living():
        time.sleep(0.01)


def _living() -> set[int]:
    return {process.pid for process in processes.descendants()}


def _judge(run: Run, url: str, acknowledged: list[str], kills: int) -> None:
    status, ledger = ask(f"{url}/all", "")
    if status != 200:
        return run.violation(f"the rows cannot be read: {ledger}")
    rows = Counter(ledger["rows"])
    run.expect(ledger["integrity"] == ["ok"], f"the database is damaged: {ledger['integrity']}")
    run.expect(not rows.pop("overlap", 0), "two workers had the volume open together")
    lost, doubled = set(acknowledged) - rows.keys(), [row for row, count in rows.items() if count > 1]
    run.expect(not lost, f"{len(lost)} acknowledged rows are lost: {sorted(lost)}")
    run.expect(not doubled, f"these rows were written twice: {doubled}")
    return run.say(
        f"{len(acknowledged):,} rows acknowledged across {kills} kills: {len(lost)} lost,"
        f" {len(doubled)} doubled; {len(rows.keys() - acknowledged)} more were written but got no answer"
    )
