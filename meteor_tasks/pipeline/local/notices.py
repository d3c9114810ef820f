"""The notices of a run on this host. One that cannot be sent is made up for by the next run."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from meteor_tasks.model.news import News
from meteor_tasks.pipeline import notices
from meteor_tasks.pipeline.changes.sqlite import SqliteChanges
from meteor_tasks.pipeline.changes.store import ChangeStore
from meteor_tasks.pipeline.health import Health, health_key, stand_in_keys
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.unstarted import Unstarted
from meteor_tasks.plugin import PluginError, Transient
from meteor_tasks.recipe.settings import Settings

log = logging.getLogger(__name__)

_TABLE = "v1:health"
_RETRIES = 2


def tell(job: Job, result: Result, store: ChangeStore) -> None:
    if job.notify and job.options.is_real and "failed" in notices.events_of(job.notify):
        _tell(result, job.recipe.scope, job.notify, store, job.settings, stand_in_keys(job.recipe))


def tell_news(job: Job, target: dict[str, Any], news: News) -> bool:
    """Whether it was sent."""
    with _warning_if_unsent(job.recipe.name, job.id):
        _send(target, notices.data_notice(news), job.settings)
        return True
    return False


def tell_unstarted(failures: Iterable[Unstarted], settings: Settings) -> None:
    with closing(SqliteChanges()) as store:
        for failure in failures:
            if failure.notify and "failed" in notices.events_of(failure.notify):
                _tell(failure.result, failure.scope, failure.notify, store, settings, [])


def tell_without_fleet(failures: Iterable[Unstarted], settings: Settings) -> None:
    """For when the fleet, which knows who has been told, cannot be used. Each webhook gets one notice."""
    for failure in {repr(it.notify): it for it in failures}.values():
        if failure.notify and "failed" in notices.events_of(failure.notify):
            with _warning_if_unsent(failure.result.recipe, failure.result.id):
                _send(failure.notify, notices.notice("failed", Health(failure.result), failure.scope), settings)


def _tell(
    result: Result, scope: str, target: dict[str, Any], store: ChangeStore, settings: Settings, stand_ins: list[str]
) -> None:
    key = health_key(result.recipe, scope)
    with _warning_if_unsent(result.recipe, result.id):
        stored = store.get(_TABLE, [key, *stand_ins])
        health = Health.from_json(stored.pop(key, None))
        for text in stored.values():
            health.take_over(Health.from_json(text))
        if event := health.add(result, time.time(), can_tell=True):
            _send(target, notices.notice(event, health, scope), settings)
        store.put(_TABLE, {**dict.fromkeys(stored), key: health.to_json()})


@contextmanager
def _warning_if_unsent(recipe: str, run_id: str) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        log.warning("%s: its notice was not sent: %s", recipe, error, extra={"run_id": run_id})


def _send(target: dict[str, Any], body: dict[str, Any], settings: Settings) -> None:
    for retries in range(_RETRIES):
        with suppress(Transient):
            return notices.post(target, body)
        time.sleep(min(settings.retry_initial_interval_seconds, 2) * 2**retries)
    return notices.post(target, body)
