"""Replaces the running gateway, and drops no call. `gateway/handover.py` has the gateway's own part.

A generation is the gateway's one or two processes, with a folder for their records and relay sockets.

    1. The new generation starts its workers, and has no port yet.
    2. The old one pauses the deployments that have volumes, and the new one starts those.
    3. The new one gets the routes and the listening socket, and `run/current` is pointed at its folder.
    4. The old one finishes what it has begun, and relays every other request to the new one.

If anything fails before the link moves, the new generation ends and the old one goes on.
"""

import contextlib
import secrets
import shutil
import socket
import time
from collections.abc import Iterator, Mapping

import psutil

from ppl.errors import PplError
from ppl.home import Home, locked_folder
from ppl.runtime import commands
from ppl.runtime.address import Address, listen, port_of
from ppl.runtime.control import Gateway
from ppl.runtime.reports import Lane

# Release 0.2.0 closes a connection after its next reply, or once it has been idle for 75 s.
_IDLE_SECONDS = 80


class Succession:
    def __init__(self, home: Home, address: Address) -> None:
        self._home, self._address = home, address
        self._folder = home.generations / secrets.token_hex(4)
        self.old, self.new = (
            Gateway(home, address, home.current_generation()),
            Gateway(home, address, self._folder),
        )
        self._old = {
            lane: (each, record) for lane, each in self.old.lanes.items() if (record := each.record())
        }
        self._channels: dict[Lane, socket.socket] = {}

    @contextlib.contextmanager
    def begun(self, needs_production: bool) -> Iterator[None]:
        """The new processes run during the block, and take over if it does not raise."""
        self._home.generations.mkdir(mode=0o700, exist_ok=True)
        with locked_folder(self._home.generations), contextlib.ExitStack() as channels:
            self._sweep()
            self._folder.mkdir(mode=0o700)
            # Each old lane relays to its own successor.
            has_production = needs_production or "production" in self._old
            holder: Lane = "production" if has_production else "drafts"
            try:
                for lane in dict.fromkeys(("drafts", holder)):
                    self._channels[lane], theirs = map(channels.enter_context, socket.socketpair())
                    self.new.lanes[lane].spawn(lambda: theirs, yields=lane != holder)  # noqa: B023
                yield
                self._switch(self._channels[holder])
            except BaseException:
                self.new.shutdown()
                raise

    def running(self) -> dict[str, str]:
        """The state of each of the old generation's deployments, by id."""
        return {key: state for each, _ in self._old.values() for key, state in each.states().items()}

    def give_way(self, holding: Mapping[str, float]) -> None:
        for process, record in self._old.values():
            if record.retires_itself:
                process.ask(commands.GiveWay(dict(holding)))

    def _switch(self, channel: socket.socket) -> None:
        with self._port() as port:
            socket.send_fds(channel, [b"port"], [port.fileno()])
            if not channel.recv(1):
                raise PplError("unavailable", "The new gateway ended before it had the port.")
        link = self._folder / "link"
        link.symlink_to(self._folder.relative_to(self._home.run))
        link.replace(self._home.run / "current")

    def _port(self) -> socket.socket:
        for process, record in self._old.values():
            is_same_port = port_of(self._home, record.address) == port_of(self._home, self._address)
            if is_same_port and (info := process.attach()) and info.has_port:
                is_same_host = record.address.host == self._address.host
                if (port := process.give_port(keeps=is_same_host)) and is_same_host:
                    return port
                # One port cannot be bound to two overlapping hosts, so it is closed for a moment.
                if port:
                    port.close()
        return listen(self._home, self._address)

    def _sweep(self) -> None:
        for folder in self._home.generations.iterdir():
            is_over = not Gateway(self._home, self._address, folder).processes()
            if is_over and folder != self._home.current_generation():
                shutil.rmtree(folder, ignore_errors=True)


def retire_unaided(home: Home) -> None:
    """Drains a replaced gateway of 0.2.0. It cannot relay, so its workers stay while it has callers."""
    if home.current_generation() == home.run:
        return
    lanes = Gateway(home, generation=home.run).lanes.values()
    unaided = {each: record for each in lanes if (record := each.record()) and not record.retires_itself}
    deadline = time.monotonic() + _IDLE_SECONDS
    for process, record in unaided.items():
        port, info = port_of(home, record.address), process.attach()
        with contextlib.suppress(psutil.Error):
            while info and time.monotonic() < deadline:
                if not any(each.laddr[1] == port for each in psutil.Process(info.pid).net_connections()):
                    break
                time.sleep(0.5)
    for process in unaided:
        for deployment_id in process.states():
            process.tell(commands.Stop(deployment_id, None))
        process.shutdown()
