"""The wall clock, and the times that users pass as arguments."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from forewarn_schemas.errors import ConfigError

Clock = Callable[[], datetime]
Moment = datetime | date | str


def now() -> datetime:
    return datetime.now(UTC)


def floor_hour(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def instant(moment: Moment, zone: ZoneInfo | None, *, end_of_day: bool = False) -> datetime:
    """`moment` in UTC. Without an offset it is in the site's zone, never the host's."""
    if isinstance(moment, str):
        text = moment.strip()
        try:
            moment = date.fromisoformat(text) if len(text) <= len("2020-11-07") else datetime.fromisoformat(text)
        except ValueError:
            raise ConfigError(f"{text!r} is not an ISO 8601 time; write it like 2020-11-07T14:00:00Z.") from None
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time.max if end_of_day else time.min)
    if moment.tzinfo is None:
        if zone is None:
            raise ConfigError(
                f"{moment:%Y-%m-%dT%H:%M} has no UTC offset: add one (Z is UTC), pass --timezone, or set `timezone`."
            )
        moment = moment.replace(tzinfo=zone)
    return datetime.fromisoformat(moment.astimezone(UTC).isoformat())  # a plain datetime, whatever subclass came in
