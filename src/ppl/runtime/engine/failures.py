"""The errors of a component's vertex, as its callers and its log get them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from ppl.errors import Code, PplError
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.stage import Row
from ppl.worker.codec import Malformed, decode

_LONGEST_SUMMARY, LONGEST_DETAIL, _LONGEST_REPORT = 300, 4000, 2**20


class SharedFailure(PplError):
    """A failure that one call may have caused and that others get too, such as a worker's crash.

    It can quote any of the worker's calls, so only those who may read the log see it whole.
    """

    def __init__(self, whole: PplError, message: str = "", detail: str = "") -> None:
        """`message` and `detail` are for callers of the URL. The first defaults to that of `whole`."""
        super().__init__(whole.code, whole.message, detail=whole.detail, suggestion=whole.suggestion)
        self._message, self._detail = message or whole.message, detail

    def for_callers(self) -> PplError:
        return PplError(
            self.code, self._message, detail=self._detail, suggestion=self.suggestion, trace_id=self.trace_id
        )


def headline(error: PplError) -> str:
    """Its message without an exception's own text, or a full stop: 'Vertex v raised KeyError'."""
    return error.message.partition(":")[0].rstrip(".")


@dataclass(frozen=True)
class Failures:
    vertex: str
    mask: Masker
    suggestion: str
    log: Callable[[list[str], str], None]

    def new(self, code: Code, summary: str, detail: str) -> PplError:
        message = f"Vertex {self.vertex} {summary.rstrip('.')}."
        return PplError(code, message, detail=detail, suggestion=self.suggestion)

    def reported(
        self,
        parts: Row,
        call_id: str = "",
        is_shared: bool = False,
        refusals: Sequence[str] = (),
        is_alone: bool = True,
    ) -> PplError:
        """The error in an ERROR frame. It is logged, unless the caller was at fault.

        `refusals` are the log's lines on hosts that were refused meanwhile. Unless the call `is_alone` in its
        worker, they may be another call's.
        """
        if len(parts) != 1 or len(parts[0]) > _LONGEST_REPORT:
            raise Malformed("an unreadable error")
        code, summary, detail, fields = msgspec.convert(
            decode(parts[0]), tuple[str, str, str, dict[str, str]]
        )
        summary, detail = self._shown(summary), self._shown(detail)
        if code in ("invalid", "type_mismatch"):
            fields = {self._shown(place): self._shown(problem) for place, problem in fields.items()}
            detail = "\n".join(f"{place}: {problem}" for place, problem in fields.items())
            refusal: Code = "invalid" if code == "invalid" else "type_mismatch"
            return PplError(refusal, summary[:LONGEST_DETAIL], detail=detail[:LONGEST_DETAIL], fields=fields)
        kind: Code = "too_large" if code == "too_large" else "component_error"
        error = self.new(kind, summary[:_LONGEST_SUMMARY], detail[-LONGEST_DETAIL:])
        logged, plain = [*error.detail.splitlines(), error.message], error
        if refusals:
            said = " ".join(line.removeprefix("[ppl] ")[:_LONGEST_SUMMARY] for line in refusals)
            error = self.new(kind, f"{summary[:_LONGEST_SUMMARY].rstrip('.')}. {said}", error.detail)
        if is_shared and code == "batch_error":
            error = SharedFailure(error, f"{headline(error)} for a whole batch.", "The log has its text.")
        elif refusals and not is_alone:
            error = SharedFailure(error, plain.message, plain.detail)
        error.trace_id = call_id
        self.log(logged, call_id)
        return error

    def _shown(self, text: str) -> str:
        return self.mask.shortened(text).encode(errors="replace").decode()
