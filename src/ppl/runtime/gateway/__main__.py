"""Takes the home, the generation's folder, the lane, and three descriptors: port, control socket and lock."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import uvloop

from ppl import limits
from ppl.build.node import NodeState
from ppl.home import Home
from ppl.runtime import collector, commands, eviction
from ppl.runtime.gateway.control_server import ControlServer
from ppl.runtime.gateway.handover import Handover
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.public import PublicApp
from ppl.runtime.gateway.recorder import Recorders
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.gateway.relay import Relay
from ppl.runtime.gateway.router import Router
from ppl.runtime.http import HttpServer, raise_descriptor_limit
from ppl.runtime.key_uses import Tally
from ppl.runtime.priority import yield_cpu
from ppl.runtime.reports import Lane

if TYPE_CHECKING:
    from ppl.runtime.gateway.spans import Spans

# How long a thread that converts a large value may keep the event loop waiting, each time.
_THREAD_TURN_SECONDS = 0.0005
# How long a stop waits for a collector to take the last spans.
_FLUSH_SECONDS = 2


async def serve(
    home: Home, folder: Path, lane: Lane, public: socket.socket | None, control: socket.socket, lock: int
) -> None:
    stored = (folder / f"{commands.FILE_STEMS[lane]}.json").read_bytes()
    record = msgspec.json.decode(stored, type=commands.Record)
    if record.yields:
        yield_cpu()
    registry, relay = Registry(home), Relay(home.run, folder, lane)
    spans = _spans()
    router = Router(registry, Recorders(home), Tally(home, lane), spans)
    jobs = Jobs(home, router, record.address.public_url)
    app = PublicApp(router, jobs, relay, NodeState(home.node, home.blobs.joinpath), lane)
    address = record.address
    http = HttpServer(
        app, limits.CONNECTIONS, address.tls_cert, address.tls_key, address.tls_dir, cancels=True
    )
    handover = Handover(home, folder, registry, router, jobs, relay, http)
    stopping = handover.stopping
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    if public and public.family == socket.AF_UNIX:
        handover.stand_by(public)
    elif public:
        http.listen(public)
    relayed = await relay.listen(app)
    commanded = await asyncio.start_server(
        ControlServer(record, registry, router, jobs, http, handover), sock=control, backlog=1024
    )
    gc.freeze()
    # The objects of a few dozen open calls pass the default threshold, though none of them is garbage.
    gc.set_threshold(10_000)
    # If the home is deleted, nobody can reach this process to stop it.
    while not stopping.is_set() and os.fstat(lock).st_nlink:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), 2)
    await registry.close()
    await jobs.close()
    await router.recorders.save()
    await router.tally.save()
    if spans:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(spans.flush), _FLUSH_SECONDS)
    commanded.close()
    relayed.close()
    # The last replies are written by tasks that the drain has only just woken.
    await asyncio.sleep(0.01)


def _spans() -> "Spans | None":
    if not collector.is_wanted():
        return None
    if obstacle := collector.obstacle():
        logging.warning(obstacle)
        return None
    try:
        from ppl.runtime.gateway.spans import Spans

        return Spans()
    except (ImportError, ValueError) as error:
        # A mistake in a variable for tracing must not keep production from starting.
        logging.warning("No spans are sent: %s", error)
        return None


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    home, folder = Home(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute()
    lane = msgspec.convert(sys.argv[3], Lane)
    public, control, lock = descriptors = [int(argument) for argument in sys.argv[4:]]
    for descriptor in set(descriptors) - {commands.NO_PORT}:
        os.set_inheritable(descriptor, False)
    raise_descriptor_limit()
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    port = None if public == commands.NO_PORT else socket.socket(fileno=public)
    if lane == "production":
        eviction.protect(home)
    uvloop.new_event_loop().run_until_complete(
        serve(home, folder, lane, port, socket.socket(fileno=control), lock)
    )
    eviction.dismiss()
    # An ordinary exit would wait for any thread that is still building an environment.
    os._exit(0)


if __name__ == "__main__":
    main()
