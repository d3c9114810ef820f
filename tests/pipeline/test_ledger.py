"""The ledger under any order of claims, deaths, retries and late wake-ups."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from meteor_tasks.pipeline.ledger import MAX_DEATHS, Ledger
from meteor_tasks.pipeline.report import in_order, make_result
from meteor_tasks.pipeline.retry import RetryPolicy
from meteor_tasks.pipeline.run_state import SinkEntry
from meteor_tasks.pipeline.units import Emitted, Failure, Outcome
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tally import Tally

POLICY = RetryPolicy(1000, 0)


class Simulation:
    """Each attempt is a generator that stops before every change, so that others can come between."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        sinks = [SinkEntry("stream"), SinkEntry("snapshot", snapshot=True)]
        self.saved = Ledger("id", "r", "i", 0, sinks, has_processors=seed % 2 == 0, concurrency=2, window=3).to_json()
        self.outcomes, self.blobs, self.streamed, self.final, self.committed = {}, {}, Counter(), {}, None
        self.tokens = 0
        self.update(Ledger.start)

    @property
    def ledger(self):
        return Ledger.from_json(self.saved)

    def update(self, change):
        ledger = self.ledger
        effects = ledger.begin(0)
        value = change(ledger)
        self.saved = ledger.to_json()
        self.outcomes = {name: outcome for name, outcome in (self.outcomes | effects.outcomes).items() if outcome}
        for blob in effects.unused_blobs:
            del self.blobs[blob]
        return value

    def attempt(self, name):
        self.tokens += 1
        token, outcome = str(self.tokens), Outcome()
        if not (unit := self.update(lambda ledger: ledger.claim(name, token, ""))):
            return
        data = self.blobs.get(unit.blob)
        yield
        if unit.step == "plan":
            outcome.size = 4
        elif unit.step == "extract":
            # The source is different each time that it is read.
            batches = [f"{unit.part}.{number}@{token}" for number in range(self.chance.randint(0, 4))]
            for number, batch in enumerate(batches):
                self.update(lambda ledger: ledger.emit(name, token, Emitted(number, batch, "", 1, number + 1)))  # noqa: B023
                self.blobs[batch] = batch
                yield
            outcome.size, outcome.tally = len(batches), Tally({"extracted": len(batches)})
        elif unit.step == "process":
            outcome.blob = f"processed {token}"
        elif unit.step == "sink":
            self.streamed[data] += unit.sink == 0
            outcome.blob, outcome.tally = data * unit.sink, Tally({"delivered": 1, "settled": 1})
        elif unit.step == "commit":
            self.committed = [self.outcomes[n].blob for n in in_order(self.outcomes) if n[:4] + n[-1] == "sink1"]
            outcome.tally.count("committed")
        failure = Failure("busy", retryable=True) if self.chance.random() < 0.1 else None
        self.update(lambda ledger: ledger.close(name, token, Outcome() if failure else outcome, failure, POLICY))
        if not failure and unit.step == "extract":
            self.final[unit.part] = batches
        if not failure and unit.step == "process":
            self.blobs[outcome.blob] = data + "+"

    def run(self):
        attempts = []
        while (ledger := self.ledger).stage != "done":
            assert sum(unit.step == "extract" for unit in ledger.units.values()) <= 2
            name, unit = self.chance.choice(list(ledger.units.items()))
            if unit.token and unit.deaths < MAX_DEATHS - 1 and self.chance.random() < 0.1:
                self.update(lambda ledger: ledger.lose(name, unit.token, ""))  # noqa: B023
            elif unit.parked:
                self.update(lambda ledger: ledger.resend(name, unit.message))  # noqa: B023
            attempts.append(self.attempt(name))
            for attempt in self.chance.sample(attempts, min(2, len(attempts))):
                with suppress(Stopped, StopIteration):
                    next(attempt)
                    continue
                attempts.remove(attempt)


@pytest.mark.parametrize("seed", range(0, 300, 30))
def test_a_stream_gets_each_batch_and_a_snapshot_just_those_of_each_parts_last_reading(seed):
    for each in range(seed, seed + 30):
        run = Simulation(each)
        run.run()
        expected = [batch + "+" * run.ledger.has_processors for part in range(4) for batch in run.final[part]]
        assert run.committed == expected and all(run.streamed[batch] for batch in expected) and not run.blobs
        result = make_result(run.ledger, run.outcomes, 0)
        assert (result.status, result.records, run.ledger.records) == ("succeeded", len(expected), len(expected))


def test_a_part_whose_batches_redis_forgot_must_start_again():
    run = Simulation(1)
    for _ in run.attempt("plan"):
        pass
    run.update(lambda ledger: ledger.claim("extract.0", "t", ""))
    with pytest.raises(Stopped):
        run.update(lambda ledger: ledger.emit("extract.0", "t", Emitted(1, "b", "", 1, 2)))
    with pytest.raises(Stopped):
        run.update(lambda ledger: ledger.close("extract.0", "t", Outcome(size=1), None, POLICY))


def test_stop_on_sink_error_still_commits_a_snapshot_that_is_whole():
    ledger = Ledger("id", "r", "i", 0, [SinkEntry("http"), SinkEntry("file", snapshot=True)], stop_on_sink_error=True)

    def close(name, outcome, failure=None):
        ledger.claim(name, "t", "")
        if name == "extract.0":
            ledger.emit(name, "t", Emitted(0, "b", "", 1, 1))
        ledger.close(name, "t", outcome, failure, POLICY)

    ledger.start()
    close("plan", Outcome(size=1)), close("extract.0", Outcome(size=1)), close("sink.0.0.0", Outcome(), Failure("401"))
    close("sink.0.0.1", Outcome(blob="staged"))
    assert list(ledger.units) == ["commit.1"] and ledger.may_commit(ledger.sinks[1]) and ledger.failed


def test_a_suspect_holds_up_the_others_for_a_few_leases_only():
    ledger = Ledger("id", "r", "i", 0, [], lease=15)
    ledger.start()
    for _ in range(3):
        ledger.claim("plan", "t", ""), ledger.lose("plan", "t", "")
    unit = ledger.units["plan"]
    assert not ledger.claim("plan", "t", "") and not ledger.is_on_trial(unit)
    ledger.begin(100), ledger.resend("plan", unit.message)
    assert ledger.is_on_trial(unit) and ledger.claim("plan", "t", "")
    ledger.begin(161)
    assert not ledger.is_on_trial(unit)


def test_deaths_do_not_count_against_a_part_that_gets_further_each_time():
    ledger = Ledger("id", "r", "i", 0, [], parts=1, plan="p")
    ledger.start(), ledger.claim("plan", "t", ""), ledger.close("plan", "t", Outcome(size=1), None, POLICY)

    def die_after(batch):
        ledger.resend("extract.0", ledger.units["extract.0"].message), ledger.claim("extract.0", "t", "")
        ledger.emit("extract.0", "t", Emitted(batch, str(ledger.messages), "", 1, batch + 1))
        ledger.lose("extract.0", "t", "killed")

    for batch in range(20):
        die_after(batch)
    assert not ledger.failed
    for _ in range(MAX_DEATHS - 1):
        die_after(19)
    assert "lost its worker 5 times" in ledger.aborted


def test_backoff_doubles_with_jitter_up_to_a_minute_and_honours_retry_after():
    policy = RetryPolicy(7, 5)
    for retries, middle in enumerate([5, 10, 20, 40, 60, 60, 60]):
        delays = {policy.delay(retries) for _ in range(20)}
        assert len(delays) > 1 and all(0.75 * middle <= delay <= 1.25 * middle for delay in delays)
    assert policy.delay(7) is None and 90 <= policy.delay(0, 90) <= 91.25 and policy.delay(0, 10**9) < 3602
