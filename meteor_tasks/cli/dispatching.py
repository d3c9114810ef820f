"""What `meteor-dispatch` does with a request: it runs it on the fleet, or else on this host."""

import signal
from typing import NoReturn

import click

from meteor_tasks.cli.common import say
from meteor_tasks.cli.request import end, run_here, wait
from meteor_tasks.fleet.broker import configured_url
from meteor_tasks.fleet.dispatcher import FleetRunner, find_fleet
from meteor_tasks.fleet.fleet import Fleet
from meteor_tasks.pipeline.local.notices import tell_without_fleet
from meteor_tasks.pipeline.request import Request
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.unstarted import Unstarted
from meteor_tasks.plugin import Permanent


def run_on_fleet(request: Request, broker: str | None, detach: bool) -> NoReturn:
    if not (request.jobs or request.unstarted):
        end(request, [])
    if not (fleet := _join_fleet(request, broker)):
        _fall_back(request, detach)
    if not request.jobs:
        end(request, [])
    runner = FleetRunner(fleet, request.jobs, request.settings, detach=detach)
    if not detach:
        wait(request, runner, signal.SIGINT)
    runner.start()
    for job in request.jobs:
        if job.id not in runner.results:
            click.echo(job.id)
    end(request, list(runner.results.values()))


def _join_fleet(request: Request, broker: str | None) -> Fleet | None:
    """Has the fleet record the recipes that cannot be loaded. If it cannot be used, this process reports that."""
    try:
        if fleet := find_fleet(configured_url(broker)):
            fleet.require_fit()
            for failure in request.unstarted:
                fleet.fail_unstarted(failure)
    except Permanent as error:
        stopped = [Unstarted.of_job(job, f"it was not started: {error}") for job in request.jobs if job.options.is_real]
        tell_without_fleet(request.unstarted + stopped, request.settings)
        if request.jobs:
            raise
        say(f"Error: {error}")
        end(request, [])
    return fleet


def _fall_back(request: Request, detach: bool) -> NoReturn:
    nobody = "No broker is configured and no worker listens on localhost:6379"
    refused = [job for job in request.jobs if detach or job.recipe.incremental or job.recipe.removals]
    stopped = [Unstarted.of_job(job, f"it was not started. {nobody}") for job in refused if job.options.is_real]
    tell_without_fleet(stopped, request.settings)
    if request.jobs and detach:
        raise click.UsageError(f"{nobody}, so there is nothing to --detach from")
    if request.jobs:
        say(f"{nobody}, so the recipes run on this host.")
    for job in refused:
        why = f"{job.recipe.file}: its change state is the fleet's; start a worker, or use `meteor run` for a local one"
        say(why)
        request.jobs.remove(job)
        request.invalid.append(Result.failure("", job.recipe.name, why))
    run_here(request)
