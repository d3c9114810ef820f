"""The Redis store on fakeredis, for faults that are too quick to cause in a real one."""

import fakeredis
import pytest
import redis

from meteor_tasks.fleet.broker import Broker
from meteor_tasks.fleet.fleet import AlreadyRunning, Fleet
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.report import Result
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.recipe.loader import load_recipe
from tests.support.project import FILE, plugin


@pytest.fixture
def store(project):
    broker = Broker("redis://127.0.0.1:1", patience=5)
    broker.redis = fakeredis.FakeRedis()
    fleet = Fleet(broker)
    fleet.memory_limit, fleet.messages.send = 0, lambda *_: None
    job = Job(load_recipe(project.recipe(plugin("csv", path="x"), [FILE]), {}))
    fleet.submit(job)
    fleet.submit(job)
    with pytest.raises(AlreadyRunning):
        fleet.submit(Job(job.recipe))
    return fleet.store(job.id)


def test_a_change_that_another_overtakes_is_made_again_on_the_new_ledger(store):
    def claim(ledger):
        if not ledger.units["plan"].token:
            store.update(lambda ledger: ledger.claim("plan", "first", ""))
        return ledger.claim("plan", "second", "")

    unit, ledger = store.update(claim)
    assert (unit, ledger.units["plan"].token) == (None, "first")


def test_a_claim_whose_reply_is_lost_still_holds(store, monkeypatch):
    real, calls = fakeredis.FakeRedis.evalsha, []

    def losing(self, *arguments):
        reply = real(self, *arguments)
        if "version" in arguments and not calls:
            calls.append(reply)
            raise redis.ConnectionError
        return reply

    monkeypatch.setattr(fakeredis.FakeRedis, "evalsha", losing)
    assert store.update(lambda ledger: ledger.claim("plan", "mine", ""))[0].token == "mine" and calls == [1]


def test_nothing_can_be_written_to_a_run_that_has_ended(store):
    assert [store.end(Result(store.id, "r", status)) for status in ("succeeded", "failed")] == [True, False]
    for late in (lambda: store.put("b", b"x"), lambda: store.update(lambda ledger: None), store.outcomes):
        with pytest.raises(Stopped):
            late()


def test_a_part_opens_only_in_its_own_place(store):
    store.put_parts("p", ["a.csv", "b.csv"])
    db, key = store._broker.redis, f"meteor-tasks:run:{store.id}"
    db.hset(key, "part:p:0", db.hget(key, "part:p:1"))
    assert store.part("p", 1) == "b.csv"
    with pytest.raises(Permanent):
        store.part("p", 0)
