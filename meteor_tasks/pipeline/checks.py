"""Trying a source or a sink without writing anything."""

from collections.abc import Iterator
from contextlib import closing

from meteor_tasks.pipeline import logs
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.run import explain
from meteor_tasks.plugin import Plugin
from meteor_tasks.plugin.tally import Tally
from meteor_tasks.recipe.model import Configured, Recipe
from meteor_tasks.recipe.problems import Problem


def connection_problems(recipe: Recipe) -> Iterator[Problem]:
    logs.hide(recipe.mask)
    for configured in recipe.plugins:
        with closing(configured.plugin):
            tally = check(Job(recipe), configured)
        for is_warning, messages in ((False, tally.errors), (True, tally.warnings)):
            yield from (Problem(recipe.file, configured.line, f"{configured.name}: {m}", is_warning) for m in messages)


def check(job: Job, configured: Configured[Plugin]) -> Tally:
    """Tries once, with no retry."""
    ctx = job.context(configured)
    ctx.backoff = None
    try:
        configured.plugin.check(ctx)
    except Exception as error:
        ctx.tally.fail(explain(error, configured, ctx))
    return ctx.tally
