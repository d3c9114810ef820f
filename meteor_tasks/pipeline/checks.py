"""Trying a source or a sink without writing anything."""

from collections.abc import Iterator
from contextlib import closing

from meteor_tasks.pipeline import logs
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.run import explain
from meteor_tasks.plugin import Plugin
from meteor_tasks.recipe.model import Configured, Recipe
from meteor_tasks.recipe.problems import Problem


def connection_problems(recipe: Recipe) -> Iterator[Problem]:
    logs.hide(recipe.mask)
    for configured in recipe.plugins:
        with closing(configured.plugin):
            if problem := check(Job(recipe), configured):
                yield Problem(recipe.file, configured.line, f"{configured.name}: {problem}")


def check(job: Job, configured: Configured[Plugin]) -> str | None:
    """Tries once, and returns what is wrong."""
    ctx = job.context(configured)
    ctx.backoff = None
    try:
        configured.plugin.check(ctx)
    except Exception as error:
        return explain(error, configured, ctx)
    return ctx.tally.errors[0] if ctx.tally.errors else None
