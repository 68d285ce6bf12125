"""What builds and workers can and cannot do. `.ci/run` also runs these as on older kernels."""

import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ppl import sandbox
from ppl.sandbox import landlock, seccomp


def unless_gap(name):
    return pytest.mark.skipif(name in sandbox.gaps(), reason="This machine reports that gap.")


needs_broker = pytest.mark.skipif(not seccomp.can_ask(), reason="This machine allows no broker.")
every_kind = pytest.mark.parametrize(
    "kind", ["build", "worker", "offline worker", "listed worker", "throwaway worker"], indirect=True
)
A_FILE = "Path('f').write_text('text'); os.symlink('f', 'link'); os.mkdir('d'); file = os.open('f', 0)\n"


def on_own_file(actions):
    return {name: A_FILE + code for name, code in actions.items()}


def test_confined_code_can_do_its_work(attempt, outside):
    actions = {
        "read its source": f"open('{outside}/file').read()",
        "temporary files": "tempfile.TemporaryFile().write(b'x')",
        "devices": "open('/dev/null', 'w').write('x'); open('/dev/urandom', 'rb').read(1)",
        "name its thread": "open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda')",
        "CUDA's socket": "s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); s.bind(''); s.listen()",
        "certificates": "import ssl; ssl.create_default_context()",
        "overwrite": "open('f', 'w').close(); assert not os.path.getsize('f')",
        "cut an open file": "open('f', 'r+').truncate(1); assert os.path.getsize('f') == 1",
        "copy a tree": f"shutil.copytree('{outside}', 'copy'); assert not os.system('cp -a copy d')",
    }
    attempt("allowed", on_own_file(actions))


@needs_broker
def test_it_can_change_its_own_files(attempt, outside):
    def is_so(field, value, path="'f'"):
        return f"; assert os.lstat({path}).st_{field} == {value}"

    actions = {
        "chmod": "os.chmod('f', 0o741)" + is_so("mode", 0o100741),
        "by descriptor": "os.fchmod(file, 0o400)" + is_so("mode", 0o100400),
        "from a folder": "os.chmod('../link', 0, dir_fd=os.open('d', 0))" + is_so("mode", 0o100000),
        "through /proc": "os.chmod(f'/proc/self/fd/{file}', 0o600)" + is_so("mode", 0o100600),
        "from a thread": "t = threading.Thread(target=os.chmod, args=('f', 1)); t.start(); t.join()"
        + is_so("mode", 0o100001),
        "its whole folder": "os.chmod(os.environ['HOME'], 0o700)",
        "a name that is not UTF-8": r"open(b'\xff', 'w'); os.chmod(b'\xff', 0o600)",
        "a script": "Path('f').write_text('exit 0'); assert not os.system('chmod +x f && ./f')",
        "chown": "os.chown('f', os.getuid(), -1); os.lchown('link', -1, -1); os.fchown(file, -1, -1)",
        "times": "os.utime('f', ns=(1, 2))" + is_so("mtime_ns", 2) + "; os.utime(file)",
        "a link's times": "os.utime('link', (3, 4), follow_symlinks=False)" + is_so("mtime", 4, "'link'"),
        "attributes": "os.setxattr('f', 'user.a', b'1'); assert os.getxattr('f', 'user.a') == b'1'\n"
        "os.removexattr(file, 'user.a'); os.setxattr(file, 'user.b', b'')\n"
        "assert os.listxattr('f') == ['user.b']",
        "truncate": "os.truncate('link', 2)" + is_so("size", 2),
        "rename": "os.rename('f', 'd/f'); os.rename('d/', '../moved/'); assert os.path.exists('../moved/f')",
        "link": "os.link('f', 'd/f')" + is_so("nlink", 2),
        "a missing file": "try: os.chmod('none', 0); 1 / 0\nexcept FileNotFoundError: pass",
        "a bad address": "assert ctypes.CDLL(None).chmod(None, 0) == -1; os.chmod('f', 0o600)",
    }
    attempt("allowed", on_own_file(actions))


@needs_broker
def test_a_move_that_a_signal_interrupts_is_made_once(attempt):
    code = """if True:
        signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        try:
            for _ in range(200):
                os.rename('f', 'd/f'); os.rename('d/f', 'f')
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    """
    attempt("allowed", on_own_file({"rename": code}))


def test_it_reaches_no_other_file(attempt, outside, tmp_path):
    (login := tmp_path / "login.json").write_text("{}")
    actions = {
        "read a neighbour": f"open('{login}')",
        "list the folder above": f"os.listdir('{tmp_path}')",
        "write its source": f"open('{outside}/file', 'a')",
        "follow a link out": f"os.symlink('{login}', 'out'); open('out')",
        "its parent's variables": f"open('/proc/{os.getpid()}/environ').read()",
        "truncate": f"os.truncate('{login}', 0)",
        "truncate through a link": f"os.symlink('{login}', 'out'); os.truncate('out', 0)",
        "truncate by reading": f"os.open('{outside}/file', os.O_RDONLY | os.O_TRUNC)",
        "truncate with no access": f"os.open('{login}', os.O_ACCMODE | os.O_TRUNC)",
        "take a file": f"os.rename('{login}', 'taken')",
        "replace a file": f"os.rename('f', '{login}')",
        "link to a file": f"try: os.link('{login}', 'taken')\nexcept OSError: open('{login}')",
    }
    attempt("refused", on_own_file(actions))
    assert (login.read_text(), (outside / "file").read_text()) == ("{}", "kept")


@unless_gap("metadata")
def test_it_cannot_change_what_is_known_about_other_files(attempt, outside):
    target = outside / "file"
    os.setxattr(target, "user.a", b"1")
    before = [each.stat().st_ctime_ns for each in (target, outside)]
    opened = f"os.open('{target}', os.O_RDONLY)"
    actions = {
        "chmod": f"os.chmod('{target}', 0)",
        "a folder": f"os.chmod('{outside}', 0)",
        "by descriptor": f"os.fchmod({opened}, 0)",
        "from a folder": f"os.chmod('file', 0, dir_fd=os.open('{outside}', 0))",
        "from its working folder": f"os.chdir('{outside}'); os.chmod('file', 0)",
        "through a link": f"os.symlink('{target}', 'out'); os.chmod('out', 0)",
        "through /proc": f"os.chmod('/proc/self/fd/%d' % {opened}, 0)",
        "by climbing": f"os.chmod(os.path.relpath('{target}'), 0)",
        "the folder above its own": "os.utime(os.environ['HOME'] + '/..')",
        "chown": f"os.chown('{target}', os.getuid(), os.getgid())",
        "times": f"os.utime('{target}', (0, 0))",
        "set an attribute": f"os.setxattr('{target}', 'user.b', b'1')",
        "remove an attribute": f"os.removexattr({opened}, 'user.a')",
        "chattr +d": f"fcntl.ioctl({opened}, 0x40086602, (0x80040).to_bytes(8, sys.byteorder))",
    }
    attempt("refused", actions)
    assert [each.stat().st_ctime_ns for each in (target, outside)] == before


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=-1, start_new_session=True) as process:
        yield process
        process.kill()


@unless_gap("titles")
@pytest.mark.parametrize("kind", ["build", "worker"], indirect=True)
def test_it_sees_the_titles_of_its_own_processes_only(attempt, bystander):
    titles = "[open(f'/proc/{pid}/cmdline').read() for pid in os.listdir('/proc') if pid.isdigit()]"
    actions = {
        "another's": f"assert not os.access('/proc/{bystander.pid}/cmdline', os.R_OK)",
        "in the list": f"assert 'input()' + chr(0) not in ''.join({titles})",
        "its child's": "child = subprocess.Popen(['cat'], stdin=-1); open(f'/proc/{child.pid}/comm').read()",
    }
    attempt("allowed", actions)


@pytest.mark.parametrize("kind", ["throwaway worker"], indirect=True)
def test_a_throwaway_worker_holds_no_lock_that_another_could_see(attempt, outside):
    shared = f"file = open('{outside}/file'); "
    unseen = "; assert f':{os.fstat(file.fileno()).st_ino} ' not in open('/proc/locks').read()"
    actions = {
        "flock": "fcntl.flock(file, fcntl.LOCK_EX)",
        "a range": "fcntl.lockf(file, fcntl.LOCK_SH, 5, 42)",
        "without waiting": "fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)",
        "of the open file": "fcntl.fcntl(file, fcntl.F_OFD_SETLK, bytes(32))",
        "a lease": "assert ctypes.CDLL(None).fcntl(file.fileno(), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
        "SQLite": "__import__('sqlite3').connect('d').executescript('pragma journal_mode=wal; vacuum')",
    }
    attempt("allowed", {name: shared + code + unseen for name, code in actions.items()})


@unless_gap("priorities")
def test_it_cannot_touch_another_process(attempt, bystander):
    pid = bystander.pid
    actions = {
        "signal": f"os.kill({pid}, signal.SIGKILL)",
        "signal its group": f"os.killpg({pid}, signal.SIGKILL)",
        "signal its own parent": "os.kill(os.getppid(), 0)",
        "signal its parent's threads": "os.kill(max(map(int, os.listdir(f'/proc/{os.getppid()}/task'))), 0)",
        "priority": f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
        "its group's priority": f"os.setpriority(os.PRIO_PGRP, {pid}, 19)",
        "scheduler": f"os.sched_setscheduler({pid}, os.SCHED_IDLE, os.sched_param(0))",
        "cores": f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
        "limits": f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (3, 3))",
    }
    if "oom_scores" not in sandbox.gaps():
        actions["OOM score"] = f"open('/proc/{pid}/oom_score_adj', 'w')"
    if "signals" not in landlock.features():
        actions["have a pipe signal it"] = f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})"
    attempt("refused", actions)
    assert bystander.poll() is None
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE) == resource.getrlimit(resource.RLIMIT_NOFILE)


def test_it_can_manage_its_own_processes(attempt):
    child = "child = subprocess.Popen(['sleep', '60'], start_new_session=True); pid = child.pid\n"
    actions = {
        "signal": child + "child.terminate(); assert child.wait() == -15",
        "signal a group": child + "os.killpg(pid, 9); assert child.wait() == -9",
        "one that has ended": child + "child.kill(); os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)\n"
        "os.kill(pid, 0); child.wait()\ntry: os.kill(pid, 0); 1 / 0\nexcept ProcessLookupError: pass",
        "an orphan": "os.kill(int(subprocess.check_output('sleep 60 >&- & echo $!', shell=True)), 9)",
        "itself": "signal.raise_signal(signal.SIGWINCH); os.kill(os.getpid(), 0); os.nice(0)",
        "settings": child + "os.setpriority(os.PRIO_PROCESS, pid, 19)\n"
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)); child.kill()",
        "a thread's cores": "os.sched_setaffinity(threading.get_native_id(), os.sched_getaffinity(0))",
        "timeout": "assert subprocess.call(['timeout', '0.1', 'sleep', '60']) == 124",
    }
    attempt("allowed", actions)


@every_kind
def test_it_can_use_multiprocessing(attempt, kind):
    if {"offline worker": "own_sockets", "throwaway worker": "replay"}.get(kind) in sandbox.gaps():
        pytest.skip("This machine reports that gap.")
    # A test's folder is too long for a socket's path. The keeper shortens it for a worker.
    short = "tempfile.tempdir = f'/proc/{os.getpid()}/fd/{os.open(os.curdir, 0)}'\n"
    pool = "with multiprocessing.get_context('{}').Pool(1) as pool: assert pool.map(abs, [-1]) == [1]"
    actions = {how: short + pool.format(how) for how in ("fork", "spawn", "forkserver")} | {
        "manager": "with multiprocessing.Manager() as manager: assert manager.dict(a=1)['a'] == 1",
        "segments": "from multiprocessing.shared_memory import SharedMemory as Memory\n"
        "first = Memory(create=True, size=9); first.buf[0] = 7\n"
        "second = Memory(first.name); assert second.buf[0] == 7; first.unlink()",
        "asyncio": """if True:
            import asyncio
            async def talk():
                await asyncio.start_unix_server(lambda _, writer: writer.write(b'hi'), 's')
                reader, writer = await asyncio.open_unix_connection('s')
                assert await reader.read(2) == b'hi'
            asyncio.run(talk())
        """,
    }
    attempt("allowed", actions)


@pytest.mark.parametrize("kind", ["throwaway worker"], indirect=True)
@needs_broker
def test_a_throwaway_worker_leaves_nothing_in_shared_memory(attempt):
    segment = Path(f"/dev/shm/ppl-test-{os.getpid()}")
    attempt("allowed", {"write": f"open('{segment}', 'w+').write('private')"})
    assert not segment.exists()


@every_kind
def test_it_reaches_no_other_socket(attempt, kind, outside, monkeypatch):
    monkeypatch.chdir(outside)
    abstract, there = f"\0ppl-test-{os.getpid()}", f"os.chdir('{outside}'); "
    stream = "socket.socket(socket.AF_UNIX).connect"
    files = {
        "a file": f"{there}{stream}('stream')",
        "through a link": f"os.symlink('{outside}/stream', 'out'); {stream}('out')",
        "a datagram": f"{there}socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'datagram')",
        "from a pair": f"{there}socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagram')",
    }
    gaps = sandbox.gaps() if kind in ("build", "worker") else {}
    actions = {} if "socket_files" in gaps else files
    actions |= {} if "abstract_sockets" in gaps else {"an abstract socket": f"{stream}({abstract!r})"}
    if not actions:
        pytest.skip("This machine reports that gap.")
    with (
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind("datagram")
        attempt("refused", actions)


@pytest.mark.parametrize("kind", ["build", "worker"], indirect=True)
def test_it_keeps_the_network(attempt):
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempt("allowed", {"connect": f"socket.create_connection({server.getsockname()}).close()"})


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -KILL $$", 137)])
def test_a_confined_command_ends_with_its_own_status(script, status):
    assert subprocess.call(sandbox.confined(["sh", "-c", script])) == status
