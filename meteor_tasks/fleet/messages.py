"""Tells a worker, or the waiting dispatcher, that a unit is ready. Messages carry names and ids only."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING

import orjson

from meteor_tasks.fleet.broker import PREFIX, Broker
from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.units import Unit

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

DEFAULT_QUEUE = "meteor"
KOMBU_PREFIX = f"{PREFIX}celery:"
#: Workers take the lowest first.
PRIORITIES = range(4)
#: A run is young until it has sent this many messages. A small run never grows old, so no large one can starve it.
YOUNG = 16

_PUSH = "redis.call('RPUSH', KEYS[1], ARGV[1]); redis.call('EXPIRE', KEYS[1], 3600)"


def inbox_key(client: str) -> str:
    return f"{PREFIX}inbox:{client}"


def message_id(ledger: Ledger, unit: Unit) -> str:
    return f"{ledger.id}-{unit.name}-{unit.message}"


def queue_of(ledger: Ledger, unit: Unit) -> str | None:
    """None stands for the dispatcher's inbox."""
    if ledger.client and ledger.is_local(unit):
        return None
    return ledger.queue if ledger.queue and unit.step in ("plan", "extract") else DEFAULT_QUEUE


def _priority(unit: Unit) -> int:
    """Young runs go before old ones, and within each, batches before new parts. A dead worker's work goes first."""
    return 0 if unit.deaths else 2 * (unit.message > YOUNG) + (unit.step in ("plan", "extract"))


class Messages:
    def __init__(self, broker: Broker, app: "Celery | None" = None) -> None:
        self._broker = broker
        if app:
            self.app = app

    @cached_property
    def app(self) -> "Celery":
        from meteor_tasks.fleet.app import make_app  # Celery is slow to import, and most commands send nothing

        return make_app(self._broker.url)

    def send(self, ledger: Ledger, unit: Unit, delay: float = 0) -> None:
        """A message that cannot be sent is a lost message like any other: recovery sends it again."""
        try:
            if (queue := queue_of(ledger, unit)) is None:
                self._broker.vital(_PUSH, [inbox_key(ledger.client)], message_id(ledger, unit))
                return
            self.app.send_task(
                f"meteor_tasks.{unit.step}",
                args=(ledger.id, unit.name),
                argsrepr=f"{ledger.recipe}: {ledger.describe(unit)}",
                task_id=message_id(ledger, unit),
                queue=queue,
                priority=_priority(unit),
                countdown=delay or None,
                ignore_result=True,
            )
        except Exception as error:
            log.debug("%s was not sent: %s", message_id(ledger, unit), error)

    def waiting(self, queue: str | None, client: str) -> set[str]:
        """The ids of the messages that nobody has taken yet."""
        if queue is None:
            return {item.decode() for item in self._broker.call(lambda db: db.lrange(inbox_key(client), 0, -1))}
        ids = set()
        for priority in PRIORITIES:
            key = f"{KOMBU_PREFIX}{queue}{f':{priority}' if priority else ''}"
            items = self._broker.call(lambda db: db.lrange(key, 0, -1))  # noqa: B023
            ids |= {orjson.loads(item).get("headers", {}).get("id") for item in items}
        return ids
