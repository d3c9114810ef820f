"""A run in Redis. All of it is one hash, so Redis can lose all of a run but never a piece."""

import random
import time
import uuid
import zlib
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from meteor_tasks.fleet.broker import PREFIX, seconds
from meteor_tasks.fleet.messages import inbox_key
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.report import Result
from meteor_tasks.pipeline.units import Outcome, Unit
from meteor_tasks.plugin import Part
from meteor_tasks.plugin.errors import Stopped

if TYPE_CHECKING:
    from meteor_tasks.fleet.fleet import Fleet

T = TypeVar("T")

#: Maps each running recipe's identity to its run's id and its key's fingerprint.
RUNNING = f"{PREFIX}running"
HISTORY = f"{PREFIX}history"
HISTORY_SECONDS = 7 * 86400
#: Of a stored result. Users keep those, so a change needs a migration.
RESULT_FORMAT = 1

_CREATE = """
local other = redis.call('HGET', KEYS[2], ARGV[1])
if other then return other end
redis.call('HSET', KEYS[1], 'job', ARGV[3], 'ledger', ARGV[4], 'version', '', 'identity', ARGV[1], 'client', ARGV[5])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
return ARGV[2]
"""
_READ = "return {redis.call('TIME'), unpack(redis.call('HMGET', KEYS[1], 'version', 'ledger'))}"
# Versions are random. A counter could repeat after Redis has lost its last second of writes.
_SWAP = """
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[1] then return 0 end
for i = 2, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return 1
"""
_PUT = """
if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
redis.call('HSET', KEYS[1], unpack(ARGV))
return 1
"""
_END = """
local id, ttl = ARGV[1], tonumber(ARGV[3])
local identity, client = unpack(redis.call('HMGET', KEYS[1], 'identity', 'client'))
identity = identity or ARGV[4]
local holder = redis.call('HGET', KEYS[2], identity)
local is_listed = holder and string.sub(holder, 1, #id) == id
if is_listed then redis.call('HDEL', KEYS[2], identity) end
if redis.call('UNLINK', KEYS[1]) == 0 and not is_listed then return 0 end
local now = tonumber(redis.call('TIME')[1])
redis.call('SET', KEYS[3], ARGV[2], 'EX', ttl)
redis.call('ZADD', KEYS[4], now, id)
redis.call('ZREMRANGEBYSCORE', KEYS[4], '-inf', now - ttl)
redis.call('EXPIRE', KEYS[4], ttl)
if client and redis.call('EXISTS', ARGV[6] .. client) == 1 then
  redis.call('RPUSH', ARGV[5] .. client, id)
  redis.call('EXPIRE', ARGV[5] .. client, 3600)
end
return 1
"""


def run_key(run_id: str) -> str:
    return f"{PREFIX}run:{run_id}"


def result_key(run_id: str) -> str:
    return f"{PREFIX}result:{run_id}"


def client_key(client: str) -> str:
    return f"{PREFIX}dispatcher:{client}"


class RedisStore:
    """A `RunStore`. A change to the ledger is a compare-and-swap, tried again if another came first."""

    def __init__(self, fleet: "Fleet", run_id: str) -> None:
        self.id = run_id
        self._fleet = fleet
        self._broker = fleet.broker
        self._key = run_key(run_id)

    def create(self, job: Job, ledger: Ledger) -> str:
        """Returns the id of the run that now holds the recipe: this one, or one that was going already."""
        key = self._fleet.key
        # A dry run disturbs nothing, so it may go beside a real one.
        identity = job.id if ledger.dry_run else ledger.identity
        effects = ledger.begin(self._fleet.now())
        ledger.start()
        arguments = (f"{job.id} {key.fingerprint}", key.seal(job.id, job.to_data()), ledger.to_json(), ledger.client)
        holder: str = self._broker.script(_CREATE, [self._key, RUNNING], identity, *arguments).decode().split()[0]
        if holder == job.id:
            self.send(ledger, effects.ready[0])
        return holder

    def job(self) -> Job:
        return Job.from_data(self._fleet.key.unseal(self.id, self._field("job")))

    def read(self) -> Ledger:
        return self._read()[1]

    def update(self, change: Callable[[Ledger], T]) -> tuple[T, Ledger]:
        pause = 0.001
        while True:
            version, ledger, before, now = self._read()
            effects = ledger.begin(now)
            value = change(ledger)
            if (after := ledger.to_json()) == before:
                return value, ledger
            fields: dict[str, bytes | str] = {"version": uuid.uuid4().hex[:16], "ledger": after}
            fields |= {f"outcome:{name}": it.to_json() if it else "" for name, it in effects.outcomes.items()}
            fields |= {f"blob:{name}": "" for name in effects.unused_blobs}
            if self._broker.vital(_SWAP, [self._key], version, *chain(*fields.items())):
                break
            time.sleep(random.uniform(0, pause))
            pause = min(0.1, pause * 2)
        for unit in effects.ready:
            self.send(ledger, unit)
        return value, ledger

    def send(self, ledger: Ledger, unit: Unit, delay: float = 0) -> None:
        self._fleet.messages.send(ledger, unit, delay)

    def put(self, name: str, data: bytes, *, staged: bool = False) -> int:
        data = zlib.compress(data, 1) if staged else data
        self._put({f"blob:{name}": data})
        return len(data)

    def get(self, name: str, *, staged: bool = False) -> bytes:
        data = self._field(f"blob:{name}")
        return zlib.decompress(data) if staged else data

    def put_parts(self, plan: str, parts: Sequence[Part]) -> None:
        """Sealed like the recipe: a part tells a worker what to read."""
        for start in range(0, len(parts), 500):
            named = {f"part:{plan}:{n}": part for n, part in enumerate(parts[start : start + 500], start)}
            self._put({name: self._fleet.key.seal(f"{self.id} {name}", part) for name, part in named.items()})

    def part(self, plan: str, number: int) -> Part:
        name = f"part:{plan}:{number}"
        return self._fleet.key.unseal(f"{self.id} {name}", self._field(name))

    def outcomes(self, prefix: str = "") -> dict[str, Outcome]:
        def scan(db: Any) -> dict[bytes, bytes]:
            found = dict(db.hscan_iter(self._key, f"outcome:{prefix}*", 1000))
            # Else a run that ended during the scan would seem to have fewer outcomes.
            if not db.exists(self._key):
                raise Stopped
            return found

        found = self._broker.call(scan)
        return {name.decode().removeprefix("outcome:"): Outcome.from_json(text) for name, text in found.items()}

    def outcome(self, name: str) -> Outcome | None:
        text = self._broker.call(lambda db: db.hget(self._key, f"outcome:{name}"))
        return Outcome.from_json(text) if text else None

    def end(self, result: Result, identity: str = "") -> bool:
        """`identity` is needed only if Redis has lost the run's hash."""
        stored = orjson.dumps({"format": RESULT_FORMAT, "result": result})
        keys = [self._key, RUNNING, result_key(self.id), HISTORY]
        arguments = (self.id, stored, HISTORY_SECONDS, identity, inbox_key(""), client_key(""))
        return bool(self._broker.vital(_END, keys, *arguments))

    def _read(self) -> tuple[bytes, Ledger, bytes, float]:
        clock, version, text = self._broker.script(_READ, [self._key])
        if not text:
            raise Stopped
        ledger = Ledger.from_json(text)
        ledger.begin(seconds(clock))
        return version, ledger, text, seconds(clock)

    def _put(self, fields: dict[str, bytes]) -> None:
        if not self._broker.script(_PUT, [self._key], *chain(*fields.items())):
            raise Stopped

    def _field(self, name: str) -> bytes:
        value: bytes | None = self._broker.call(lambda db: db.hget(self._key, name))
        if value is None:
            raise Stopped
        return value
