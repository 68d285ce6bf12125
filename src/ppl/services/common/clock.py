"""Times are stored as Unix seconds, and shown in UTC to the second."""

from datetime import UTC, datetime

DAY = 86_400


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)


def moment_if_any(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else moment(timestamp)
