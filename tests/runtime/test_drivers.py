"""What every driver must do. A new driver joins the parameters of the `ray_address` fixture."""

import asyncio
import os
import re
import signal
import socket
import threading
from pathlib import Path

import pytest
import uvloop

import ray_cluster
from ppl import sandbox
from ppl.errors import PplError
from ppl.formats.model import Limits
from ppl.home import Home
from ppl.limits import MB
from ppl.progress import silent
from ppl.runtime.drivers import driver_for
from ppl.runtime.policy import Quota
from ppl.sandbox import seccomp, syscalls
from ppl.worker.codec import decode, encode
from ppl.worker.frames import CALL, GROUP, READY, RESULT, SPLIT, VERSION
from runtime.rig import is_alive, worker_plan

SETUP = {
    "version": VERSION,
    "config": {},
    "entry": "",
    "is_web_app": False,
    "sources": ["input"],
    "inputs": [["var", "t"]],
    "outputs": [["var", "t"]],
    "streaming": False,
    "concurrency": 1,
    "takes_batches": False,
    "limit": 2**28,
    "state": None,
}

# Runs the statements that it is called with, and returns what they leave in `answer`.
OBEDIENT = """
    import socket
    def obey(code):
        exec(code, globals())
        return globals().pop("answer", None)
    run(obey)
"""


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def ray_address(request):
    return ray_cluster.address() if request.param == "ray" else ""


class Probe:
    """A listener that a test can wait on."""

    def __init__(self):
        self.frames = asyncio.Queue()
        self.output = b""
        self.exit = asyncio.get_running_loop().create_future()
        self.on_exit = self.exit.set_result

    def on_frames(self, frames):
        for frame in frames:
            self.frames.put_nowait(frame)

    def on_output(self, data):
        self.output += data

    async def call(self, value):
        self.worker.send(CALL, 1, [encode(value)])
        kind, _, (part,) = await self.frames.get()
        assert kind == RESULT, decode(part)
        return decode(part)

    async def end_by(self, value):
        """Makes a call that the worker must not survive, and gives the cause."""
        self.worker.send(CALL, 1, [encode(value)])
        return await self.exit

    async def stop(self):
        self.worker.stop()
        return await self.exit


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def set_on_node(monkeypatch, ray_address):
    def set_variable(name, value):
        if ray_address and value != "any":
            pytest.skip("Ray's nodes have variables of their own")
        monkeypatch.setenv(name, value)

    return set_variable


@pytest.fixture
def drive(home, ray_address):
    """Run `scenario` against a worker that runs `code` and is ready."""

    async def run(code, scenario, quota=None, **settings):
        driver, plan, probes = driver_for(home, ray_address), worker_plan(home, code, **settings), []
        driver.set_quota(quota or Quota())

        async def start():
            probe = Probe()
            probe.driver, probe.another = driver, start
            probe.worker = await driver.start(plan, encode(SETUP), probe, silent)
            probes.append(probe)
            assert (await probe.frames.get())[0] == READY
            return probe

        try:
            async with asyncio.timeout(60):
                await scenario(await start())
        finally:
            await asyncio.gather(*(probe.stop() for probe in probes))
            await driver.close()

    return lambda *arguments, **settings: uvloop.run(run(*arguments, **settings))


@pytest.mark.parametrize("trouble", ["time.sleep(600)", "os._exit(1)"])
def test_a_group_is_split_at_a_call_that_does_not_end(drive, trouble):
    async def scenario(probe):
        # On a busy machine it is split sooner, and the rest is sent again.
        answers, parts = [], [encode(code) for code in ("1", "2", trouble, "4")]
        while True:
            first = len(answers) + 1
            probe.worker.send(GROUP, first, parts[first - 1 :])
            while (frame := await probe.frames.get())[0] == RESULT:
                answers.append(decode(frame[2][0]))
            assert frame[:2] == (SPLIT, len(answers) + 1)
            if len(answers) == 2:
                break
            answers.append(decode((await probe.frames.get())[2][0]))
        assert answers == [1, 2]
        await probe.stop()
        assert probe.frames.empty()

    drive("run(lambda code: eval(code))", scenario)


def test_values_of_any_size_make_the_round_trip(drive):
    async def scenario(probe):
        for size in (0, 2**16 - 40, 2**16, 2**20, 9 * 2**20 + 1):
            value = os.urandom(size)
            assert await probe.call(value) == value
        assert await probe.stop() == "exited with status 0"

    drive("run(lambda value: value)", scenario)


def test_output_and_stdin_are_apart_from_the_channel(drive):
    async def scenario(probe):
        assert await probe.call(None) == ""
        await probe.stop()
        assert probe.output == "ü🙂\n".encode() + b"x" * 2**20 + b"bye\x1f1\n"

    code = """
        import atexit
        atexit.register(print, "bye", file=sys.stderr)
        print("ü🙂")
        run(lambda _: os.write(1, b"x" * 2**20) and sys.stdin.read())
    """
    drive(code, scenario)


@pytest.mark.parametrize("end", ["stop", "crash"])
def test_descendants_end_with_the_worker(drive, end):
    async def scenario(probe):
        pids = await probe.call(None)
        assert pids[0] == probe.worker.pid and probe.worker.node_id and all(map(is_alive, pids))
        if end == "crash":
            os.kill(probe.worker.pid, signal.SIGKILL)
            assert "signal 9" in await probe.exit
        await probe.stop()
        assert not any(map(is_alive, pids))

    code = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        shell = ["sh", "-c", "sleep 600 >/dev/null & echo $!"]
        orphan = int(subprocess.check_output(shell, start_new_session=True))
        run(lambda _: [os.getpid(), orphan])
    """
    drive(code, scenario)


@pytest.mark.skipif(bool({"files", "signals"} & set(sandbox.gaps())), reason="the machine has those gaps")
def test_a_worker_is_confined(drive, home):
    async def scenario(probe):
        home.login.write_text("secret")
        refused = [
            f"open({str(home.login)!r})",
            f"os.listdir({str(home.blobs)!r})",
            "open(sys.prefix + '/new', 'w')",
            "open(__file__, 'a')",
            "os.kill(os.getppid(), 0)",
            f"os.kill({os.getpid()}, 0)",
        ]
        allowed = ["open('here', 'w')", "open(os.environ['PPL_CACHE_DIR'] + '/kept', 'w')", "open(__file__)"]
        assert [action for action in refused + allowed if await probe.call(action)] == allowed

    code = """
        def attempt(action):
            try:
                eval(action)
            except PermissionError:
                return False
            return True
        run(attempt)
    """
    drive(code, scenario)


def test_a_flood_of_output_is_cut_and_its_end_is_kept(drive):
    async def scenario(probe):
        await probe.end_by("os.system('yes flood 2>&- | head -n 1000000'); print('last words'); os._exit(3)")
        *lines, last = probe.output.decode().splitlines()
        counts = [re.match(r"\[ppl\] ([\d,]+) line", line) for line in lines if line != "flood"]
        dropped = sum(int(count[1].replace(",", "")) for count in counts)
        assert dropped > 900_000 and dropped + lines.count("flood") == 1_000_000
        assert last == "last words\x1f1"

    drive(OBEDIENT, scenario)


@pytest.mark.parametrize("cgroups", ["any", "none"])
def test_a_worker_is_ended_when_it_and_its_children_pass_their_memory(drive, set_on_node, cgroups):
    set_on_node("PPL_CGROUPS", cgroups)
    child = (
        "subprocess.Popen([sys.executable, '-c', 'import time; held = b\"x\" * (30 << 20); time.sleep(60)'])"
    )

    async def scenario(probe):
        # Forked children share their parent's pages, which count once.
        await probe.call("held = b'x' * (40 << 20)\nfor _ in range(3): os.fork() or time.sleep(60)")
        await probe.call("time.sleep(0.3)")
        cause = await probe.end_by(f"{child}; {child}; time.sleep(60)")
        used = re.fullmatch(r"was ended for using (.+)Mi of memory, past its limit of 90Mi \(worker.*", cause)
        assert used and 90 < float(used[1]) < 160, cause

    drive(OBEDIENT, scenario, Quota(memory=500 * MB), limits=Limits(memory=90 * MB))


def test_a_new_quota_holds_for_a_live_worker(drive):
    async def scenario(probe):
        await probe.call("held = b'x' * (60 << 20)")
        while probe.worker.memory < 60 * MB:
            await asyncio.sleep(0.1)
        assert probe.worker.memory < 100 * MB
        probe.driver.set_quota(Quota(memory=50 * MB))
        assert (await probe.exit).endswith("past its limit of 50Mi (the runtime's --max-memory)")

    drive(OBEDIENT, scenario, limits=Limits(memory=500 * MB))


def test_a_cache_past_its_limit_ends_the_worker_and_is_emptied(drive):
    async def scenario(probe):
        cache = Path(await probe.call("answer = cache = os.environ['PPL_CACHE_DIR']"))
        cause = await probe.end_by("open(cache + '/.big', 'wb').write(bytes(3 << 20)); time.sleep(60)")
        assert "Mi of cache, past its limit of 2Mi (the runtime's --max-cache)" in cause
        assert list(cache.iterdir()) == []

    drive(OBEDIENT, scenario, Quota(cache=2 * MB), cache="filled")


@pytest.mark.parametrize("confinement", ["any", "none"])
def test_a_crashed_worker_leaves_no_segment(drive, set_on_node, confinement):
    set_on_node("PPL_SANDBOX", confinement)
    name = f"ppl-test-{os.getpid()}"

    async def scenario(probe):
        await probe.call(f"import multiprocessing.shared_memory as m; s = m.SharedMemory({name!r}, True, 9)")
        # The resource tracker has to have started.
        await probe.end_by("time.sleep(0.5); os.kill(os.getpid(), 9)")
        assert not Path("/dev/shm", name).exists()

    drive(OBEDIENT, scenario)


@pytest.mark.skipif(bool(seccomp.obstacle()), reason="the kernel cannot take the network away")
def test_a_worker_without_a_network_reaches_not_even_loopback(drive):
    async def scenario(probe):
        with socket.create_server(("127.0.0.1", 0)) as server:
            for attempt in (
                f"socket.create_connection({server.getsockname()})",
                f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {server.getsockname()})",
                "socket.socket(socket.AF_INET6).bind(('::1', 0))",
            ):
                child = [f"import socket; {attempt}"]
                said = await probe.call(
                    f"answer = subprocess.run([sys.executable, '-c', *{child}], stderr=-1).stderr"
                )
                assert b"Network is unreachable" in said
        assert await probe.call("import asyncio; answer = asyncio.run(asyncio.sleep(0, 'ran'))") == "ran"

    drive(OBEDIENT, scenario, network=False)


def test_a_machine_that_cannot_take_the_network_away_says_why(home, monkeypatch):
    monkeypatch.setattr(syscalls, "ARCHITECTURE", 0)
    with pytest.raises(PplError, match=r"worker.network: false.*\): .+"):
        uvloop.run(driver_for(home, "").start(worker_plan(home, "", network=False), b"", None, silent))


@pytest.mark.skipif(sandbox.level() == "none", reason="the kernel cannot confine files")
def test_a_throwaway_worker_keeps_nothing(drive, ray_address):
    code = """
        cache = os.environ["PPL_CACHE_DIR"]
        def predict(value):
            print(value)
            open(cache + "/stolen", "w").write(value)
            try:
                os.utime(__file__, (7, 7))
            except PermissionError:
                pass
            return [cache, os.stat(__file__).st_mtime == 7]
        run(predict)
    """
    caches = []

    async def scenario(probe):
        cache, left_a_mark = await probe.call("private")
        caches.append(Path(cache))
        await probe.stop()
        assert (probe.output, left_a_mark) == (b"", False)

    drive(code, scenario, network=False, throwaway=True)
    assert not caches[0].exists()


def test_a_start_never_waits_for_the_threads_that_others_fill(drive):
    async def scenario(probe):
        free = threading.Event()
        others = [asyncio.get_running_loop().run_in_executor(None, free.wait) for _ in range(40)]
        try:
            await probe.stop()
            assert await (await probe.another()).call(1) == 1
        finally:
            free.set()
            await asyncio.gather(*others)

    drive("run(lambda value: value)", scenario)


def test_programs_find_what_they_need(drive, home, monkeypatch, tmp_path):
    (tmp_path / "models").mkdir()
    monkeypatch.setenv("PPL_SANDBOX_READ", str(tmp_path / "models"))

    async def scenario(probe):
        # This home's path is too long for a socket's.
        await probe.call("import multiprocessing\nwith multiprocessing.Manager() as shared: shared.dict()")
        await probe.call("subprocess.run(['git', 'init', 'repository'], check=True)")
        if probe.worker.node_id == "local":
            assert await probe.call(f"answer = os.listdir({str(tmp_path / 'models')!r})") == []
        if await probe.call("answer = os.stat('/dev/shm').st_dev") != os.stat("/dev/shm").st_dev:
            terminals = "import pty; pty.openpty(); answer = sorted(os.listdir('/dev/pts'))"
            assert await probe.call(terminals) == ["0", "ptmx"]

    drive(OBEDIENT, scenario)
