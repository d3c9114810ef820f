"""Writes the pages and the paths, a few dozen assets to a file. What an earlier build wrote is copied if it holds."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import orjson

from meteor_tasks.catalog.assets.asset import Asset, Member
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.lineage.steps import has_steps
from meteor_tasks.model.record import LINEAGE_EDGES
from meteor_tasks.model.values import JsonObject
from meteor_tasks.site.files import Files, Lines, in_groups
from meteor_tasks.site.pages import Mark, Pages, marks_of
from meteor_tasks.site.paths import Paths, reader_count

_ASSETS_IN_A_GROUP = 48
_ASSETS_IN_A_TASK = 1000
#: A small site is cut into this many, so that processes can share it too.
_LEAST_TASKS = 8


class Group(NamedTuple):
    first: str
    last: str
    size: int
    #: The names of its files. It has no `paths` if none of its assets has lineage.
    pages: str
    paths: str


class Work(NamedTuple):
    keys: list[str]
    outdated: list[str]
    #: Those that have the rest of the keys.
    earlier: list[Group]


def plan(keys: list[str], outdated: set[str] | None, earlier: list[Group]) -> tuple[list[Group], list[list[Work]]]:
    """The groups that stay as they are, and the work on the others, in tasks. With no `outdated`, all keys are."""
    most = min(_ASSETS_IN_A_TASK, len(keys) // _LEAST_TASKS)
    kept, tasks, size = [], list[list[Work]](), most
    firsts = [it.first for it in earlier]
    for some in in_groups(keys, _ASSETS_IN_A_GROUP):
        overlapping = earlier[max(0, bisect_right(firsts, some[0]) - 1) : bisect_right(firsts, some[-1])]
        own = some if outdated is None else [key for key in some if key in outdated]
        if not own and overlapping[0][:3] == (some[0], some[-1], len(some)):
            kept.append(overlapping[0])
            continue
        if size >= most:
            tasks.append([])
            size = 0
        tasks[-1].append(Work(some, own, overlapping if len(own) < len(some) else []))
        size += len(some)
    return kept, tasks


def write_groups(
    state: State, files: Files, task: list[Work], with_readers: bool
) -> tuple[list[Group], dict[str, list[Mark]]]:
    """Also returns the marks of the pages that it made."""
    state = _WithoutFigures(state)
    maker, finder = Pages(state, with_readers), Paths(state)
    assets = state.loaded([key for work in task for key in work.outdated])
    groups, marks = [], {}
    for keys, outdated, earlier in task:
        pages: Lines = {key: it for group in earlier for key, it in files.read_lines(group.pages).items()}
        paths: Lines = {key: it for own in earlier if own.paths for key, it in files.read_lines(own.paths).items()}
        for key, asset in zip(outdated, assets, strict=False):
            columns = asset.columns()
            page = maker.page(asset, columns)
            if its_marks := marks_of(page):
                marks[key] = its_marks
            paths.pop(key, None)
            if has_steps(asset, columns.values()):
                paths[key] = orjson.dumps(found := finder.of(asset))
                page["readerCount"] = reader_count(found)
            pages[key] = orjson.dumps(page)
        linked = [(key, paths[key]) for key in keys if key in paths]
        names = files.write_lines((key, pages[key]) for key in keys), files.write_lines(linked) if linked else ""
        groups.append(Group(keys[0], keys[-1], len(keys), *names))
    state.forget()
    return groups, marks


class _WithoutFigures(State):
    """Its entities have no profiles, so that no page can come to depend on one."""

    def __init__(self, state: State) -> None:
        super().__init__(state.db, state.at, state.recipes)
        self._json: dict[int, bytes] = {}
        # An entity is needed for a moment. Memory that is used again at once is still in the processor's cache.
        self.entity = lru_cache(8)(self._entity)

    def forget(self) -> None:
        """It and its assets refer to each other, and would otherwise stay until Python's collector runs."""
        self._assets, self._json = {}, {}

    def loaded(self, keys: list[str]) -> Iterator[Asset]:
        """One for each key, with its edges, its neighbours and its entities at hand."""
        assets = self.assets(keys)
        self.load_links(assets.values())
        links = [link for it in assets.values() for link in it.links if link.type in LINEAGE_EDGES]
        linked = self.assets({end for link in links for end in (link.source_urn, link.target_urn)})
        self.assets({link.source_urn for urn in linked.keys() & assets.keys() for link in assets[urn].links})
        ids = [member.id for it in (assets | linked).values() for member in it.members]
        self._json = dict(self.db.among("SELECT record, json FROM entities WHERE record IN (...)", ids))
        return (assets[key] for key in keys)

    def _entity(self, member: Member) -> JsonObject:
        json = self._json.get(member.id) or self.db.value("SELECT json FROM entities WHERE record = ?", member.id)
        entity: JsonObject = orjson.loads(json)
        entity["properties"] = entity.get("properties") or {}
        return entity
