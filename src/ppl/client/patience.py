"""Waits on a connection for as long as the server shows that it is alive.

A build or a wait for approval may be silent for hours, so no fixed timeout suits every command.
"""

import io
import socket
from collections.abc import Callable
from typing import Any

from ppl.launcher import QUIET_SECONDS


class PatientSocket(io.RawIOBase):
    """Calls `check` after each quiet spell. To end the wait, `check` raises."""

    def __init__(self, connected: socket.socket, check: Callable[[], None]) -> None:
        self._socket, self._check = connected, check
        connected.settimeout(QUIET_SECONDS)

    def sendall(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[self._patiently(self._socket.send, rest) :]

    def makefile(self, mode: str) -> io.BufferedReader:
        """This is all that `http.client.HTTPResponse` asks of a socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._patiently(self._socket.recv_into, buffer)

    def _patiently(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        while True:
            try:
                return transfer(buffer)
            except TimeoutError as error:
                # With a number, it is the kernel saying that the connection is dead.
                if error.errno:
                    raise
                self._check()
