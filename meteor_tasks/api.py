"""The Python API. Import these names from `meteor_tasks`."""

from pathlib import Path
from typing import TYPE_CHECKING

from meteor_tasks.catalog.errors import CatalogError
from meteor_tasks.catalog.questions import AnyPath, Catalog

if TYPE_CHECKING:
    from meteor_tasks.pipeline.result import Result

__all__ = ["Catalog", "CatalogError", "open_catalog", "run"]


def open_catalog(path: AnyPath, *more: AnyPath) -> Catalog:
    """A catalog file, or NDJSON files and folders of them. It has a method for each question."""
    return Catalog(path, *more)


def run(
    path: AnyPath,
    *,
    var: AnyPath | None = None,
    config: AnyPath | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    full: bool = False,
    allow_removals: bool = False,
) -> "list[Result]":
    """Run a recipe, or a folder of recipes, on this host. The options are those of `meteor run`.

    It returns one result for each recipe. A recipe that fails or cannot be loaded raises nothing: look at its `status`.
    """
    from meteor_tasks.pipeline.job import Options
    from meteor_tasks.pipeline.request import load_request, run_locally
    from meteor_tasks.recipe.problems import Invalid
    from meteor_tasks.recipe.settings import load_settings

    var_file, settings_file = (Path(it).expanduser() if it else None for it in (var, config))
    try:
        settings = load_settings(settings_file)
    except Invalid as error:
        raise ValueError(str(error)) from None
    options = Options(limit=limit or None, dry_run=dry_run, full=full, allow_removals=allow_removals)
    return run_locally(load_request(Path(path).expanduser(), var_file, settings_file, settings, options))
