"""Serves a plain function or generator: on the main thread, or on threads to take several calls at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from time import perf_counter
from typing import NoReturn, Optional

from ppl.worker.channel import Channel
from ppl.worker.codec import Buffer
from ppl.worker.frames import (
    CALL,
    CANCEL,
    CREDIT,
    END,
    ENOUGH,
    ERROR,
    GROUP_SECONDS,
    ITEM,
    MORE,
    RESULT,
    Outgoing,
)
from ppl.worker.function import Function
from ppl.worker.output import CURRENT_CALL

# Gives the kind of the next frame about the running call. If told not to wait, it may give None.
Listen = Callable[[bool], Optional[int]]


def serve(function: Function, channel: Channel) -> NoReturn:
    if function.concurrency > 1:
        _serve_on_threads(function, channel)
    # The next call is sent only after this one is answered, so its inputs can be decoded where they lie.
    channel.incoming.lends = True

    def listen(wait: bool) -> int | None:
        while wait or channel.has_news():
            kind, about, _ = channel.receive()
            if about == call:
                return kind
        return None

    takes_groups = function.takes_groups
    while True:
        kind, call, parts = channel.receive()
        if kind == CALL and takes_groups and len(parts) > function.inputs:
            _answer_in_turn(function, channel, call, parts)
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
    CURRENT_CALL.set(call)
    if function.takes_batches:
        channel.send_together(_batch_answers(function, function.numbers(call, parts), parts))
        return
    try:
        if function.streaming:
            _stream(function, channel, call, parts, listen)
            channel.send(END, call)
        else:
            channel.send(RESULT, call, function.results(function.call(parts)))
    except SystemExit:
        raise
    except BaseException as error:
        channel.send(ERROR, call, function.report(error))


def _answer_in_turn(function: Function, channel: Channel, first: int, parts: Sequence[Buffer]) -> None:
    """Each answer is sent before the next call begins, so after a crash the gateway knows which had begun."""
    deadline = perf_counter() + GROUP_SECONDS
    for call, start in enumerate(range(0, len(parts), function.inputs), first):
        CURRENT_CALL.set(call)
        answer: Outgoing
        try:
            answer = RESULT, call, function.results(function.call(parts[start : start + function.inputs]))
        except SystemExit:
            raise
        except BaseException as error:
            answer = ERROR, call, function.report(error)
        if perf_counter() > deadline:
            channel.send_together([(ENOUGH, call, ()), answer])
            return
        channel.send(*answer)


def _batch_answers(function: Function, numbers: range, parts: Sequence[Buffer]) -> list[Outgoing]:
    try:
        return function.batch_answers(numbers, function.call(parts))
    except SystemExit:
        raise
    except BaseException as error:
        return function.batch_failures(numbers, error)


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
