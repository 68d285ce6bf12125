"""What a command reads from files, standard input and the keyboard."""

import errno
import sys
from pathlib import Path

from ppl import limits
from ppl.cli.context import Cli
from ppl.errors import PplError
from ppl.formats.text import decode


def read_file(path: Path, limit: limits.Limit) -> bytes:
    limit.check(path.stat().st_size, str(path))
    with path.open("rb") as stream:
        # A pipe has no size until it is read.
        content = stream.read() if path.is_file() else stream.read(limit.value + 1)
    limit.check(len(content), str(path))
    return content


def read_named(name: str, limit: limits.Limit, cli: Cli) -> bytes:
    """The file that an argument names."""
    path = Path(name).expanduser()
    if not cli.has_stdin and path.exists() and not path.is_file():
        raise PplError("usage", f"{name} is not a plain file.")
    return read_file(path, limit)


def read_at(argument: str, flag: str, limit: limits.Limit, cli: Cli) -> bytes:
    """The file that a flag's value names as `@PATH`."""
    try:
        return read_named(argument[1:], limit, cli)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
            raise
        raise PplError(
            "not_found",
            f"There is no file {argument[1:201]}.",
            detail=f"A value of {flag} that starts with @ is the path of a file to read.",
            suggestion=f"Check the path, or save the value in a file and give {flag} @FILE.",
        ) from None


def read_stdin(limit: limits.Limit, cli: Cli) -> bytes:
    if not cli.has_stdin or (sys.stdin.isatty() and not cli.may_ask):
        raise PplError(
            "usage", "Nothing is piped to standard input.", suggestion="Give the value itself, or @FILE."
        )
    content = sys.stdin.buffer.read(limit.value + 1)
    limit.check(len(content), "Standard input")
    return content


def as_text(content: bytes, source: str) -> str:
    try:
        return decode(content, "strict").replace("\r\n", "\n")
    except UnicodeError:
        raise PplError("invalid", f"{source} is not UTF-8 text.", suggestion="Save it as UTF-8.") from None


def read_line(what: str) -> str:
    """One line of standard input, which leaves the rest for the command."""
    line = as_text(sys.stdin.buffer.readline(64 * limits.KB), "Standard input").removesuffix("\n")
    if not line:
        raise PplError("usage", f"Standard input holds no {what}.")
    return line


def ask_hidden(what: str, *, twice: bool = False) -> str:
    from getpass import getpass

    try:
        typed = getpass(f"{what[0].upper()}{what[1:]}: ")
        if typed and twice and getpass("The same again: ") != typed:
            raise PplError("invalid", "The two did not match, so nothing was changed.")
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        typed = ""
    if not typed:
        raise PplError("usage", f"No {what} was typed.", suggestion="Run it again when you have it.")
    return typed
