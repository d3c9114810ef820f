"""Which process of a local run gets which unit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import UnitId
from meteor_tasks.pipeline.local import backlog
from meteor_tasks.pipeline.local.backlog import Backlog

PARENT, CHILD = None, object()
PARTS = [("run", UnitId(Step.EXTRACT, number)) for number in range(6)]
#: It comes last, so a process that gets it has left the parts for others.
BATCH = ("run", UnitId(Step.SINK, 0, 0, 0))


@pytest.fixture(autouse=True)
def endless_turns(monkeypatch):
    monkeypatch.setattr(backlog, "_TURN_SECONDS", 3600)


def filled(processes, is_heavy=False, while_leaving_parts=lambda: None):
    waiting = Backlog(while_leaving_parts)
    waiting.expect(processes)
    for due in (*PARTS, BATCH, BATCH):
        waiting.put(due, is_heavy=is_heavy)
    return waiting


@pytest.mark.parametrize(("processes", "is_heavy"), [(8, False), (1, True)])
def test_a_process_that_waits_for_no_other_takes_everything_in_order(processes, is_heavy):
    waiting = filled(processes, is_heavy)
    assert [waiting.take() for _ in range(7)] == [*PARTS, BATCH]


def test_processes_take_parts_in_turns():
    waiting = filled(2)
    assert [waiting.take(CHILD) for _ in range(3)] == [PARTS[0], BATCH, BATCH]
    with ThreadPoolExecutor() as threads:
        its_next = threads.submit(waiting.take, CHILD)
        assert (waiting.take(), its_next.result()) == (PARTS[1], PARTS[2])


def test_a_part_that_no_other_process_comes_for_is_taken_after_all(monkeypatch):
    monkeypatch.setattr(backlog, "_TURN_SECONDS", 0.02)
    waiting = filled(2)
    assert {waiting.take(CHILD) for _ in range(8)} == {*PARTS, BATCH}


def test_heavy_parts_wait_for_the_processes_that_are_still_to_start():
    waiting = filled(3, is_heavy=True)
    takers = (PARENT, PARENT, CHILD, PARENT, CHILD, PARENT)
    assert [waiting.take(it) for it in takers] == [PARTS[0], BATCH, *PARTS[1:4], BATCH]


def test_a_process_that_has_ended_its_parts_leaves_none():
    waiting = filled(8, is_heavy=True)
    for part in PARTS:
        assert waiting.take() == part
        waiting.end_part(part)


def test_heavy_parts_go_on_once_it_is_known_that_no_child_can_start():
    waiting = filled(8, is_heavy=True, while_leaving_parts=lambda: waiting.expect(1))
    assert [waiting.take() for _ in range(8)] == [PARTS[0], BATCH, BATCH, *PARTS[1:]]
