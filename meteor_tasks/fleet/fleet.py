"""The fleet as any process sees it: its runs, going and ended, and its workers."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson

from meteor_tasks.fleet import roster
from meteor_tasks.fleet.broker import Broker, seconds
from meteor_tasks.fleet.changes import RedisChanges
from meteor_tasks.fleet.key import CURE, Key, load_key
from meteor_tasks.fleet.messages import Messages
from meteor_tasks.fleet.store import HISTORY, RESULT_FORMAT, RUNNING, RedisStore, result_key, run_key
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.report import Result, make_result
from meteor_tasks.pipeline.run import abort
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.recipe.settings import load_settings

if TYPE_CHECKING:
    from celery import Celery

LOST = "Redis no longer has this run: it was flushed, evicted, or restarted without AOF; run the recipe again"


class AlreadyRunning(Permanent):
    pass


@dataclass(frozen=True)
class Running:
    id: str
    identity: str
    #: The fingerprint of the key that sealed it.
    key: str


class Fleet:
    def __init__(self, broker: Broker, app: "Celery | None" = None) -> None:
        self.broker = broker
        self.messages = Messages(broker, app)
        self.changes = RedisChanges(broker)

    @cached_property
    def key(self) -> Key:
        return load_key()

    @cached_property
    def memory_limit(self) -> int:
        """Redis's `maxmemory`, or 0 if it has none or will not say."""
        try:
            return int(self.broker.call(lambda db: db.info("memory")).get("maxmemory", 0))
        except Permanent:
            return 0

    def store(self, run_id: str) -> RedisStore:
        return RedisStore(self, run_id)

    def now(self) -> float:
        return seconds(self.broker.call(lambda db: db.time()))

    def submit(self, job: Job, client: str = "") -> None:
        """Start a run. `client` is the dispatcher that will wait for it."""
        ledger = job.new_ledger()
        ledger.client = client
        if self.memory_limit:
            ledger.max_staged = min(ledger.max_staged, self.memory_limit // 2)
        if (holder := self.store(job.id).create(job, ledger)) != job.id:
            raise AlreadyRunning(f"this recipe is already running as {holder}; see `meteor runs show {holder}`")

    def key_in_use(self) -> str | None:
        """The fleet's key is that of its runs, else that of the longest serving worker."""
        keys = [run.key for run in self.running()]
        return next(iter(keys or [worker.key for worker in roster.workers(self.broker) if worker.takes_work]), None)

    def require_our_key(self) -> None:
        """Raise unless the workers could open a recipe that we seal."""
        ours, listening = self.key.fingerprint, {worker.key for worker in roster.workers(self.broker)}
        others = {self.key_in_use() or ours, *(() if ours in listening else listening)} - {ours}
        if others:
            raise Permanent(f"the fleet has the key {min(others)}, and this host has the key {ours}: {CURE}")

    def running(self) -> list[Running]:
        entries = self.broker.call(lambda db: db.hgetall(RUNNING))
        runs = [(identity.decode(), *value.decode().split()) for identity, value in entries.items()]
        return [Running(run_id, identity, key) for identity, run_id, key in runs]

    def ledgers(self, run_ids: list[str]) -> dict[str, Ledger]:
        """Of those of the runs that are still there."""

        def read(db: Any) -> Any:
            pipeline = db.pipeline(transaction=False).time()
            for run_id in run_ids:
                pipeline.hget(run_key(run_id), "ledger")
            return pipeline.execute()

        clock, *texts = self.broker.call(read)
        ledgers = {run_id: Ledger.from_json(text) for run_id, text in zip(run_ids, texts, strict=True) if text}
        for ledger in ledgers.values():
            ledger.begin(seconds(clock))
        return ledgers

    def ended(self, run_id: str) -> Result | None:
        if not (text := self.broker.call(lambda db: db.get(result_key(run_id)))):
            return None
        stored = orjson.loads(text)
        if stored["format"] > RESULT_FORMAT:
            raise Permanent(f"run {run_id} was stored by a newer meteor-tasks")
        return Result.from_data(stored["result"])

    def result(self, run_id: str) -> Result | None:
        """So far, if the run is still going."""
        store = self.store(run_id)
        try:
            result = make_result(store.read(), store.outcomes(), time.time())
        except Stopped:
            return self.ended(run_id)
        # It has not ended until it is cleaned up and its recipe may start again.
        result.status = "running"
        return result

    def wait(self, run_id: str, seconds: float = math.inf) -> Result:
        """Returns the result so far if the run is still going after `seconds`."""
        self.broker.patience = load_settings().outage_seconds
        deadline = time.monotonic() + seconds
        while self.ledgers([run_id]) and time.monotonic() < deadline:
            time.sleep(0.2)
        return self.result(run_id) or Result.failure(run_id, "", LOST)

    def cancel(self, run_id: str) -> Result:
        """Needs no key and no worker, unless what was collected is still to be written."""
        abort(self.store(run_id), "cancelled", load_settings(), cancelled=True)
        return self.wait(run_id, seconds=10)

    def history(self, most: int) -> list[Result]:
        """The runs that are going, and the latest that have ended; the newest first."""
        ended = [run_id.decode() for run_id in self.broker.call(lambda db: db.zrevrange(HISTORY, 0, most - 1))]
        results = [self.result(run_id) for run_id in dict.fromkeys([*(run.id for run in self.running()), *ended])]
        return sorted(filter(None, results), key=lambda result: -result.started_at)
