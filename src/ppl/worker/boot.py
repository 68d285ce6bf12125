"""The start of a worker, already confined: take the set-up frame, then run the component's main.py."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import ppl.worker
from ppl.worker import blocking
from ppl.worker.channel import Channel, Closed
from ppl.worker.codec import decode, encode
from ppl.worker.faults import Misuse, report
from ppl.worker.frames import ERROR, READY, VERSION
from ppl.worker.function import Function


def main() -> None:
    channel = Channel(memory=int(sys.argv[1]), descriptor=int(sys.argv[2]))
    # The supervisor's part holds what only the node knows: where the source and the bound files lie.
    _, _, (from_gateway, from_node) = channel.receive()
    setup, place = decode(from_gateway), decode(from_node)
    setup["source"] = place["source"]
    vars(ppl.worker.config).update(setup["config"], **place["files"])
    serving = False

    def serve(process: Callable[..., Any], initial: tuple[Any, ...]) -> None:
        nonlocal serving
        ppl.worker._serve = None
        function = Function(process, initial, setup)
        loop: Callable[[Function, Channel], None] = blocking.serve
        if function.is_async:
            from ppl.worker.asynchronous import serve as loop
        serving = True
        channel.send(READY, 0, [encode(function.is_stateful)])
        loop(function, channel)

    ppl.worker._serve = serve
    try:
        if setup["version"] != VERSION:
            raise Misuse("is on a node with another release of ppl")
        _run_main(os.path.join(place["source"], "src", "main.py"))
        raise Misuse("never called run()", "The last line of src/main.py should be: run(process)")
    except Closed:
        raise
    except BaseException as error:
        if serving:
            raise
        channel.send(ERROR, 0, [report(error, place["source"])])
        sys.exit(1)


def _run_main(path: str) -> None:
    """As `python src/main.py` would."""
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec")
    exec(code, vars(module))
