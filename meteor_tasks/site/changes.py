"""What changed in each run, in an analyst's words: for the page of recent changes, and for each asset's history."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from meteor_tasks.catalog.assets.asset import Asset
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.changes.diff import Change, Changes, Diff
from meteor_tasks.catalog.reports.changes import describe
from meteor_tasks.catalog.times import DAY
from meteor_tasks.model.facts import keys_on
from meteor_tasks.model.record import present
from meteor_tasks.model.values import JsonObject, text_in
from meteor_tasks.site.files import Files, Table
from meteor_tasks.site.pages import reference

_RECENT_DAYS, _RECENT_RUNS = 30, 100
_EVENTS_OF_AN_ASSET = 200
_ASSETS_IN_A_FILE = 100
_LINES_OF_SQL = 60
#: What an edge means, where it was added and where it was removed.
_EDGES = {
    "derived_from": ("Now reads", "No longer reads"),
    "generates": ("Now fills", "No longer fills"),
    "references": ("Has a new foreign key to", "Has lost its foreign key to"),
}


class Run(NamedTuple):
    """One in which something changed. A comparison that `--since` asked for has no time and no recipe."""

    at: int | None
    recipe: int | None
    #: Empty once the run is no longer recent.
    file: str
    changes: int
    breaking: int


class Past(NamedTuple):
    #: The oldest first.
    runs: list[Run]
    #: By asset, its changes in each run.
    history: Table


def write_past(state: State, files: Files, earlier: Past, since: int, with_readers: bool) -> Past:
    """`earlier` knows the runs up to `since`, so only later ones are compared."""
    horizons = dict(state.db.execute("SELECT id, coalesce(kept_since, 0) FROM recipes"))
    runs = [run for run in earlier.runs if (run.at or 0) > horizons[run.recipe]]
    changed, oldest = _changed_by_run(state, since), last_run(state) - _RECENT_DAYS * DAY
    table = earlier.history
    if changed or len(runs) < len(earlier.runs):
        times, history = {run.at for run in runs}, defaultdict[str, list[Any]](list)
        for key, events in files.read_table(earlier.history).items():
            history[key] = [event for event in orjson.loads(events) if event["at"] in times]
        for (at, recipe), urns in changed:
            before, after = State(state.db, at - 1), State(state.db, at)
            report = Report(before, after, before.including(after.holds), urns, with_readers)
            if report.by_asset:
                runs.append(report.write(files, at, recipe) if at > oldest else Run(at, recipe, "", 0, 0))
            for key, event in report.events(at):
                history[key].append(event)
        kept = {key: events[-_EVENTS_OF_AN_ASSET:] for key, events in history.items() if events}
        table = files.write_table(kept, _ASSETS_IN_A_FILE)
    recent = {run.at for run in runs[-_RECENT_RUNS:] if (run.at or 0) > oldest}
    return Past([run if run.at in recent else Run(run.at, run.recipe, "", 0, 0) for run in runs], table)


def write_comparison(old: State, new: State, graph: State, files: Files, with_readers: bool) -> Past:
    urns = Diff(old, new, graph).changed_urns()
    if old.recipes is not None:
        # A system that the earlier records lack altogether was not compared, and is not new.
        systems = set(old.db.execute(f"SELECT DISTINCT r.source, scope FROM {old.records}"))
        members = graph.members("r.urn", urns)
        urns = [urn for urn in urns if (members[urn].source, members[urn].scope) in systems]
    report = Report(old, new, graph, urns, with_readers)
    history = {key: [event] for key, event in report.events(None)}
    return Past([report.write(files, None, None)], files.write_table(history, _ASSETS_IN_A_FILE))


class Report(Diff):
    """The changes of some records, by asset. A rename is one change, and what is only possible is told apart."""

    def __init__(self, old: State, new: State, graph: State, urns: Iterable[str], with_readers: bool) -> None:
        super().__init__(old, new, graph)
        self._numbers: dict[str, int] = {}
        self._found = self.about(urns)
        changes = [it for it in self._found.changes if with_readers or it.change != "grants_changed"]
        self._renames = {_subject(it): it.after for it in changes if it.change.endswith("_likely_renamed")}
        arrivals = {(urn, new) if column is not None else (new, None) for (urn, column), new in self._renames.items()}
        assets, later = (state.assets(it.urn for it in changes) for state in (graph, new))
        # A model may have moved to another table, and its page with it.
        self._listed = {urn: it if later[urn].is_missing else later[urn] for urn, it in assets.items()}
        self.by_asset: dict[str, list[JsonObject]] = {}
        for it in changes:
            is_told = it.change in ("column_added", "entity_added") and _subject(it) in arrivals
            if not (is_told or it.change.endswith("_likely_renamed")):
                rows = self.by_asset.setdefault(self._listed[it.urn].key, [])
                rows += [row] if (row := self._row(it, assets[it.urn])) not in rows[-20:] else []

    def write(self, files: Files, at: int | None, recipe: int | None) -> Run:
        graph, owners = self._graph, {it.urn: it.owners for it in _affected(self._found)}
        affected, listed = graph.assets(self._numbers), {it.key: it for it in self._listed.values()}
        file = files.write_json(
            {
                "assets": [(reference(listed[key]), rows) for key, rows in self.by_asset.items()],
                "affected": [(reference(affected[urn]), list(map(str, owners[urn]))) for urn in self._numbers],
            }
        )
        rows = [row for rows in self.by_asset.values() for row in rows]
        return Run(at, recipe, file, len(rows), sum("breaking" in row for row in rows))

    def events(self, at: int | None) -> Iterator[tuple[str, JsonObject]]:
        for key, rows in self.by_asset.items():
            counted = [row | {name: len(row[name]) for name in ("sure", "unsure") if name in row} for row in rows]
            yield key, {"at": at, "changes": counted}

    def _row(self, change: Change, asset: Asset) -> JsonObject:
        unsure = set(change.may_affect)
        numbers = [(self._numbers.setdefault(urn, len(self._numbers)), urn in unsure) for urn in change.affected]
        return present(
            **self._words(change, asset),
            breaking=change.breaking,
            sure=[number for number, is_unsure in numbers if not is_unsure],
            unsure=[number for number, is_unsure in numbers if is_unsure],
        )

    def _words(self, change: Change, asset: Asset) -> JsonObject:
        """`text` is followed by a link to `other`."""
        kind, new_name = change.change, self._renames.get(_subject(change))
        if kind == "column_removed" and new_name:
            return {"text": f"Column {change.column} was likely renamed to {new_name}", "column": change.column}
        if kind == "entity_removed" and new_name:
            return {"text": "Likely renamed to", "other": reference(self._new.asset(new_name))}
        if kind.startswith("entity_"):
            verb, member = kind.removeprefix("entity_"), asset.member(change.urn)
            return {"text": f"Its {member.sort} was {verb}" if member is not asset.main else verb.capitalize()}
        edge = change.after or change.before
        if kind.startswith("edge_") and edge["type"] in _EDGES:
            text = _EDGES[edge["type"]][kind == "edge_removed"]
            if kind == "edge_changed":
                text = "Has other foreign keys to" if keys_on(edge) else "Uses other columns of"
            return {"text": text, "other": reference(self._graph.asset(edge["target_urn"]))}
        text = describe(self._found, change)
        lines = _changed_lines(text_in(change.before), text_in(change.after)) if kind == "sql_changed" else None
        return {"text": text[0].upper() + text[1:], "column": change.column, "lines": lines}


def _subject(change: Change) -> tuple[str, str | None]:
    return change.urn, change.column


def _affected(found: Changes) -> Iterator[Any]:
    return (it for change in found.changes for it in found.affected_by(change))


def _changed_lines(before: str, after: str) -> list[str]:
    lines = list(difflib.unified_diff(before.splitlines()[:2000], after.splitlines()[:2000], n=1, lineterm=""))[3:]
    lines = ["…" if line.startswith("@@") else line[:500] for line in lines]
    return lines if len(lines) <= _LINES_OF_SQL else [*lines[:_LINES_OF_SQL], "…"]


def last_run(state: State) -> int:
    return int(state.db.value("SELECT max(at) FROM runs WHERE at <= ?", state.at))


def _changed_by_run(state: State, since: int) -> list[tuple[tuple[int, int], list[str]]]:
    """The URNs that came, went or changed. What a recipe's first run found was not added then."""
    query = """SELECT at, recipe FROM runs r WHERE at > ? AND at <= ?
        AND EXISTS (SELECT 1 FROM runs WHERE recipe = r.recipe AND at < r.at)"""
    runs, found = dict(state.db.execute(query, [since, state.at])), defaultdict(set)
    query = """SELECT urn, since, until FROM versions CROSS JOIN records ON id = record
        WHERE since BETWEEN ?1 AND ?2 OR until BETWEEN ?1 AND ?2"""
    for urn, *ends in state.db.execute(query, [min(runs), max(runs)]) if runs else ():
        for at in runs.keys() & ends:
            found[at, runs[at]].add(urn)
    return sorted((run, sorted(urns)) for run, urns in found.items())
