"""A command's side of a request: its options, waiting for its runs, and reporting."""

import logging
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import click
import orjson

from meteor_tasks.cli.common import FAILED, INVALID, say
from meteor_tasks.cli.progress import Progress
from meteor_tasks.cli.results import announce
from meteor_tasks.pipeline import heap, telemetry
from meteor_tasks.pipeline.job import Options
from meteor_tasks.pipeline.local.notices import tell_unstarted
from meteor_tasks.pipeline.local.runner import LocalRunner
from meteor_tasks.pipeline.request import Request, load_request
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.runner import Runner
from meteor_tasks.pipeline.telemetry import logs
from meteor_tasks.recipe.settings import load_settings


def prepare(
    path: Path,
    var: Path | None,
    config: Path | None,
    log_level: str | None,
    report: Path | None,
    limit: int | None,
    **flags: bool,
) -> Request:
    settings = load_settings(config)
    logs.to_stderr(log_level or settings.log_level, settings.log_format)
    if settings.otel_enabled and not telemetry.is_installed():
        raise click.UsageError(telemetry.MISSING)
    if report and not os.access(report if report.exists() else report.parent, os.W_OK):
        raise click.UsageError(f"--report cannot be written to {report}")
    # To Meteor, a limit of 0 is no limit.
    request = load_request(path, var, config, settings, Options(limit=limit or None, **flags))
    request.report = report
    heap.keep_what_is_loaded()
    for problem in dict.fromkeys(problem for result in request.invalid for problem in result.errors):
        say(problem)
    return request


def run_here(request: Request) -> NoReturn:
    tell_unstarted(request.unstarted, request.settings)
    wait(request, LocalRunner(request.jobs), signal.SIGINT, signal.SIGTERM)


def wait(request: Request, runner: Runner, *cancel_on: signal.Signals) -> NoReturn:
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        if interrupted.is_set():
            os._exit(FAILED)
        interrupted.set()

    for number in cancel_on:
        signal.signal(number, interrupt)
    is_cancelling = False
    try:
        runner.start()
        with closing(Progress(runner, request.settings)) as progress:
            while not runner.is_over:
                if interrupted.is_set() and not is_cancelling:
                    is_cancelling = True
                    logging.getLogger(__name__).warning("Cancelling. Press Ctrl-C again to exit at once.")
                    runner.cancel()
                    continue
                runner.poll(0.2)
                progress.update()
    finally:
        runner.close()
    end(request, [runner.results[job.id] for job in request.jobs])


def end(request: Request, results: list[Result]) -> NoReturn:
    is_reported = True
    if request.report:
        try:
            request.report.write_bytes(orjson.dumps({"runs": results + request.invalid}, option=orjson.OPT_INDENT_2))
        except OSError as error:
            is_reported = False
            say(f"Error: --report cannot be written to {request.report}: {error.strerror}")
    announce(results, [it.result for it in request.unstarted], request.settings)
    telemetry.flush()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    has_failed = not is_reported or any(each.status != "succeeded" for each in results)
    # A cancelled plugin may still be waiting on its server, and a normal exit would wait with it.
    os._exit(INVALID if request.invalid else FAILED if has_failed else 0)
