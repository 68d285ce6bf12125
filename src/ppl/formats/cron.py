"""Cron lines and time zones: reading them, and finding when a schedule is next due."""

import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from ppl.graph.model import Schedule

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST_LINE = 500


def read_cron(text: str) -> str:
    """Five fields, or six with the seconds first. Raises ValueError."""
    line = " ".join(text.split())
    line = _NICKNAMES.get(line.lower(), line)
    try:
        if len(line) > _LONGEST_LINE:
            raise CronSimError("Too long")
        next(CronSim(line, datetime.now(UTC)))
    except CronSimError as error:
        example = 'minute, hour, day of month, month and day of week, such as "0 3 * * *"'
        raise ValueError(f"{str(error).lower()} in {text[:60]!r}; expected {example}") from None
    except StopIteration:
        raise ValueError(f"no date ever matches {line!r}") from None
    return line


def read_timezone(text: str) -> str:
    """The name as the tz database spells it. Raises ValueError."""
    # What "localtime" means would change with the machine.
    names = {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}
    if name := names.get(text.strip().lower().replace(" ", "_")):
        return name
    raise ValueError(f"{text[:60]!r} is no time zone; expected a name such as Europe/Berlin or UTC")


def in_words(schedule: Schedule) -> str:
    words = CronSim(schedule.cron, datetime.now(UTC)).explain()
    return f"{words[0].lower()}{words[1:]} ({schedule.timezone})"


def next_due(schedule: Schedule, after: float) -> float:
    """The first Unix time past `after` that the schedule names."""
    fields = schedule.cron.split()
    # cronsim follows cron's rules for daylight saving only on a line of five fields, so seconds go apart.
    seconds = sorted(CronSim(schedule.cron, datetime.now(UTC)).seconds)
    minutes = _minutes(" ".join(fields[-5:]), schedule.timezone, after - 60)
    # In the hour that is repeated in autumn, cronsim may name a time that has passed.
    return next(minute + second for minute in minutes for second in seconds if minute + second > after)


def _minutes(line: str, timezone: str, after: float) -> Iterator[float]:
    start = datetime.fromtimestamp(after, zoneinfo.ZoneInfo(timezone))
    return (minute.timestamp() for minute in CronSim(line, start))
