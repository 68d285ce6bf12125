"""The start of a worker, already confined: take the set-up frame, then load the component."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

import ppl.worker
from ppl.typelang.values import unchanged
from ppl.worker import event_loop, sync_server
from ppl.worker.channel import Channel, Closed
from ppl.worker.codec import decode, encode
from ppl.worker.faults import Misuse, describe_error, report
from ppl.worker.frames import ERROR, READY, VERSION
from ppl.worker.function import Function
from ppl.worker.ndarrays import as_argument
from ppl.worker.output import mark_lines


def main() -> None:
    channel = Channel(*map(int, sys.argv[1:]))
    # The supervisor's part holds what only the node knows: the paths of source and files, and stand-ins.
    _, _, (from_gateway, from_node) = channel.receive()
    setup, place = decode(from_gateway, unchanged), decode(from_node)
    source = setup["source"] = place["source"]
    _set_config({**setup["config"], **place["config"]})
    mark_lines()
    serving = False

    def serve(
        process: Callable[..., Any],
        initial: tuple[Any, ...],
        variables: Iterable[Any] = (),
        calls: Any = None,
    ) -> None:
        nonlocal serving
        ppl.worker._serve = None
        event_loop.end_set_up()
        function = Function(process, initial, setup)
        answer_calls: Callable[[], None] = partial(sync_server.serve, function, channel)
        if function.is_async:
            from ppl.worker.async_server import Calls, attach

            calls = (calls or Calls)(function, channel)
            answer_calls = attach(calls, channel, [*variables, *vars(sys.modules["__main__"]).values()])
        serving = True
        takes_groups = function.takes_groups and len(channel.journal) > 0
        channel.send(READY, 0, [encode(function.is_stateful), encode(takes_groups)])
        answer_calls()

    try:
        if setup["version"] != VERSION:
            raise Misuse("is on a node with another release of ppl")
        event_loop.begin_set_up()
        if setup["is_web_app"]:
            from ppl.worker.web.server import WebApp, WebCalls

            app = WebApp(setup)
            serve(app.answer, (), calls=partial(WebCalls, app))
        elif setup["entry"]:
            from ppl.worker.entry import start

            process, variables = start(setup)
            serve(process, (), variables)
        else:
            ppl.worker._serve = serve
            _run_main(source)
            raise Misuse("never called run()", "The last line of src/main.py should be: run(process)")
    except Closed:
        raise
    except BaseException as error:
        if serving:
            raise
        channel.send(ERROR, 0, [report(error, source)])
        sys.exit(1)


def _set_config(values: dict[str, Any]) -> None:
    """Spawned processes get it too, from a file that stays in memory because it may hold secrets."""
    encoded = encode(values)
    vars(ppl.worker.config).update(decode(encoded, as_argument))
    if values and hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("ppl-config")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(encoded)
        os.environ[ppl.worker._CONFIG_VARIABLE] = f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"


def _run_main(source: str) -> None:
    """As `python src/main.py` would, except that hints are not evaluated, which deployed code may rely on."""
    path = os.path.join(source, "src", "main.py")
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    try:
        exec(code, vars(module))
    except ImportError as error:
        from ppl.worker.missing_modules import import_advice

        summary, detail = describe_error(error, source)
        raise Misuse(summary[:1000], f"{detail[-8000:]}\n{import_advice(error, source)}".strip()) from None
