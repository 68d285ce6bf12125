"""What every driver must do. A new driver joins the parameters of the `ray_address` fixture."""

import asyncio
import os
import signal

import pytest
import uvloop

import ray_cluster
from ppl import sandbox
from ppl.home import Home
from ppl.progress import silent
from ppl.runtime.drivers import driver_for
from ppl.worker.codec import decode, encode
from ppl.worker.frames import CALL, READY, RESULT, VERSION
from runtime.rig import is_alive, worker_plan

SETUP = {
    "version": VERSION,
    "config": {},
    "inputs": 1,
    "outputs": [["var", "t"]],
    "streaming": False,
    "concurrency": 1,
    "limit": 2**28,
    "state": None,
}


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def ray_address(request):
    return ray_cluster.address() if request.param == "ray" else ""


class Probe:
    """A listener that a test can wait on."""

    def __init__(self):
        self.frames = asyncio.Queue()
        self.output = b""
        self.exit = asyncio.get_running_loop().create_future()
        self.on_frame, self.on_exit = self.frames.put_nowait, self.exit.set_result

    def on_output(self, data):
        self.output += data

    async def call(self, value):
        self.worker.send(CALL, 1, [encode(value)])
        kind, _, (part,) = await self.frames.get()
        assert kind == RESULT, decode(part)
        return decode(part)

    async def stop(self):
        self.worker.stop()
        return await self.exit


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def drive(home, ray_address):
    """Run `scenario` against a worker that runs `code` and is ready."""

    async def run(code, scenario):
        driver, probe = driver_for(home, ray_address), Probe()
        probe.worker = await driver.start(worker_plan(home, code), encode(SETUP), probe, silent)
        try:
            async with asyncio.timeout(60):
                assert (await probe.frames.get())[0] == READY
                await scenario(probe)
        finally:
            await probe.stop()
            await driver.close()

    return lambda code, scenario: uvloop.run(run(code, scenario))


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
        assert probe.output == "ü🙂\n".encode() + b"x" * 2**20 + b"bye\n"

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


@pytest.mark.skipif(sandbox.level() != "full", reason="the kernel cannot confine files and signals")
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
