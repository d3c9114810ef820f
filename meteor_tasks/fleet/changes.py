"""The change state of a fleet."""

from collections.abc import Iterator, Sequence
from typing import Any

from meteor_tasks.fleet.broker import PREFIX, Broker
from meteor_tasks.pipeline.changes import FORMAT

#: State that no run has used for this long is of a recipe or a sink that is gone.
UNUSED_SECONDS = 400 * 86400


class RedisChanges:
    """A `ChangeStore`: one hash for each recipe and sink."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def get(self, key: str, urns: Sequence[str]) -> dict[str, bytes]:
        def read(db: Any) -> Any:
            return (
                db.pipeline(transaction=False).expire(_hash(key), UNUSED_SECONDS).hmget(_hash(key), urns).execute()[1]
            )

        entries = self._broker.call(read) if urns else []
        return {urn: entry for urn, entry in zip(urns, entries, strict=True) if entry}

    def put(self, key: str, entries: dict[str, bytes | None]) -> None:
        def write(db: Any) -> None:
            pipeline = db.pipeline(transaction=False)
            if kept := {urn: entry for urn, entry in entries.items() if entry}:
                pipeline.hset(_hash(key), mapping=kept)
            if gone := [urn for urn, entry in entries.items() if not entry]:
                pipeline.hdel(_hash(key), *gone)
            pipeline.expire(_hash(key), UNUSED_SECONDS).execute()

        self._broker.call(write)

    def scan(self, key: str) -> Iterator[tuple[str, bytes]]:
        cursor = 0
        while True:
            cursor, page = self._broker.call(lambda db: db.hscan(_hash(key), cursor, count=1000))  # noqa: B023
            yield from ((urn.decode(), entry) for urn, entry in page.items())
            if not cursor:
                return


def _hash(key: str) -> str:
    return f"{PREFIX}changes:v{FORMAT}:{key}"
