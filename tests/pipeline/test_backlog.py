"""Which process of a local run gets which unit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import UnitId
from meteor_tasks.pipeline.local import backlog
from meteor_tasks.pipeline.local.backlog import Backlog

CHILD, BATCH = object(), ("run", UnitId(Step.SINK, 0, 0, 0))
PARTS = [("run", UnitId(Step.EXTRACT, number)) for number in range(4)]


@pytest.fixture
def waiting(monkeypatch):
    monkeypatch.setattr(backlog, "_TURN_SECONDS", 3600)
    waiting = Backlog()
    for due in (*PARTS, BATCH):
        waiting.put(due)
    return waiting


def test_a_process_that_is_alone_takes_everything_in_order(waiting):
    assert [waiting.take(True) for _ in range(5)] == [*PARTS, BATCH]


def test_a_process_that_is_at_work_leaves_the_next_part_to_another(waiting):
    assert [waiting.take(True, CHILD) for _ in range(2)] == [PARTS[0], BATCH]
    with ThreadPoolExecutor() as threads:
        its_next = threads.submit(waiting.take, True, CHILD)
        assert (waiting.take(True), its_next.result()) == (PARTS[1], PARTS[2])


def test_a_process_without_work_leaves_nothing(waiting):
    assert [waiting.take(False, CHILD) for _ in PARTS] == PARTS


def test_a_part_that_no_other_process_comes_for_is_taken_after_all(waiting, monkeypatch):
    monkeypatch.setattr(backlog, "_TURN_SECONDS", 0.05)
    assert {waiting.take(True, CHILD) for _ in range(5)} == {*PARTS, BATCH}
