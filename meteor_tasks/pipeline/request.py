"""The recipes that one command or one call was asked to run."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from meteor_tasks.pipeline import telemetry
from meteor_tasks.pipeline.job import Job, Options
from meteor_tasks.pipeline.local.notices import tell_unstarted
from meteor_tasks.pipeline.local.runner import LocalRunner
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.unstarted import Unstarted
from meteor_tasks.recipe.loader import load_path
from meteor_tasks.recipe.outline import outline
from meteor_tasks.recipe.settings import DEFAULT_FILE, Settings


@dataclass
class Request:
    settings: Settings
    jobs: list[Job]
    #: A failed result for each recipe that cannot run.
    invalid: list[Result] = field(default_factory=list)
    #: The same failures, to be recorded and reported. A trial has none.
    unstarted: list[Unstarted] = field(default_factory=list)
    #: Where a command is to write the results.
    report: Path | None = None


def load_request(path: Path, var: Path | None, config: Path | None, settings: Settings, options: Options) -> Request:
    loaded = load_path(path, var, ignore=[config, DEFAULT_FILE])
    request = Request(settings, [Job(recipe, settings, options) for recipe in loaded.recipes])
    for file, problems in loaded.invalid.items():
        request.invalid.append(Result.failure("", file.stem, *map(str, problems)))
        if options.is_real:
            it = outline(file, loaded.variables)
            request.unstarted.append(Unstarted.of_file(it.name, it.scope, it.notify, [*map(str, problems)], settings))
    return request


def run_locally(request: Request) -> list[Result]:
    """For a program that goes on afterwards. An interrupt, such as a notebook's, cancels the runs and is raised."""
    tell_unstarted(request.unstarted, request.settings)
    with closing(LocalRunner(request.jobs)) as runner:
        try:
            runner.start()
            while not runner.is_over:
                runner.poll(0.2)
        finally:
            runner.cancel()
            while not runner.is_over:
                runner.poll(0.2)
    telemetry.flush()
    return [runner.results[job.id] for job in request.jobs] + request.invalid
