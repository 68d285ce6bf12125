"""The server's log: one JSON object a line."""

import logging
import sys
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler

import msgspec

from ppl.home import Home
from ppl.json_lines import one_line
from ppl.limits import MB


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return one_line(msgspec.json.encode(line)).decode()


def start_logging(home: Home, *, to_stderr: bool) -> None:
    home.logs.mkdir(mode=0o700, exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.logs / "server.log", maxBytes=20 * MB, backupCount=2, encoding="utf-8")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    for handler in handlers:
        handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=handlers)
    logging.getLogger("ppl").setLevel(logging.INFO)
    # A full disk must not turn each request into a traceback.
    logging.raiseExceptions = False
