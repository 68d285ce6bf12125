"""Puts a child process in the sandbox, by whatever means this kernel has. Standard library only.

    confinement = Confinement(read, write)
    if os.fork() == 0:
        confinement.enter()
        os.execv(...)
    confinement.start_broker(print)

The parent must be a subreaper with no other child, since the broker takes its descendants for the sandbox's
processes. It has no broker where `seccomp.can_ask` says so, and `machine.py` reports what is then left open.
"""

import _socket
import errno
import os
import struct
import threading
from collections.abc import Callable

from ppl.sandbox import landlock, seccomp
from ppl.sandbox.broker import LINKS, METADATA, OPENS, RENAMES, UNLINKS, Broker
from ppl.sandbox.seccomp import ALLOW, ASK, FAIL, Rule, rule

_REFUSE, _UNKNOWN = FAIL | errno.EPERM, FAIL | errno.ENOSYS
_AF_NETLINK, _NETLINK_ROUTE, _SOCKET_KIND = 16, 0, 0xF
_SET_OWNER, _SET_OWNER_EX = 8, 15
# These work on a file that is open only for reading: FS_IOC_SETFLAGS, FSSETXATTR, SETVERSION and ext4's own,
# ENABLE_VERITY, SET_ENCRYPTION_POLICY, and BTRFS_IOC_SUBVOL_SETFLAGS.
_FILE_FLAG_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685, 0x800C6613, 0x4008941A)
# FIOSETOWN and SIOCSPGRP, which have a socket signal a process.
_OWNER_IOCTLS = (0x8901, 0x8902)
# F_SETLK and F_SETLKW, and the same for open files.
_LOCK_COMMANDS, _SET_LEASE = (6, 7, 37, 38), 1024
_FAST_OPEN = 0x20000000
# By level and number: TCP_FASTOPEN_CONNECT, which puts connecting off until after the broker's check; and
# IP_OPTIONS, IPV6_2292RTHDR, 2292PKTOPTIONS and RTHDR, which send packets by way of another host.
_DETOUR_OPTIONS = ((6, 30), (0, 4), (41, 5), (41, 6), (41, 57))
# These have the C library ask over TCP, which the broker can answer, for the name as it was written.
_RESOLVER_VARIABLES = {"RES_OPTIONS": "use-vc ndots:15", "LOCALDOMAIN": "."}


class Confinement:
    def __init__(
        self,
        read: list[str],
        write: list[str],
        *,
        network: bool | tuple[str, ...] = True,
        is_throwaway: bool = False,
        segments: str = "",
    ) -> None:
        """`segments` is a folder that is to stand in for /dev/shm.

        `network` may list hosts, which takes a broker. If it is false, call `cut_off_network` as well.
        """
        self._read, self._write, self._segments = read, write + ([segments] if segments else []), segments
        self._has_network, self._is_throwaway = network is True, is_throwaway
        self._hosts = () if isinstance(network, bool) else network
        self._has_broker = seccomp.can_ask()
        if self._hosts and not self._has_broker:
            raise OSError("A list of hosts cannot be enforced without a seccomp broker.")
        self._outer_groups = {os.getpgrp(), os.getsid(0)}
        self._parent_end, self._child_end = _socket.socketpair()

    def enter(self) -> None:
        landlock.confine(self._read, self._write)
        if seccomp.obstacle():
            return
        rules = self._file_rules() + self._socket_rules() + self._process_rules()
        if self._hosts:
            rules = _firewall_rules() + rules + _no_other_sockets()
            os.environ.update(_RESOLVER_VARIABLES)
        if self._is_throwaway and not self._has_network:
            # Besides files, these are where a process could leave data for another.
            rules.append(rule("add_key request_key keyctl shmget semget msgget mq_open", _UNKNOWN))
            # Any process can see a lock, in /proc/locks or by trying it. So locks only seem to be taken.
            rules += [rule("fcntl", FAIL | 0, command=command) for command in _LOCK_COMMANDS]
            rules += [rule("flock", FAIL | 0), rule("fcntl", FAIL | errno.EINVAL, command=_SET_LEASE)]
        listener = seccomp.install(rules, listens=self._has_broker)
        if self._has_broker:
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))
            self._child_end.sendmsg([b"."], [rights])

    def start_broker(self, report: Callable[[str], None]) -> None:
        """`report` is given a line for each host that is refused."""
        self._child_end.close()
        firewall = None
        if self._hosts:
            from ppl.sandbox.firewall import Firewall

            firewall = Firewall(self._hosts, report)
        if self._has_broker:
            broker = Broker(self._write, self._segments, firewall)
            threading.Thread(target=self._serve, args=[broker], daemon=True).start()

    def _serve(self, broker: Broker) -> None:
        # Nothing comes if the child fails first.
        for _, _, data in self._parent_end.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
            (listener,) = struct.unpack("i", data)
            try:
                broker.serve(listener)
            finally:
                os.close(listener)  # Calls now fail, and do not wait for ever.

    def _file_rules(self) -> list[Rule]:
        rules = [rule("ioctl", _REFUSE, command=command) for command in _FILE_FLAG_IOCTLS]
        rules.append(rule("setxattrat removexattrat file_setattr", _UNKNOWN))
        if "truncation" not in landlock.features():
            # Landlock checks for the right to write only when a file is opened for writing.
            for mode in os.O_RDONLY, os.O_ACCMODE:
                rules.append(rule(OPENS, _REFUSE, flags=(os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)))
            rules += [rule("openat2", _UNKNOWN), rule("truncate", ASK if self._has_broker else _REFUSE)]
        if not self._has_broker:
            # These seem to succeed, since copying a file makes such calls and would fail otherwise.
            return [*rules, rule(METADATA, FAIL | 0)] if self._is_throwaway else rules
        rules.append(rule(METADATA, ASK))
        if "moves" not in landlock.features():
            rules += [rule(RENAMES, ASK), rule(LINKS, ASK)]
        if self._segments:
            # What sem_open and shm_open do. Imports open files in neither way, so they stay quick.
            rules += [rule(OPENS, ASK, flags=(flag, flag)) for flag in (os.O_RDWR, os.O_NOFOLLOW)]
            rules += [rule(LINKS, ASK), rule(UNLINKS, ASK)]
        return rules

    def _socket_rules(self) -> list[Rule]:
        """With the whole network, connect() must reach the kernel, so then the broker cannot check it."""
        if self._has_network or {"socket files", "abstract sockets"} <= landlock.features():
            return []
        # A datagram socket can send to any address without connecting.
        kinds = [(_SOCKET_KIND, kind) for kind in (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET)]
        return [
            *(rule("socket socketpair", ALLOW, family=_socket.AF_UNIX, kind=kind) for kind in kinds),
            rule("socket socketpair", _REFUSE, family=_socket.AF_UNIX),
            rule("connect", ASK if self._has_broker else _REFUSE),
        ]

    def _process_rules(self) -> list[Rule]:
        if not self._has_broker:
            return []
        settings = "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr"
        rules = [
            # Once the broker is gone, a process could otherwise answer its own calls.
            rule("seccomp", FAIL | errno.EBUSY, flags=(seccomp.NEW_LISTENER, seccomp.NEW_LISTENER)),
            rule(settings, ALLOW, pid=0),
            rule(settings, ASK),
        ]
        # These can also name a whole group or user.
        for call, one_process in ("setpriority", os.PRIO_PROCESS), ("ioprio_set", 1):
            rules += [rule(call, ALLOW, kind=one_process, pid=0), rule(call, ASK, kind=one_process)]
            rules.append(rule(call, _REFUSE))
        if "signals" not in landlock.features():
            rules += [
                rule("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", ASK),
                rule("fcntl", ALLOW, command=_SET_OWNER, pid=0),
                rule("fcntl", ASK, command=_SET_OWNER),
                # With these, the target could change after the broker has checked it.
                rule("fcntl", _REFUSE, command=_SET_OWNER_EX),
                *(rule("ioctl", _REFUSE, command=command) for command in _OWNER_IOCTLS),
                rule("pidfd_send_signal", _UNKNOWN),
                *(rule("setpgid", _REFUSE, group=group) for group in self._outer_groups),
            ]
        return rules


def cut_off_network() -> None:
    """From now on, neither this thread nor anything that it starts can make a network socket.

    A network namespace would do as well, but containers and some distributions allow none.
    """
    seccomp.install(_no_other_sockets())


def _no_other_sockets() -> list[Rule]:
    return [
        rule("socket", ALLOW, family=_socket.AF_UNIX),
        # Programs list the interfaces this way, and some abort if they cannot.
        rule("socket", ALLOW, family=_AF_NETLINK, protocol=_NETLINK_ROUTE),
        rule("socket", FAIL | errno.ENETUNREACH),
    ]


def _firewall_rules() -> list[Rule]:
    """Leaves one way to the network: a TCP socket that the broker makes, and that the broker connects."""
    stream = (_SOCKET_KIND, _socket.SOCK_STREAM)
    return [
        *(
            rule("socket", ASK, family=family, kind=stream, protocol=protocol)
            for family in (_socket.AF_INET, _socket.AF_INET6)
            for protocol in (0, _socket.IPPROTO_TCP)
        ),
        rule("socket", ASK, family=_socket.AF_UNIX, kind=stream),
        rule("socket", ASK, family=_socket.AF_UNIX, kind=(_SOCKET_KIND, _socket.SOCK_SEQPACKET)),
        rule("connect listen", ASK),
        # With this flag, sending also connects.
        rule("sendto sendmsg sendmmsg", FAIL | errno.EOPNOTSUPP, flags=(_FAST_OPEN, _FAST_OPEN)),
        *(
            rule("setsockopt", FAIL | errno.ENOPROTOOPT, level=level, option=option)
            for level, option in _DETOUR_OPTIONS
        ),
    ]
