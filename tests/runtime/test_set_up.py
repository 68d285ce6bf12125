"""Set-up code as people write it: with event loops, child processes and relative paths."""

import pytest

from runtime.rig import failure

CONNECTING = """
import asyncio
async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line.upper())
async def connect():
    global server, reader, writer
    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
async def process(text):
    writer.write(text.encode() + b"\\n")
    return (await reader.readline()).decode().strip()
"""


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.get_event_loop().run_until_complete(connect())\nrun(process)",
        "loop = asyncio.new_event_loop()\nloop.run_until_complete(connect())\nrun(process)",
        "asyncio.run(connect())\nasyncio.run(asyncio.sleep(0))\nrun(process)",
        "async def main():\n await connect()\n async with server:\n  run(process)\nasyncio.run(main())",
    ],
)
def test_calls_run_on_the_loop_of_the_set_up(rig, ending):
    shout = rig.deploy(rig.vertex(CONNECTING + ending, takes="String", gives="String", timeout=5))
    assert [shout("hi"), shout("ho")] == ["HI", "HO"]


def test_a_spawned_child_has_the_config(rig):
    code = """
        import multiprocessing
        FACTOR = config.factor
        def scale(n):
            return n * FACTOR
        def process(n):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(scale, [n])[0]
        if __name__ == "__main__":
            run(process)
    """
    assert rig.deploy(rig.vertex(code, config={"factor": ("Int64", 3)}, timeout=20))(7) == 21


def test_a_relative_path_that_is_not_found_is_told_where_the_file_is(rig):
    error = failure(rig.deploy, rig.vertex("open('labels.json')", extra={"src/labels.json": "[]"}))
    assert "The file is at src/labels.json" in error.detail
    assert "Path(__file__).parent / 'labels.json'" in error.detail
