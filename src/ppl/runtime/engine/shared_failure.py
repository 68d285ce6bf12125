"""A failure that one call may have caused and that others get too, such as a worker's crash."""

from ppl.errors import PplError


class SharedFailure(PplError):
    """It can quote any of the worker's calls, so only those who may read the log see it whole."""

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
