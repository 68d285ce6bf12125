"""The entry point. Imports are most of a CLI's time, so this hands plain agent calls to the running server.

`ppl.server.shortcut` parses and renders them there. Whatever it declines goes to the full CLI.
"""

import _socket
import os
import sys

from ppl import __version__

ROUTE = "/shortcut"
# The first byte of the server's reply. After UNFINISHED comes an answer that the full CLI must save.
SUCCEEDED, FAILED, UNFINISHED, DECLINED = b"0", b"1", b"u", b"d"
_LOST = UNFINISHED
# Stands in for the answer of a server that has stopped answering. It is no JSON.
SILENT = b"silent"
# After this long with no word from the server, a client asks for /healthz on a second connection.
QUIET_SECONDS = 5.0
# How long that answer, or a new connection, may take.
ANSWER_SECONDS = 10.0


def main() -> int:
    words = sys.argv[1:]
    reply = _ask(words)
    verdict, content = reply[:1], reply[1:]
    if verdict not in (SUCCEEDED, FAILED):
        return _in_full(words, content if verdict == UNFINISHED else None)
    try:
        while content:
            content = content[os.write(1 if verdict == SUCCEEDED else 2, content) :]
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            return 1
    # There is nothing to clean up, and a tidy exit would take a tenth of the time.
    os._exit(int(verdict))


def terminal() -> str:
    """Names the terminal that this process runs in or, where there is none, its process session.

    Like sudo's time stamps, it has the device, the session's id and the start time of the session's leader,
    since the kernel uses devices and ids again. It is here because the launcher can afford no import.
    """
    # The id is 0 where the session began outside this PID namespace.
    leader = os.getsid(0) or 1
    if sys.platform != "linux":
        import psutil

        try:
            process = psutil.Process(leader)
            return f"{leader}:{process.terminal()}:{process.create_time()}"
        except psutil.Error:
            return str(leader)
    boot = _read(b"/proc/sys/kernel/random/boot_id").decode().strip()
    try:
        # These are fields 7 and 22 in proc_pid_stat(5). The program's name, before them, may hold anything.
        fields = _read(b"/proc/%d/stat" % leader).rpartition(b")")[2].split()
    except OSError:
        # The leader has ended, or is hidden from this account.
        return f"{boot}:{leader}"
    return f"{boot}:{leader}:{int(fields[4])}:{int(fields[19])}"


def _in_full(words: list[str], answer: bytes | None) -> int:
    import gc

    # What imports make lasts to the end, so looking for garbage in it, now or at exit, is time lost.
    gc.disable()
    try:
        from ppl.cli.main import main
    except (Exception, KeyboardInterrupt) as error:
        import json

        from ppl.cli.failures import explained

        print(json.dumps(explained(error).envelope(), separators=(",", ":")), file=sys.stderr)
        return 1
    gc.freeze()
    gc.enable()
    return main(words, answer)


def _ask(words: list[str]) -> bytes:
    channel = _socket.socket()
    channel.settimeout(QUIET_SECONDS)
    try:
        port, request = _request(words)
        channel.connect((b"127.0.0.1", port))
    except (OSError, LookupError, ValueError):
        channel.close()
        return DECLINED
    try:
        channel.sendall(request)
        head, _, reply = b"".join(iter(lambda: _receive(channel, port), b"")).partition(b"\r\n\r\n")
    except TimeoutError:
        return UNFINISHED + SILENT
    except (OSError, KeyboardInterrupt):
        return _LOST
    finally:
        channel.close()
    if head.startswith(b"HTTP/1.1 4"):
        return DECLINED
    is_whole = b"\r\ncontent-length: %d\r\n" % len(reply) in head + b"\r\n"
    return reply if is_whole and head.startswith(b"HTTP/1.1 200") else _LOST


def _receive(channel: _socket.socket, port: int) -> bytes:
    while True:
        try:
            return channel.recv(65536)
        except TimeoutError:
            if not _is_healthy(port):
                raise


def _is_healthy(port: int) -> bool:
    probe = _socket.socket()
    probe.settimeout(ANSWER_SECONDS)
    try:
        probe.connect((b"127.0.0.1", port))
        probe.sendall(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nConnection: close\r\n\r\n" % port)
        return not probe.recv(65536).startswith(b"HTTP/1.1 5")
    except OSError as error:
        # A server that is stopping refuses new connections, but it finishes what it has begun.
        return not isinstance(error, TimeoutError)
    finally:
        probe.close()


def _request(words: list[str]) -> tuple[int, bytes]:
    """Raises where the call is not one for the shortcut."""
    variables = os.environb
    data = variables.get(b"XDG_DATA_HOME") or os.path.expanduser(b"~/.local/share")
    home = os.path.expanduser(variables.get(b"PPL_HOME") or data + b"/ppl")
    record = _read(home + b"/run/server.json")
    url, token, profile = _value(record, b"url"), variables.get(b"PPL_TOKEN"), b""
    servers = {url, variables.get(b"PPL_SERVER") or url}
    if token is None:
        login = _read(home + b"/login.json")
        token, profile = _value(login, b"token"), _value(login, b"profile")
        servers.add(_value(login, b"server"))
    if len(servers) > 1 or not token.translate(None, b"_-").isalnum():
        raise LookupError
    if _value(record, b"version") != __version__.encode():
        raise LookupError
    # A crashed server's port may be another program's by now.
    os.kill(int(_value(record, b"pid")), 0)
    port = int(url.removeprefix(b"http://127.0.0.1:"))
    settings = [variables.get(name, b"") for name in (b"PPL_AGENT", b"PPL_LEASE")]
    body = b"\0".join([profile, *settings, *(word.encode() for word in words)])
    head = b"POST %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nConnection: close\r\n" % (ROUTE.encode(), port)
    if token.startswith(b"ppl_human_"):
        head += b"Ppl-Terminal: %s\r\n" % terminal().encode()
    return port, head + b"Authorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s" % (token, len(body), body)


def _read(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _value(document: bytes, key: bytes) -> bytes:
    """From the flat, compact JSON that ppl itself writes."""
    return document.split(b'"%s":' % key)[1].split(b",")[0].strip(b'"}')
