"""What a cluster consists of, as the server learns it."""

import subprocess

import msgspec
from msgspec import Struct

from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime.capacity import Machine
from ppl.runtime.drivers.ray import launching

# The child gives up on the cluster much sooner. This bounds the loading of Ray on a busy machine.
_PATIENCE = 60


class Cluster(Struct, kw_only=True):
    # The same by whichever address the cluster is reached.
    id: str
    nodes: list[Machine]
    # Ray takes work only from a machine that is one of its nodes.
    has_this_machine: bool

    @property
    def working_nodes(self) -> list[Machine]:
        """A node that offers no CPU, as a head or the server's own machine often does, gets no workers."""
        return [node for node in self.nodes if node.is_alive and node.resources.cpu]

    def require_joined(self, address: str) -> None:
        if not self.has_this_machine:
            raise PplError(
                "unavailable",
                f"The server's machine has not joined the Ray cluster at {address}.",
                detail=f"To join without running workers there: ray start --address {address} --num-cpus 0",
                suggestion=launching.MANUAL,
            )


def survey(home: Home, address: str) -> Cluster:
    try:
        done = subprocess.run(
            launching.command("contact", address),
            env=launching.variables(home, address),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise launching.unreachable(address, f"Ray's client hung for {_PATIENCE} s.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("*** StackTrace")[0].strip()[-1000:]
        raise launching.unreachable(address, f"Ray's client ended with status {done.returncode}. {said}")
    found = msgspec.json.decode(done.stdout.splitlines()[-1], type=Cluster | str)
    if isinstance(found, str):
        raise launching.unreachable(address, found)
    return found
