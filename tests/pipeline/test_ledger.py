"""The ledger under any order of claims, crashes, retries, late wake-ups, and changes that overtake each other."""

import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from meteor_tasks.pipeline.ledger.rules import MAX_CRASHES, MAX_EARLY_CRASHES, Ledger
from meteor_tasks.pipeline.ledger.state import RunState, SinkState
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Checkpoint, Emitted, Failure, Outcome, UnitId
from meteor_tasks.pipeline.local.store import MemoryStore
from meteor_tasks.pipeline.report import make_result
from meteor_tasks.pipeline.retry import RetryPolicy
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tally import Tally

POLICY = RetryPolicy(1000, 0)
PLAN, EXTRACT = UnitId(Step.PLAN), UnitId(Step.EXTRACT, 0)


class Store(MemoryStore):
    """`meanwhile` is called between each reading and the saving of its change."""

    def __init__(self, sinks=(), meanwhile=lambda: None, **state):
        self.now, self.meanwhile, self.sent = 0, meanwhile, []
        super().__init__(lambda run, unit: self.sent.append(unit), lambda result: None, lambda: self.now)
        self.start(RunState("id", "r", "i", 0, list(sinks), **state))

    def _save(self, change, names):
        self.meanwhile()
        return super()._save(change, names)

    def on(self, unit, method, *arguments):
        return self.update(lambda ledger: method(ledger, unit, *arguments), unit)[0]

    def do(self, unit, outcome, failure=None):
        self.on(unit, Ledger.claim, "t", "")
        self.on(unit, Ledger.close, Checkpoint("t"), outcome, failure, POLICY)


class Simulation:
    """Each attempt is a generator that stops before every change, so that others can come between."""

    def __init__(self, seed):
        self.chance, self.tokens, self.attempts, self.depth = random.Random(seed), 0, [], 0
        self.streamed, self.final, self.committed = Counter(), {}, None
        self.late_blobs = set()
        sinks = [SinkState("stream"), SinkState("snapshot", snapshot=True)]
        self.store = Store(sinks, self.step_some, has_processors=seed % 2 == 0, concurrency=2, window=3)

    def attempt(self, id):
        self.tokens += 1
        store, token, outcome = self.store, f"<{self.tokens}>", Outcome()
        if not (unit := store.on(id, Ledger.claim, token, "")):
            return
        data = store.get(unit.blob).decode() if id.batch is not None else ""
        yield
        if id.step is Step.PLAN:
            outcome.size = 4
        elif id.step is Step.EXTRACT:
            # The source is different each time that it is read.
            batches = [f"{id.part}.{number}@{token}" for number in range(self.chance.randint(0, 4))]
            for number, (previous, batch) in enumerate(zip([unit.blob, *batches], batches, strict=False)):
                self.with_blob(
                    batch,
                    batch,
                    partial(store.on, id, Ledger.emit, token, Emitted(number, batch, "", 1, number + 1, previous)),
                )
                yield
            outcome.size, outcome.tally = len(batches), Tally({"extracted": len(batches)})
        elif id.step is Step.PROCESS:
            outcome.blob = f"processed {token}"
        elif id.step is Step.SINK:
            self.streamed[data] += id.sink == 0
            outcome.blob, outcome.tally = data * id.sink, Tally({"delivered": 1, "settled": 1})
        elif id.step is Step.COMMIT:
            self.committed = [it.blob for name, it in store.outcomes(UnitId(Step.SINK)).items() if name.sink == 1]
            outcome.tally.count("committed")
        failure = Failure("busy", retryable=True) if self.chance.random() < 0.1 else None

        def close(ledger):
            ledger.close(id, Checkpoint(token), Outcome() if failure else outcome, failure, POLICY)

        if id.step is Step.PROCESS and not failure:
            self.with_blob(outcome.blob, data + "+", partial(store.update, close, id))
        else:
            store.update(close, id)
        if not failure and id.step is Step.EXTRACT:
            self.final[id.part] = batches

    def with_blob(self, name, text, change):
        """The blob of an attempt that is too late stays until the run ends."""
        self.store.put({name: text.encode()})
        self.late_blobs.add(name)
        change()
        self.late_blobs.remove(name)

    def step_some(self):
        self.depth += 1
        for attempt in self.chance.sample(self.attempts, min(2, len(self.attempts))) if self.depth < 3 else ():
            if attempt in self.attempts and not attempt.gi_running:
                with suppress(Stopped, StopIteration):
                    next(attempt)
                    continue
                self.attempts.remove(attempt)
        self.depth -= 1

    def run(self):
        while (ledger := self.store.read()).run.stage != "done":
            units, totals = ledger.units, ledger.totals
            assert totals.units == len(units) and totals.batches == len(
                {it.group for it in units if it.batch is not None}
            )
            assert totals.reading == sum(id.step is Step.EXTRACT for id in units) <= 2
            id, unit = self.chance.choice(list(units.items()))
            if unit.token and unit.crashes < MAX_CRASHES - 1 and self.chance.random() < 0.1:
                self.store.on(id, Ledger.lose, unit.token, "")
            elif unit.parked:
                self.store.on(id, Ledger.unpark)
            self.attempts.append(self.attempt(id))
            self.step_some()
        while self.attempts:
            self.step_some()
        return ledger


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(0, 300, 30))
def test_a_stream_gets_each_batch_and_a_snapshot_just_those_of_each_parts_last_reading(seed):
    for each in range(seed, seed + 30):
        run = Simulation(each)
        ledger = run.run()
        expected = [batch + "+" * ledger.run.has_processors for part in range(4) for batch in run.final[part]]
        assert run.committed == expected and all(run.streamed[batch] for batch in expected)
        assert run.store._blobs.keys() <= run.late_blobs
        result = make_result(ledger, run.store.outcomes(), 0)
        assert (result.status, result.records, ledger.totals.records) == ("succeeded", len(expected), len(expected))


def reading_one_part(*sinks, **state):
    store = Store(sinks, **state)
    store.do(PLAN, Outcome(size=1))
    return store


def test_the_closing_part_waits_until_every_other_has_ended_well_or_badly():
    store, second, closing = Store(), UnitId(Step.EXTRACT, 1), UnitId(Step.EXTRACT, 2)
    store.put({"parts": b""})
    store.do(PLAN, Outcome(blob="parts", size=3, has_closing_part=True))
    store.do(second, Outcome(), Failure("busy", retryable=True))
    store.do(EXTRACT, Outcome(), Failure("refused"))
    assert store.sent == [PLAN, EXTRACT, second]
    store.do(second, Outcome())
    assert (store.sent[3:], store.read().run.stage) == ([closing], "collecting")


def test_a_part_whose_batches_redis_forgot_must_start_again():
    store = reading_one_part()
    store.on(EXTRACT, Ledger.claim, "t", "")
    with pytest.raises(Stopped):
        store.on(EXTRACT, Ledger.emit, "t", Emitted(1, "b", "", 1, 2, previous_blob="a"))
    with pytest.raises(Stopped):
        store.do(EXTRACT, Outcome(size=1))


def test_a_run_that_is_cancelled_while_it_retries_still_counts_those_retries():
    store = reading_one_part()
    store.on(EXTRACT, Ledger.claim, "t", "")
    store.renew(EXTRACT, Checkpoint("t", retries=4))
    ledger = store.update(partial(Ledger.abort, why="cancelled", cancelled=True))[1]
    assert make_result(ledger, store.outcomes(), 0).source_retries == 4


def test_stop_on_sink_error_still_commits_a_snapshot_that_is_whole():
    store = reading_one_part(SinkState("http"), SinkState("file", snapshot=True), stop_on_sink_error=True)
    store.on(EXTRACT, Ledger.claim, "t", ""), store.on(EXTRACT, Ledger.emit, "t", Emitted(0, "b", "", 1, 1))
    store.do(EXTRACT, Outcome(size=1)), store.do(UnitId(Step.SINK, 0, 0, 0), Outcome(), Failure("401"))
    store.do(UnitId(Step.SINK, 0, 0, 1), Outcome(blob="staged"))
    ledger = store.read()
    assert (
        list(map(str, ledger.units)) == ["commit.1"]
        and ledger.run.may_commit(ledger.run.sinks[1])
        and ledger.run.failed
    )


def two_batches_for_a_sink():
    store = reading_one_part(SinkState("http"))
    store.on(EXTRACT, Ledger.claim, "t", "")
    store.on(EXTRACT, Ledger.emit, "t", Emitted(0, "a", "", 9, 9))
    store.on(EXTRACT, Ledger.emit, "t", Emitted(1, "b", "", 9, 18, "a"))
    return store, UnitId(Step.SINK, 0, 0, 0), UnitId(Step.SINK, 0, 1, 0)


def is_tried_again(store, unit, settled=0):
    store.on(unit, Ledger.claim, "t", "")
    outcome, failure = Outcome(Tally({"settled": settled})), Failure("503", retryable=True)
    return store.on(unit, Ledger.close, Checkpoint("t"), outcome, failure, RetryPolicy(2, 0)) is not None


def test_a_sink_is_not_given_up_while_it_may_be_accepting_another_batch():
    store, unlucky, under_way = two_batches_for_a_sink()
    store.on(under_way, Ledger.claim, "t", "")
    assert all(is_tried_again(store, unlucky) for _ in range(5))
    store.do(under_way, Outcome(Tally({"settled": 9})))
    assert [is_tried_again(store, unlucky) for _ in range(3)] == [True, True, False]


def test_two_batches_that_get_nowhere_do_not_keep_each_other_going():
    store, one, other = two_batches_for_a_sink()
    for _ in range(2):
        store.on(other, Ledger.claim, "t", "")
        assert is_tried_again(store, one) and is_tried_again(store, other)
    store.on(other, Ledger.claim, "t", "")
    assert not is_tried_again(store, one)
    assert store.read().run.sinks[0].stopped == "503 (gave up after 2 retries)"


def die(store, unit, position=0):
    store.on(unit, Ledger.unpark), store.on(unit, Ledger.claim, "<t>", "")
    store.renew(unit, Checkpoint("<t>", position))
    store.on(unit, Ledger.lose, "<t>", "killed")
    return store.read().run.aborted


def test_a_parked_unit_that_is_let_go_holds_up_the_others_for_a_few_leases_only():
    store = Store(lease=15)

    def holds_up():
        return (ledger := store.read()).holds_up_parked_units(ledger.units[PLAN])

    for _ in range(3):
        die(store, PLAN)
    assert not store.on(PLAN, Ledger.claim, "t", "") and not holds_up()
    store.now = 100
    store.on(PLAN, Ledger.unpark)
    assert holds_up() and store.on(PLAN, Ledger.claim, "t", "")
    store.now = 161
    assert not holds_up()


def test_work_that_dies_early_is_parked_too_since_it_takes_its_neighbours_with_it():
    store = reading_one_part()
    for position in (100, 0, 0):
        die(store, EXTRACT, position)
    assert store.read().units[EXTRACT].parked
    store.on(EXTRACT, Ledger.unpark)
    assert (ledger := store.read()).holds_up_parked_units(ledger.units[EXTRACT])


def test_crashes_count_against_work_only_while_it_gets_no_further():
    store = reading_one_part()
    assert not any(die(store, EXTRACT, position) for position in range(1, 21))
    assert [bool(die(store, EXTRACT, 19)) for _ in range(MAX_CRASHES - 1)] == [False, False, False, True]
    assert "lost its worker 5 times" in store.read().run.aborted


def test_many_more_crashes_are_allowed_at_points_that_a_part_has_passed_before():
    store = reading_one_part()
    die(store, EXTRACT, 1000)
    assert [bool(die(store, EXTRACT, 100)) for _ in range(MAX_EARLY_CRASHES)].index(True) == MAX_EARLY_CRASHES - 1


def test_a_lease_lasts_from_its_latest_renewal():
    store = Store(lease=15)
    store.on(PLAN, Ledger.claim, "<t>", "")
    store.now = 10
    store.renew(PLAN, Checkpoint("<t>"))
    for store.now, holder in ((24, "<t>"), (26, "")):
        store.on(PLAN, Ledger.expire)
        assert store.read().units[PLAN].token == holder
    with pytest.raises(Stopped):
        store.renew(PLAN, Checkpoint("<t>"))


def test_a_message_is_sent_again_only_when_it_has_been_missed_twice():
    store = Store(lease=15)
    for store.now, sent in ((4, 1), (6, 1), (8, 1), (10, 2)):
        store.on(PLAN, Ledger.miss_message, 1)
        assert len(store.sent) == sent


def test_backoff_doubles_with_jitter_up_to_a_minute_and_honours_retry_after():
    policy = RetryPolicy(7, 5)
    for retries, middle in enumerate([5, 10, 20, 40, 60, 60, 60]):
        delays = {policy.delay(retries) for _ in range(20)}
        assert len(delays) > 1 and all(0.75 * middle <= delay <= 1.25 * middle for delay in delays)
    assert policy.delay(7) is None and 90 <= policy.delay(0, 90) <= 91.25 and policy.delay(0, 10**9) < 3602


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_run_of_one_batch_goes_back_to_the_review_that_it_skipped(is_cancelled):
    store, commit = Store([SinkState("file", snapshot=True, replaces=True)]), UnitId(Step.COMMIT, sink=0)
    store.do(PLAN, Outcome(size=1))
    store.on(EXTRACT, Ledger.claim, "t", "")
    store.on(EXTRACT, Ledger.emit, "t", Emitted(0, "b", "", 1, 1))
    store.do(EXTRACT, Outcome(Tally({"extracted": 1}), size=1))
    store.do(UnitId(Step.SINK, 0, 0, 0), Outcome(Tally({"settled": 1}), blob="piece"))
    assert list(store.read().units) == [commit]
    store.on(commit, Ledger.claim, "t", "")
    if is_cancelled:
        store.update(partial(Ledger.abort, why="cancelled", cancelled=True))
    store.do(commit, Outcome(Tally({"needs_review": 1, "unseen": 3})))
    for step in () if is_cancelled else (Step.REVIEW, Step.CONFIRM, Step.COMMIT):
        assert list(store.read().units) == [UnitId(step, sink=0)]
        store.do(UnitId(step, sink=0), Outcome(Tally({"unseen": int(step is Step.REVIEW)})))
    assert store.read().run.stage == "done"
