"""Redeploys while a vertex's queue is full, its timeout is short, and streams are open."""

import json
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from soak.rig import ask, rigged
from soak.run import Run

# A full queue takes twice the timeout to empty, and a stream lasts three times as long.
_TIMEOUT, _QUEUE, _VALUES = 1, 20, 30
_CALLERS, _READERS = 30, 4
_SLOW = """
import time

def process(value):
    time.sleep(0.1)
    return value + config.suffix
"""
_DRIPPING = f"""
import asyncio

async def process(value):
    for number in range({_VALUES}):
        await asyncio.sleep(0.1)
        yield str(number) + config.suffix
"""
_SUFFIX = {"suffix": {"type": "String", "default": ""}}


def soak(run: Run) -> None:
    redeploys = run.size(short=3, full=20)
    with rigged(run) as rig, ThreadPoolExecutor(_CALLERS + _READERS) as pool:
        write = rig.workspace.write_component
        rig.publish(write("slow", _SLOW, config_schema=_SUFFIX, timeout=_TIMEOUT, queue=_QUEUE))
        streaming = {"streaming": True, "concurrency": _READERS}
        rig.publish(write("dripping", _DRIPPING, config_schema=_SUFFIX, timeout=_TIMEOUT, **streaming))

        def deploy(number: int) -> list[str]:
            names = ("slow", "dripping")
            return [rig.apply(name, name, suffix=f"/{number}", deploy=True)["url"] for name in names]

        (slow, dripping), is_over = deploy(0), threading.Event()
        callers = [pool.submit(_call, run, slow, f"c{each}", is_over) for each in range(_CALLERS)]
        readers = [pool.submit(_read, run, dripping, is_over) for _ in range(_READERS)]
        try:
            for number in range(1, redeploys + 1):
                time.sleep(0.5)
                deploy(number)
        finally:
            is_over.set()
        statuses = sum((caller.result() for caller in callers), Counter[int]())
        streams = sum(reader.result() for reader in readers)
        run.expect(statuses[429] > 0, "the queue was never full")
        run.say(
            f"{statuses[200]:,} queued calls and {streams} streams finished across {redeploys} redeploys;"
            f" {statuses[429]:,} calls met a full queue"
        )


def _call(run: Run, url: str, value: str, is_over: threading.Event) -> Counter[int]:
    statuses: Counter[int] = Counter()
    while not is_over.wait(0.05):
        status, body = ask(url, value)
        statuses[status] += 1
        is_right = status == 429 or (status == 200 and body.startswith(f"{value}/"))
        run.expect(is_right, f"a queued call was answered with {status} {body}")
    return statuses


def _read(run: Run, url: str, is_over: threading.Event) -> int:
    streams = 0
    while not is_over.is_set():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b'""') as reply:
            lines = list(map(json.loads, reply))
        suffix = lines[0].get("data", "").removeprefix("0")
        whole = [*({"data": f"{number}{suffix}"} for number in range(_VALUES)), {"done": True}]
        run.expect(lines == whole, f"a stream ended with {lines[-2:]}")
        streams += 1
    return streams
