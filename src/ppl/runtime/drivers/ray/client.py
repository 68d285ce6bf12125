"""The process that is Ray's client for one cluster. Arguments: ADDRESS BLOBS.

Its stdin is a socket to the gateway. It owns the actors, so Ray ends them when it dies, however it does.
"""

import asyncio
import contextlib
import ctypes
import logging
import os
import signal
import socket
import sys
import traceback
from pathlib import Path

import uvloop

from ppl.errors import PplError
from ppl.runtime.commands import read_framed
from ppl.runtime.drivers.ray import messages, subprocesses, survey

_SET_PARENT_DEATH_SIGNAL = 1


def _join(address: str) -> None:
    survey.inspect(address).require_joined(address)
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except Exception as error:
        raise subprocesses.unreachable(address, str(error)) from None


async def _serve(address: str, blobs: Path, channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=messages.BUFFER)
    try:
        _join(address)
    except PplError as error:
        messages.write(writer, [messages.Broken(0, error.envelope())])
        await reader.read()
        return
    from ppl.runtime.drivers.ray.relay import Relay

    relays: dict[int, Relay] = {}

    async def run(relay: Relay, number: int) -> None:
        await relay.run()
        del relays[number]

    async def beat() -> None:
        while True:
            messages.write(writer, [])
            await asyncio.sleep(1)

    def obey(batch: bytes) -> None:
        for order in messages.ORDERS.decode(batch):
            if isinstance(order, messages.Start):
                relays[order.worker] = Relay(order, blobs, writer)
                tasks.create_task(run(relays[order.worker], order.worker))
            elif relay := relays.get(order.worker):
                relay.forward(order)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(beat())
        with contextlib.suppress(EOFError, OSError):
            while True:
                obey(await read_framed(reader))
        os._exit(0)


def main() -> None:
    # The socket's end would go unseen while Ray blocks.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        uvloop.new_event_loop().run_until_complete(_serve(sys.argv[1], Path(sys.argv[2]), channel))
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    main()
