"""When a recipe runs by itself."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


@dataclass(frozen=True)
class Schedule:
    """Means what it does to Debian's cron, also when the clocks change. Raises `ValueError` if it means nothing."""

    cron: str
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            self.after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"not a cron expression such as '0 3 * * *': {error or 'it never comes'}") from None
        except (KeyError, ValueError, OSError):
            raise ValueError("the time zone is not known; name one such as Europe/Berlin") from None

    def after(self, moment: datetime) -> datetime:
        local = moment.astimezone(ZoneInfo(self.timezone))
        return next(CronSim(_SHORTHANDS.get(self.cron, self.cron), local)).astimezone(UTC)
