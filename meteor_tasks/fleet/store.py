"""A run in Redis: one hash for its ledger, and one for its data. If Redis loses either, the whole run is lost."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import orjson
import zstandard

from meteor_tasks.fleet import outbox
from meteor_tasks.fleet.broker import PREFIX, Broker, BrokerError, seconds
from meteor_tasks.fleet.key import Cipher, load_key
from meteor_tasks.fleet.messages import Messages, inbox_key
from meteor_tasks.fleet.stamp import Stamp
from meteor_tasks.model.news import News
from meteor_tasks.pipeline import notices
from meteor_tasks.pipeline.health import Health, health_key
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger.rules import Ledger
from meteor_tasks.pipeline.ledger.state import RunState
from meteor_tasks.pipeline.ledger.store import Change, Reading, RunStore, checkpoint_field, first_fields, in_order
from meteor_tasks.pipeline.ledger.units import Outcome, Unit, UnitId
from meteor_tasks.pipeline.report import make_result
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.unstarted import Unstarted
from meteor_tasks.plugin import this_host
from meteor_tasks.plugin.errors import Stopped

#: Maps each running recipe's identity to its run's id and its `Stamp`.
RUNNING = f"{PREFIX}running"
HISTORY = f"{PREFIX}history"
HISTORY_SECONDS = 7 * 86400
#: Each recipe's `Health`, by `health_key`. It does not expire.
HEALTH = f"{PREFIX}health"
#: Of a stored result. Users keep those, so a change needs a migration. Format 1 lacks `violations`.
RESULT_FORMAT = 2
_MOST_FAILED_SENDS = 4

log = logging.getLogger(__name__)

# In each script, KEYS[1] is the run's data and KEYS[2] its ledger.
_CREATE = """
local other = redis.call('HGET', KEYS[3], ARGV[1])
if other then return other end
redis.call('HSET', KEYS[1], 'job', ARGV[3], 'identity', ARGV[1], 'client', ARGV[4], 'subject', ARGV[5])
redis.call('HSET', KEYS[2], unpack(ARGV, 6))
redis.call('HSET', KEYS[3], ARGV[1], ARGV[2])
return ARGV[2]
"""
_WHILE_GOING = "if redis.call('EXISTS', KEYS[1], KEYS[2]) < 2 then return false end\n"
_READING = """
local function reading(names)
  local fields = #names == 0 and redis.call('HGETALL', KEYS[2]) or redis.call('HMGET', KEYS[2], unpack(names))
  return {redis.call('TIME'), fields}
end
"""
_READ = _WHILE_GOING + _READING + "return reading(ARGV)"
_SAVE = (
    _WHILE_GOING
    + _READING
    + """
local change = cjson.decode(ARGV[1])
-- `unpack` takes only a few thousand values.
local function in_bulk(command, key, words)
  local found = {}
  for at = 1, #words, 1000 do
    local reply = redis.call(command, key, unpack(words, at, math.min(at + 999, #words)))
    for n, value in ipairs(command == 'HMGET' and reply or {}) do found[at + n - 1] = value end
  end
  return found
end
local function add(totals, added)
  for name, it in pairs(added) do
    if type(it) == 'table' then add(totals[name], it) else totals[name] = totals[name] + it end
  end
  return totals
end
local found = in_bulk('HMGET', KEYS[2], change.compared)
for n, text in ipairs(change.expected) do
  if (found[n] or '') ~= text then return {0, reading(change.names)} end
end
for _, name in ipairs(change.needed) do
  if redis.call('HEXISTS', KEYS[1], name) == 0 then return false end
end
if next(change.added) then
  table.insert(change.ledger.set, 'totals')
  table.insert(change.ledger.set, cjson.encode(add(cjson.decode(found[#found]), change.added)))
end
for key, fields in pairs({[KEYS[1]] = change.data, [KEYS[2]] = change.ledger}) do
  in_bulk('HSET', key, fields.set)
  in_bulk('HDEL', key, fields.delete)
end
return {1, reading(change.names)}
"""
)
_RENEW = (
    _WHILE_GOING
    + """
if not string.find(redis.call('HGET', KEYS[2], ARGV[1]) or '', ARGV[2], 1, true) then return false end
local now = redis.call('TIME')
redis.call('HSET', KEYS[2], ARGV[3], string.format('[%s.%06d,', now[1], now[2]) .. ARGV[4] .. ']')
if ARGV[6] then redis.call('HSET', KEYS[1], ARGV[5], ARGV[6]) end
return 1
"""
)
_PUT = _WHILE_GOING + "for i = 1, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end return 1"
_SCAN = _WHILE_GOING + "return redis.call('HSCAN', KEYS[1], ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)"
_COUNT = _WHILE_GOING + "return redis.call('HINCRBY', KEYS[1], ARGV[1], 1)"
_SUBJECT = """
local subject = ARGV[1] or redis.call('HGET', KEYS[1], 'subject') or ''
return subject == '' and {} or {subject, redis.call('HGET', KEYS[2], cjson.decode(subject).key) or ''}
"""
_END = """
local id, ttl = ARGV[1], tonumber(ARGV[3])
local identity, client = unpack(redis.call('HMGET', KEYS[1], 'identity', 'client'))
identity = identity or ARGV[4]
local holder = redis.call('HGET', KEYS[3], identity)
local is_listed = holder and string.sub(holder, 1, #id) == id
if is_listed then redis.call('HDEL', KEYS[3], identity) end
if redis.call('UNLINK', KEYS[1], KEYS[2]) == 0 and not is_listed and ARGV[7] == '' then return 0 end
if ARGV[8] then redis.call('HSET', KEYS[6], ARGV[8], ARGV[9]) end
if ARGV[10] then
  redis.call('RPUSH', KEYS[7] .. ':' .. ARGV[8], ARGV[10])
  redis.call('ZADD', KEYS[7], 'NX', 0, ARGV[8])
end
local now = tonumber(redis.call('TIME')[1])
redis.call('SET', KEYS[4], ARGV[2], 'EX', ttl)
redis.call('ZADD', KEYS[5], now, id)
redis.call('ZREMRANGEBYSCORE', KEYS[5], '-inf', now - ttl)
redis.call('EXPIRE', KEYS[5], ttl)
if client and redis.call('EXISTS', ARGV[6] .. client) == 1 then
  redis.call('RPUSH', ARGV[5] .. client, id)
  redis.call('EXPIRE', ARGV[5] .. client, 3600)
end
return 1
"""


def run_keys(run_id: str) -> list[str]:
    return [f"{PREFIX}run:{run_id}", f"{PREFIX}run:{run_id}:ledger"]


def result_key(run_id: str) -> str:
    return f"{PREFIX}result:{run_id}"


def client_key(client: str) -> str:
    return f"{PREFIX}dispatcher:{client}"


class RedisStore(RunStore):
    """The recipe, its parts and all records are encrypted. The ledger, which holds none of those, is not.

    Blobs are compressed first, which costs less than encrypting, sending and storing the bytes that it saves.
    """

    def __init__(self, broker: Broker, messages: Messages, run_id: str, *, logs_failure: bool = False) -> None:
        super().__init__()
        self._logs_failure = logs_failure
        self._sending: threading.Thread | None = None
        self.id = run_id
        self._broker, self._messages = broker, messages
        self._keys = run_keys(run_id)

    @cached_property
    def _cipher(self) -> Cipher:
        return load_key().cipher_for(self.id)

    def create(self, job: Job, run: RunState) -> str:
        """Returns the id of the run that now holds the recipe: this one, or one that was going already."""
        # A dry run disturbs nothing, so it may go beside a real one.
        identity = job.id if run.dry_run else run.identity
        fields, ledger = first_fields(run, self._broker.now())
        encrypted = self._cipher.encrypt("job", orjson.dumps(job.to_data()))
        subject = self._subject(run.recipe, run.scope, job.notify) if job.options.is_real else b""
        arguments = (identity, f"{job.id} {Stamp.ours()}", encrypted, run.client, subject, *chain(*fields.items()))
        holder: str = self._broker.script(_CREATE, [*self._keys, RUNNING], *arguments).decode().split()[0]
        if holder == job.id:
            self._broker.await_replica()
            self._send(ledger, ledger.effects.ready)
        return holder

    def job(self) -> Job:
        if not (data := self._decrypted("job")):
            raise Stopped
        return Job.from_data(orjson.loads(data))

    def put(self, blobs: Mapping[str, bytes], *, staged: bool = False) -> int:
        fields = {f"blob:{name}": zstandard.compress(data, 1) for name, data in blobs.items()}
        encrypted = chain.from_iterable((name, self._cipher.encrypt(name, data)) for name, data in fields.items())
        if not self._broker.script(_PUT, self._keys, *encrypted):
            raise Stopped
        return sum(map(len, fields.values()))

    def find(self, name: str, *, staged: bool = False) -> bytes | None:
        data = self._decrypted(f"blob:{name}")
        return data and zstandard.decompress(data)

    def outcomes(self, under: UnitId | None = None) -> dict[UnitId, Outcome]:
        pattern, found, cursor = f"outcome:{under}.*" if under else "outcome:*", dict[str, bytes](), b""
        while cursor != b"0":
            cursor, page = self._on_ledger(_SCAN, cursor or 0, pattern)
            found |= {
                name.decode().removeprefix("outcome:"): text for name, text in zip(page[::2], page[1::2], strict=True)
            }
        return in_order({UnitId.parse(name): Outcome.from_json(text) for name, text in found.items()})

    def outcome(self, unit: UnitId) -> Outcome | None:
        text = self._broker.call(lambda db: db.hget(self._keys[0], f"outcome:{unit}"))
        return Outcome.from_json(text) if text else None

    def end(self, result: Result, identity: str = "") -> bool:
        """`identity` is needed only if Redis has lost the run's data."""
        return self._end(result, identity, b"")

    def announce(self, target: dict[str, Any], news: News) -> bool:
        outbox.add_news(self._broker, self.id, target, news)
        return True

    def fail_unstarted(self, failure: Unstarted) -> None:
        self._end(failure.result, "", self._subject(failure.result.recipe, failure.scope, failure.notify))

    def _subject(self, recipe: str, scope: str, notify: dict[str, Any] | None) -> bytes:
        """Whose health the run's end changes, and whom to tell."""
        target = outbox.encrypted_target(self.id, notify if "failed" in notices.events_of(notify) else None)
        return orjson.dumps({"key": health_key(recipe, scope), "recipe": recipe, "scope": scope, "target": target})

    def _end(self, result: Result, identity: str, unstarted: bytes) -> bool:
        """The result, the recipe's health and any notice are stored together, so that a crash loses none of them."""
        script, news = self._broker.script_even_if_full, list[Any]()
        if found := script(_SUBJECT, [self._keys[0], HEALTH], *filter(None, [unstarted])):
            subject, health, now = orjson.loads(found[0]), Health.from_json(found[1]), time.time()
            result = replace(result, recipe=subject["recipe"])
            event = health.add(result, now, can_tell=bool(subject["target"]))
            news = [subject["key"], health.to_json()]
            if event:
                news.append(
                    outbox.entry(self.id, subject["target"], notices.notice(event, health, subject["scope"]), now)
                )
        stored = orjson.dumps({"format": RESULT_FORMAT, "result": result})
        keys = [*self._keys, RUNNING, result_key(self.id), HISTORY, HEALTH, outbox.OUTBOX]
        arguments = (self.id, stored, HISTORY_SECONDS, identity, inbox_key(""), client_key(""), unstarted, *news)
        if (has_ended := bool(script(_END, keys, *arguments))) and self._logs_failure:
            notices.log_failure(result)
        return has_ended

    def _read(self, names: Sequence[str]) -> Reading:
        return _reading(self._on_ledger(_READ, *names), names)

    def _save(self, change: Change, names: Sequence[str]) -> tuple[bool, Reading]:
        effects = change.effects
        data = {f"outcome:{id}": outcome.to_json() if outcome else b"" for id, outcome in effects.outcomes.items()}
        request = {
            "names": names,
            "compared": [*change.expected, "totals"],
            "expected": list(change.expected.values()),
            "needed": [f"blob:{name}" for name in effects.needed_blobs],
            "added": change.added,
            "ledger": _writes(change.written),
            "data": _writes(data | {f"blob:{name}": b"" for name in effects.unused_blobs}),
        }
        is_saved, reply = self._on_ledger(_SAVE, orjson.dumps(request, default=bytes.decode))
        return bool(is_saved), _reading(reply, names)

    def _renew(self, unit: UnitId, field: str, token: str, checkpoint: bytes, outcome: Outcome | None) -> None:
        saved = (f"outcome:{unit}", outcome.to_json()) if outcome else ()
        self._on_ledger(_RENEW, field, token, checkpoint_field(unit), checkpoint, *saved)

    def _send(self, ledger: Ledger, units: list[Unit]) -> None:
        if self._sending and units:
            self._sending.join()
        self._publish(ledger.run, units)

    def _send_soon(self, ledger: Ledger, units: list[Unit]) -> None:
        """While one batch's chain goes out, its extract stores the next. The chains keep their order."""
        if self._sending:
            self._sending.join()
        sending = threading.Thread(target=copy_context().run, args=(self._publish, ledger.run, units), daemon=True)
        sending.start()
        self._sending = sending

    def _publish(self, run: RunState, units: list[Unit]) -> None:
        """Recovery sends a message again, like any that was lost. If it never goes out, the run fails."""
        try:
            self._messages.send(run, units)
        except Exception as error:
            cause = self._broker.mask(f"{type(error).__name__}: {error}")
            why = f"the message for {run.describe(units[0])} cannot be sent from {this_host()}: {cause}"
            # Only while Redis takes this write does a failure count. An outage has its own, longer, limit.
            with suppress(BrokerError, Stopped):
                if "maxmemory" not in why and (
                    tries := self._broker.script(_COUNT, self._keys, f"unsent:{units[0].id}", outage_seconds=0)
                ):
                    log.warning("%s: %s", run.recipe, why, extra={"run_id": self.id})
                    if tries >= _MOST_FAILED_SENDS:
                        self._give_up(why)

    def _give_up(self, why: str) -> None:
        """At once, since writing what was collected would take more messages."""
        result = make_result(self.read(), self.outcomes(), time.time())
        self.end(replace(result, status="failed", error=why, errors=[why, *result.errors]))

    def _on_ledger(self, script: str, *arguments: Any) -> Any:
        if not (reply := self._broker.script_even_if_full(script, self._keys, *arguments)):
            raise Stopped
        return reply

    def _decrypted(self, name: str) -> bytes | None:
        encrypted: bytes | None = self._broker.call(lambda db: db.hget(self._keys[0], name))
        return None if encrypted is None else self._cipher.decrypt(name, encrypted)


def read_ledgers(broker: Broker, run_ids: Sequence[str]) -> dict[str, Ledger]:
    """Of those of the runs that are still there, in one round trip."""
    replies = broker.scripts_even_if_full(_READ, [run_keys(run_id) for run_id in run_ids])
    return {run_id: _reading(reply, ()).ledger() for run_id, reply in zip(run_ids, replies, strict=True) if reply}


def _writes(fields: dict[str, bytes]) -> dict[str, list[Any]]:
    """The arguments of HSET, and of HDEL for the empty fields."""
    return {
        "set": [word for name, text in fields.items() if text for word in (name, text)],
        "delete": [name for name, text in fields.items() if not text],
    }


def _reading(reply: Any, names: Sequence[str]) -> Reading:
    clock, values = reply
    pairs = zip(names, values, strict=True) if names else zip(map(bytes.decode, values[::2]), values[1::2], strict=True)
    return Reading({name: text for name, text in pairs if text}, seconds(clock), names)
