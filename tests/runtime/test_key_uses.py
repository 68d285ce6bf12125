import asyncio
import threading

from ppl.home import Home
from ppl.runtime import key_uses


def test_a_stalled_save_of_the_drafts_does_not_hold_up_productions(tmp_path, monkeypatch):
    home, write = Home(tmp_path), key_uses.write_private
    is_stalled, goes_on = threading.Event(), threading.Event()

    def write_slowly(path, content):
        if "drafts" in path.name:
            is_stalled.set()
            goes_on.wait()
        write(path, content)

    async def count(lane):
        tally = key_uses.Tally(home, lane)
        tally.uses("endpoint", "key").calls += 1
        await tally.save()

    async def both():
        drafts = asyncio.create_task(count("drafts"))
        await asyncio.to_thread(is_stalled.wait)
        try:
            await asyncio.wait_for(count("production"), 30)
        finally:
            goes_on.set()
        await drafts

    monkeypatch.setattr(key_uses, "write_private", write_slowly)
    asyncio.run(both())
    assert key_uses.of_key(home, "endpoint", "key").calls == 2
