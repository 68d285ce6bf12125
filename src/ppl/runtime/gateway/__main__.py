"""Started by `control.Gateway` with the home and three descriptors: public socket, control socket, lock."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import socket
import sys
from pathlib import Path

import msgspec
import uvicorn
import uvloop

from ppl.build.node import NodeState
from ppl.home import Home
from ppl.runtime import commands
from ppl.runtime.gateway.endpoints import BODY_LIMIT
from ppl.runtime.gateway.private import ControlServer
from ppl.runtime.gateway.public import PublicApp
from ppl.runtime.gateway.registry import Registry


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """Signals are handled in `serve`, which must drain deployments before connections are closed."""
        return contextlib.nullcontext()


def _public_server(app: PublicApp, record: commands.Record) -> _Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        ws="websockets-sansio",
        lifespan="off",
        log_config=None,
        # Paths hold keys.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        ws_max_size=BODY_LIMIT,
        ws_per_message_deflate=False,
        # A sender that is being held back cannot get its pong through.
        ws_ping_timeout=None,
        ssl_certfile=record.address.tls_cert or None,
        ssl_keyfile=record.address.tls_key or None,
    )
    config.load()
    return _Server(config)


async def serve(home: Home, public: socket.socket, control: socket.socket, lock: int) -> None:
    record = msgspec.json.decode((home.run / commands.RECORD_FILE).read_bytes(), type=commands.Record)
    registry = Registry(home)
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)

    server = _public_server(PublicApp(registry, NodeState(home.node, home.blobs.joinpath)), record)
    serving = asyncio.create_task(server.serve([public]))
    commanded = await asyncio.start_server(
        ControlServer(record, registry, stopping.set), sock=control, backlog=1024
    )
    gc.freeze()

    # If the home is deleted, nobody can reach this process to stop it.
    while not stopping.is_set() and not serving.done() and os.fstat(lock).st_nlink:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), 2)
    await registry.close()
    commanded.close()
    # The last replies are written by tasks that the drain has only just woken.
    await asyncio.sleep(0.01)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    home = Home(Path(sys.argv[1]).absolute())
    public, control, lock = descriptors = [int(argument) for argument in sys.argv[2:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    # Each worker takes four descriptors, and each caller one.
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    loop = uvloop.new_event_loop()
    loop.run_until_complete(serve(home, socket.socket(fileno=public), socket.socket(fileno=control), lock))
    # An ordinary exit would wait for any thread that is still building an environment.
    os._exit(0)


if __name__ == "__main__":
    main()
