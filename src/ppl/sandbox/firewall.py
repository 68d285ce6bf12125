"""Holds confined code to a list of hosts. The broker calls it. Standard library only.

The broker makes these calls for the code:

    socket()    The broker makes a TCP or Unix socket, and keeps a copy of its descriptor.
    connect()   The broker checks the address and connects its copy, so the code cannot change the address
                after the check. Options and epoll registrations stay, since it is the same socket.
    listen()    Likewise, and only on a Unix socket, since an unlisted host could otherwise call in.

There is no UDP, which can send without connecting. The resolver is told to use TCP, and a connection to port
53 leads to `_answer_look_ups`. So no query leaves the machine, except this process's own for a listed name.
"""

import ctypes
import errno
import os
import signal
import socket
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from ppl import hosts
from ppl.sandbox.notification import Notification, error

_LOOPBACK, _DNS_PORT = "127.0.0.1", 53
_MAPPED = "::ffff:"
_MOST_UNCONNECTED, _MOST_REMEMBERED, _MOST_WAITING = 256, 1024, 256
_IPV4_RECORD, _IPV6_RECORD = 1, 28
_ADDRESS_BYTES = {_IPV4_RECORD: 4, _IPV6_RECORD: 16}
_RESPONSE, _SERVER_FAILURE, _NO_SUCH_NAME = 0x8180, 2, 3
_LONGEST_QUERY, _PATIENCE_SECONDS = 1232, 10

_libc = ctypes.CDLL(None, use_errno=True)


class Firewall:
    def __init__(self, allowed: tuple[str, ...], report: Callable[[str], None]) -> None:
        """`report` is given a line for each refusal, before the code learns of it."""
        self._allowed = hosts.endpoints(allowed)
        self._report = report
        # By the name that /proc gives them, oldest first.
        self._unconnected: dict[str, socket.socket] = {}
        # Each listed name with the addresses that it has had lately, since a second look-up may give others.
        self._known: deque[tuple[str, str]] = deque(maxlen=_MOST_REMEMBERED)
        self._threads = threading.BoundedSemaphore(_MOST_WAITING)

    def make_socket(self, call: Notification) -> int:
        kind = call.integer("kind")
        made = socket.socket(call.integer("family"), kind)
        self._unconnected[os.readlink(f"/proc/self/fd/{made.fileno()}")] = made
        # Nothing tells us when the code closes one that we never connected.
        for name in list(self._unconnected)[:-_MOST_UNCONNECTED]:
            self._unconnected.pop(name).close()
        return call.give(made.fileno(), kind)

    def listen(self, call: Notification) -> int:
        # A socket that is no longer kept may be listening already.
        if copy := self._unconnected.pop(_socket_of(call), None):
            with copy:
                if copy.family != socket.AF_UNIX:
                    raise error(errno.EACCES)
                copy.listen(call.integer("backlog"))
        return 0

    def takes(self, call: Notification) -> bool:
        """If this connect() is to the network, a thread answers it, since it may have to wait."""
        address = call.address()
        if int.from_bytes(address[:2], sys.byteorder) not in (socket.AF_INET, socket.AF_INET6):
            return False
        if (name := _socket_of(call)) not in self._unconnected:
            raise error(errno.EISCONN)
        if not self._threads.acquire(blocking=False):
            raise error(errno.EAGAIN)
        arguments = (call, name, self._unconnected.pop(name), address)
        threading.Thread(target=self._finish, args=arguments, daemon=True).start()
        return True

    def _finish(self, call: Notification, name: str, copy: socket.socket, address: bytes) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        resolver = None
        try:
            host, port = _unpacked(address)
            if self._allows(host, port):
                failure = ctypes.get_errno() if _libc.connect(copy.fileno(), address, len(address)) else 0
            elif port == _DNS_PORT:
                failure, resolver = _intercept(copy)
            else:
                self._report(hosts.refusal([host, *self._names_at(host)][-1], port))
                failure = errno.ENETUNREACH
        except OSError as fault:
            failure = fault.errno or errno.EINVAL
        if failure in (0, errno.EINPROGRESS):
            copy.close()  # Or else the code could not end the connection.
        else:
            self._unconnected[name] = copy
        with suppress(OSError):
            call.answer(-failure)
        if resolver:
            with resolver, suppress(OSError, ValueError):
                self._answer_look_ups(resolver)
        self._threads.release()

    def _allows(self, host: str, port: int) -> bool:
        names = {name for name, allowed in self._allowed if allowed == port}
        if names.intersection([host, *self._names_at(host)]):
            return True
        # The code may have found the address in /etc/hosts, with no query.
        for name in names:
            with suppress(socket.gaierror):
                if host in self._resolve(name):
                    return True
        return False

    def _names_at(self, address: str) -> list[str]:
        return [name for name, known in self._known.copy() if known == address]

    def _resolve(self, name: str) -> list[str]:
        found = [str(each[4][0]) for each in socket.getaddrinfo(name.encode(), 0, type=socket.SOCK_STREAM)]
        self._known.extend((name, address) for address in found)
        return found

    def _answer_look_ups(self, connection: socket.socket) -> None:
        """DNS over TCP, as in RFC 1035. Only a question for a listed name's addresses has an answer."""
        while size := int.from_bytes(connection.recv(2, socket.MSG_WAITALL)):
            query = connection.recv(size, socket.MSG_WAITALL)
            name, kind, question = _question(query)
            code, records = _NO_SUCH_NAME, []
            if any(name == each for each, _ in self._allowed):
                try:
                    code, records = 0, _records(self._resolve(name), kind)
                except socket.gaierror as fault:
                    code = _SERVER_FAILURE if fault.errno == socket.EAI_AGAIN else _NO_SUCH_NAME
            elif kind == _IPV4_RECORD:  # A resolver asks for both kinds, and one line is enough.
                self._report(hosts.refusal(name))
            header = query[:2] + struct.pack("!5H", _RESPONSE | code, 1, len(records), 0, 0)
            reply = b"".join([header, question, *records])
            connection.sendall(len(reply).to_bytes(2) + reply)


def _socket_of(call: Notification) -> str:
    return os.readlink(f"/proc/{call.thread}/fd/{call.integer('descriptor')}")


def _unpacked(address: bytes) -> tuple[str, int]:
    """The host and port in a sockaddr_in or a sockaddr_in6."""
    is_ipv4 = int.from_bytes(address[:2], sys.byteorder) == socket.AF_INET
    if len(address) < (16 if is_ipv4 else 24):
        raise error(errno.EINVAL)
    host = socket.inet_ntoa(address[4:8]) if is_ipv4 else socket.inet_ntop(socket.AF_INET6, address[8:24])
    return host.removeprefix(_MAPPED) if "." in host else host, int.from_bytes(address[2:4])


def _intercept(caller: socket.socket) -> tuple[int, socket.socket]:
    """Connects the socket to this process. Gives what connect() said, and our end."""
    with socket.create_server((_LOOPBACK, 0)) as listener:
        listener.settimeout(_PATIENCE_SECONDS)
        host = _LOOPBACK if caller.family == socket.AF_INET else _MAPPED + _LOOPBACK
        if (failure := caller.connect_ex((host, listener.getsockname()[1]))) not in (0, errno.EINPROGRESS):
            raise error(failure)
        connection = listener.accept()[0]
    # Or else the second of two answers would wait for the first to be acknowledged.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return failure, connection


def _question(query: bytes) -> tuple[str, int, bytes]:
    """The name that a query asks about, fit to print; the kind of record; and the question as it was sent."""
    labels, at = [], 12
    while size := int.from_bytes(query[at : at + 1]):
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
    if not at + 5 <= len(query) <= _LONGEST_QUERY:
        raise ValueError("not a query")
    return repr(b".".join(labels).lower())[2:-1], int.from_bytes(query[at + 1 : at + 3]), query[12 : at + 5]


def _records(addresses: list[str], kind: int) -> list[bytes]:
    """Each points back to the question's name, and may not be cached."""
    packed = [ip_address(each).packed for each in addresses]
    wanted = [each for each in packed if len(each) == _ADDRESS_BYTES.get(kind)]
    return [struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(each)) + each for each in wanted]
