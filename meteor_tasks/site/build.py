"""Writes the site, or brings it up to date. docs/site.md says what its files are."""

import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import orjson

from meteor_tasks.catalog.assets.state import NOW, State
from meteor_tasks.catalog.errors import CatalogError
from meteor_tasks.catalog.questions import Catalog
from meteor_tasks.catalog.times import When
from meteor_tasks.model.values import JsonObject
from meteor_tasks.site.changes import Past, Run, last_run, write_comparison, write_past
from meteor_tasks.site.figures import write_figures
from meteor_tasks.site.files import Table, name_of
from meteor_tasks.site.folder import Folder, check_replaceable, locked
from meteor_tasks.site.groups import Group, plan, write_groups
from meteor_tasks.site.helpers import Helpers, helpers_for
from meteor_tasks.site.index import Segment, plan_index, write_segment
from meteor_tasks.site.listing import Listing
from meteor_tasks.site.outdated import outdated_keys
from meteor_tasks.site.overview import Overview, write_inherited
from meteor_tasks.site.pages import Mark


class Built(NamedTuple):
    """What a build leaves for the next."""

    #: The time of the last run that it knew.
    at: int = 0
    groups: list[Group] = []
    marks: dict[str, list[Mark]] = {}
    segments: list[Segment] = []
    figures: Table = []
    past: Past = Past([], [])


def refresh_site(catalog_path: Path, folder: Path, *, readers: bool) -> None:
    """Brings the site up to date with the catalog, or raises `CatalogError`.

    Any thread of any process may call it. The build has a process of its own, and its memory ends with that.
    """
    command = [sys.executable, "-P", "-m", "meteor_tasks.site", str(catalog_path), str(folder), *["readers"] * readers]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if ran.returncode:
        last_words = "".join(ran.stderr.splitlines()[-1:]) or f"exit status {ran.returncode}"
        raise CatalogError(ran.stdout.strip() or f"the site could not be written to {folder}: {last_words}")


def write_site(
    catalog: Catalog, path: Path, since: When | Catalog | None = None, at: When | None = None, readers: bool = False
) -> tuple[Path, int, int]:
    """Returns the page to open, and the numbers of assets and of entities."""
    check_replaceable(path := path.resolve())
    # The catalog is read only once the folder is ours, so the build that ends last has the last commit.
    with locked(path) as folder, ExitStack() as stack:
        compared = None
        if since:
            old, state, graph = stack.enter_context(catalog.comparison(since, at=at))
            compared = write_comparison(old, state, graph, folder.files, readers)
        else:
            state = stack.enter_context(catalog.state(at))
        helpers = stack.enter_context(helpers_for(state, folder.files))
        listing = _build(state, folder, helpers, compared, readers)
        return path / "index.html", listing.count, listing.entities


def _build(state: State, folder: Folder, helpers: Helpers, compared: Past | None, readers: bool) -> Listing:
    has_history = state.recipes is None
    before = (has_history and _earlier_build(state, folder.memory, readers)) or Built()
    figuring = helpers.start(write_figures, before.figures, before.at)
    comparing = helpers.start(write_past, before.past, before.at, readers) if has_history else None
    listing = Listing(state)
    segments, records = plan_index(listing.key_of, before.segments)
    indexing = [helpers.start(write_segment, records)] if records else []
    inheriting = helpers.start(write_inherited)
    outdated = outdated_keys(state, before.at) if before.at else None
    groups, tasks = plan(listing.keys, outdated, before.groups)
    writing = [helpers.start(write_groups, task, readers) for task in tasks]
    overview = Overview(state, folder.files, listing, readers)
    summary = overview.of_the_records()
    helpers.join_in()

    marks = {key: it for key, it in before.marks.items() if key in listing.numbers and key not in (outdated or ())}
    for its_groups, its_marks in (task.result() for task in writing):
        groups += its_groups
        marks |= its_marks
    segments += [task.result() for task in indexing]
    figures, (inherited, heirs) = figuring.result(), inheriting.result()
    past = comparing.result() if comparing else Past([], [])
    built = Built(last_run(state), sorted(groups), marks, segments, figures.table, past)

    unused = listing.unused(figures.never_used)
    rest = overview.of_the_pages(marks, figures, {"inherited": heirs, "unused": {"yes": unused} if unused else {}})
    summary |= rest | {"facets": summary["facets"] | rest["facets"]}
    runs = [run for run in (compared or past).runs if run.file]
    summary |= {
        "groups": overview.write([(it.first, listing.numbers[it.first], it.pages, it.paths) for it in built.groups]),
        "figures": overview.table(figures.table),
        "inherited": overview.table(inherited),
        "history": overview.table((compared if compared and not has_history else past).history),
        "historySince": state.db.value("SELECT min(at) FROM runs") if has_history else None,
        "runs": [run._asdict() for run in runs],
        # All that a search starts from is in one file, since each request takes time.
        "search": overview.write(
            {
                **summary["search"],
                "segments": [(orjson.Fragment(folder.files.read(it.head)), _runs_of(it, listing)) for it in segments],
            }
        ),
    }
    name = folder.files.write_json(summary)
    names = {
        name,
        *overview.names,
        *(run.file for run in (*runs, *past.runs)),
        *(it for own in segments for it in own.files),
    }
    names |= {it for group in groups for it in (group.pages, group.paths)}
    is_continued = has_history and state.at == NOW
    memory = {"of": _identity(state, built.at, readers), "built": built} if is_continued else {}
    folder.publish(name, names - {""}, memory, keeps_previous=bool(before.at))
    return listing


def _runs_of(segment: Segment, listing: Listing) -> list[list[int]]:
    """Which asset each of its current records belongs to. In a run, both numbers go up in step: it is the place of its
    first record, the place after its last, and what to add to a place to get the number of the asset.
    """
    numbers, key_of, runs = listing.numbers, listing.key_of, list[list[int]]()
    for place, id in enumerate(segment.records):
        if id in key_of:
            shift = numbers[key_of[id]] - place
            if runs and runs[-1][1] == place and runs[-1][2] == shift:
                runs[-1][1] += 1
            else:
                runs.append([place, place + 1, shift])
    return runs


def _earlier_build(state: State, memory: JsonObject, readers: bool) -> Built | None:
    """If it was of this catalog, by this code, and the catalog still knows all that has happened since."""
    if state.at != NOW or not memory or memory["of"][0] != _code():
        return None
    at, groups, marks, segments, figures, (runs, history) = memory["built"]
    if memory["of"] != _identity(state, at, readers) or state.db.value(
        "SELECT 1 FROM recipes WHERE kept_since > ?", at
    ):
        return None
    past = Past([Run(*it) for it in runs], history)
    return Built(at, [Group(*it) for it in groups], marks, [Segment(*it) for it in segments], figures, past)


def _identity(state: State, at: int, readers: bool) -> list[object]:
    """Each recipe's last run up to that time. A recipe that was forgotten since makes it differ."""
    query = "SELECT recipe || ' ' || max(at) || ' ' || token FROM runs WHERE at <= ? GROUP BY recipe"
    return [_code(), readers, name_of(repr(state.db.column(query, at)).encode())]


@cache
def _code() -> str:
    """Another release may write other files for the same records."""
    package = Path(__file__).parents[1]
    sources = [file for name in ("site", "catalog", "model") for file in sorted((package / name).rglob("*.py"))]
    return name_of(b"".join(file.read_bytes() for file in sources))
