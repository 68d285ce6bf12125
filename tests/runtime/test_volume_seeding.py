import asyncio
import os
import threading

from ppl.home import Home
from ppl.runtime import volumes
from ppl.runtime.plan import Mount


def test_a_cancelled_start_does_not_seed_over_what_the_next_worker_wrote(tmp_path, monkeypatch):
    (tmp_path / "source" / "data").mkdir(parents=True)
    (tmp_path / "source" / "data" / "file").write_text("seed")
    folder, seed, seedings = volumes.VolumeFolder(Home(tmp_path), "vol"), volumes.seed, []
    has_begun, goes_on = threading.Event(), threading.Event()

    def seed_slowly(*arguments):
        seedings.append(arguments)
        if len(seedings) == 1:
            has_begun.set()
            goes_on.wait()
        return seed(*arguments)

    async def work(holder):
        lock = await folder.admit(Mount(name="data", path="data"), holder, tmp_path / "source")
        (folder.data / "file").write_text("written")
        os.close(lock)

    async def start_twice():
        first = asyncio.create_task(work("first"))
        await asyncio.to_thread(has_begun.wait)
        first.cancel()
        second = asyncio.create_task(work("second"))
        await asyncio.wait([second], timeout=0.2)
        goes_on.set()
        await second

    monkeypatch.setattr(volumes, "seed", seed_slowly)
    asyncio.run(start_twice())
    assert (folder.data / "file").read_text() == "written" and len(seedings) == 1
