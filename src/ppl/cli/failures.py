"""Gives any failure on the client the one shape."""

import errno
import traceback

from ppl.errors import PplError

_WRONG_PATH = (errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG)


def explained(error: BaseException) -> PplError:
    if isinstance(error, PplError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return PplError(
            "unavailable",
            "Interrupted.",
            detail="If the server had begun the work, it goes on there.",
            suggestion="ppl audit list --limit 3",
        )
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'A file'} cannot be used: {error.strerror.lower()}."
        if error.errno == errno.ENOENT:
            return PplError(
                "not_found",
                f"There is no file or folder {error.filename or 'here'}.",
                suggestion="Check the path. A relative one starts at the working folder.",
            )
        if error.errno in _WRONG_PATH:
            return PplError("invalid", message)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return PplError(
            "unavailable",
            message,
            detail=str(error),
            suggestion="Free some disk space."
            if is_full
            else "Check its permissions, and what PPL_HOME names.",
        )
    return PplError(
        "internal",
        "ppl met a bug of its own.",
        detail="".join(traceback.format_exception(error))[-4000:],
        suggestion="Report it with this detail.",
    )
