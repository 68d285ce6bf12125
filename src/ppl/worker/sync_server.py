"""Serves a plain function or generator: on the main thread, or on threads to take several calls at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NoReturn, Optional

from ppl.worker.channel import Channel
from ppl.worker.codec import Buffer
from ppl.worker.frames import CALL, CANCEL, CREDIT, END, GROUP, ITEM, MORE, RESULT, Outgoing
from ppl.worker.function import Function
from ppl.worker.groups import answer_in_turn
from ppl.worker.output import CURRENT_CALL

# Gives the kind of the next frame about the running call. If told not to wait, it may give None.
Listen = Callable[[bool], Optional[int]]


def serve(function: Function, channel: Channel) -> NoReturn:
    if function.concurrency > 1:
        _serve_on_threads(function, channel)
    # The next call is sent only after this one is answered, so its inputs can be decoded where they lie.
    channel.incoming.zero_copy = True

    def listen(wait: bool) -> int | None:
        while wait or channel.has_news():
            kind, about, _ = channel.receive()
            if about == call:
                return kind
        return None

    while True:
        kind, call, parts = channel.receive()
        if kind == GROUP:
            answer_in_turn(channel, call, parts, function.inputs, partial(_ending_of, function))
        elif kind == CALL:
            _answer(function, channel, call, parts, listen)


def _serve_on_threads(function: Function, channel: Channel) -> NoReturn:
    from queue import SimpleQueue
    from threading import Thread

    calls: SimpleQueue[tuple[int, Sequence[Buffer]]] = SimpleQueue()
    inboxes: dict[int, SimpleQueue[int]] = {}

    def answer_next() -> None:
        call, parts = calls.get()
        inbox = inboxes[call]
        _answer(function, channel, call, parts, lambda wait: inbox.get() if wait or inbox.qsize() else None)
        del inboxes[call]

    def work() -> None:
        try:
            while True:
                answer_next()
        except SystemExit:
            os._exit(1)  # On a thread, sys.exit() would end only that thread and leave its call unanswered.

    threads = 0
    while True:
        kind, call, parts = channel.receive()
        if kind == CALL:
            inboxes[call] = SimpleQueue()
            calls.put((call, parts))
            if threads < min(len(inboxes), function.concurrency):
                threads += 1
                Thread(target=work, daemon=True).start()
        elif (inbox := inboxes.get(call)) is not None:
            inbox.put(kind)


def _answer(function: Function, channel: Channel, call: int, parts: Sequence[Buffer], listen: Listen) -> None:
    if not (function.streaming or function.takes_batches):
        return channel.send(*_ending_of(function, call, parts))
    CURRENT_CALL.set(call)
    try:
        if function.streaming:
            _stream(function, channel, call, parts, listen)
            return channel.send(END, call)
        answers = function.answers(call, parts, function.call(parts))
    except SystemExit:
        raise
    except BaseException as error:
        answers = function.failures(call, parts, error)
    return channel.send_together(answers)


def _ending_of(function: Function, call: int, parts: Sequence[Buffer]) -> Outgoing:
    """Runs one call of a plain function."""
    CURRENT_CALL.set(call)
    try:
        return RESULT, call, function.results(function.call(parts))
    except SystemExit:
        raise
    except BaseException as error:
        return function.failures(call, parts, error)[0]


def _stream(function: Function, channel: Channel, call: int, parts: Sequence[Buffer], listen: Listen) -> None:
    credit = CREDIT
    with closing(function.values(function.call(parts))) as values:
        for value in values:
            channel.send(ITEM, call, function.results(value))
            credit -= 1
            while (news := listen(credit == 0)) == MORE:
                credit += 1
            if news == CANCEL:
                return
