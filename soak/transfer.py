"""A file far larger than the memory that the client and the server may use, up and down."""

import time

from ppl.limits import MB
from soak import processes
from soak.rig import Rig, digest_of, rigged
from soak.run import Run

_MOST_MEMORY = 200 * MB


def soak(run: Run) -> None:
    megabytes = run.size(short=500, full=2048)
    with rigged(run) as rig:
        path, noise = rig.workspace.folder / "large", run.dice("noise").randbytes(MB - 8)
        with path.open("wb") as stream:
            for number in range(megabytes):
                stream.write(number.to_bytes(8) + noise)
        digest = digest_of(path)
        _move(rig, f"{megabytes:,} MB up", "file upload large --type binary --readme Noise")
        path.unlink()
        _move(rig, f"{megabytes:,} MB down", "file download large")
        run.expect(digest_of(path) == digest, "other content came back")


def _move(rig: Rig, what: str, command: str) -> None:
    began, client = time.monotonic(), 0
    with rig.workspace.agent().start(command) as process:
        while process.poll() is None:
            client = max(client, processes.peak_memory(process.pid))
            time.sleep(0.01)
        rig.run.expect(process.returncode == 0, f"{what} failed: {process.stderr.read()}")
    server = processes.peak_memory(rig.server_pid)
    rig.run.say(
        f"{what} in {time.monotonic() - began:.1f} s;"
        f" peak memory: client {client / MB:.0f} MB, server {server / MB:.0f} MB"
    )
    rig.run.expect(max(client, server) < _MOST_MEMORY, f"{what} took too much memory")
