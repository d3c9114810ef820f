"""What changes from run to run: an asset's size, use and freshness, and its rows over time.

The rest of a profile may hold values from its rows, and is left out.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from meteor_tasks.catalog.assets.state import NOW, State
from meteor_tasks.catalog.store.rows import UNSEEN_SINCE
from meteor_tasks.model.facts import counts_in_stats, modified_at, was_written, write_marks
from meteor_tasks.model.record import Entity, present
from meteor_tasks.model.values import JsonObject, count_in, epoch_millis, map_in, text_in
from meteor_tasks.site.files import Files, Lines, Table

_ASSETS_IN_A_FILE = 250
_COUNTS = ("total_rows", "size_bytes", "usage_count")
_TIMES = ("last_used", "tested_at", "freshness_checked_at")
_USUAL = frozenset((*_COUNTS, "write_count", "table_id"))
#: With more points than this, a plot loses every second one of its older half.
_MOST_POINTS = 90

#: An asset's key, the URN and the recipe of the record that names it, and the profiles of all its records as JSON.
_Current = tuple[str, str, int, str]


class Figures(NamedTuple):
    table: Table
    #: The keys of the assets that have each problem, and of those whose server counted no use.
    problems: dict[str, list[str]]
    never_used: list[str]


def write_figures(state: State, files: Files, earlier: Table, since: int) -> Figures:
    """`earlier` knows the runs up to `since`, so only later ones are read."""
    current, figures = _current(state), Lines()
    tracks = _Tracks(state, files.read_table(earlier), since)
    if state.recipes is None:
        tracks.replay(current)
    problems, never_used = defaultdict(list), []
    horizons = dict(state.db.execute("SELECT id, kept_since FROM recipes WHERE kept_since"))
    for key, urn, recipe, json in current:
        own: JsonObject = {"recipe": recipe} if urn == key else {"recipe": recipe, "of": urn}
        stored = orjson.loads(json) if json else {}
        profile = map_in(stored.get("profile"))
        for name in _COUNTS:
            if name in profile and (count := count_in(profile[name])) is not None:
                own[name] = count
        if len(stored) > 1 or not _USUAL.issuperset(profile):
            own = _rare(state, key, stored, profile) | own
            for problem in ["unseen"] * ("seen" in own) + ["job"] * (own.get("last_run") == "failed"):
                problems[problem].append(key)
        if own.get("usage_count") == 0:
            never_used.append(key)
        if track := _follow(tracks.of(key, urn, recipe), state.last_run(recipe), profile):
            own["track"] = _since(track, horizons[recipe]) if recipe in horizons else track
        # orjson leaves kilobytes of room behind its result, which a copy does not keep.
        figures[key] = bytes(memoryview(orjson.dumps(own)))
    return Figures(files.write_table(figures, _ASSETS_IN_A_FILE, bytes), dict(problems), never_used)


class _Tracks:
    """Each asset's track up to its last run. Most are parsed only for a moment, which saves memory and time."""

    def __init__(self, state: State, before: Lines, since: int) -> None:
        self._state, self._before, self._since = state, before, since
        self._replayed: dict[str, list[Any]] = {}

    def of(self, key: str, urn: str, recipe: int) -> list[Any]:
        if key in self._replayed:
            return self._replayed[key]
        if key in self._before:
            earlier = orjson.loads(self._before[key])
            if earlier["recipe"] == recipe and earlier.get("of", key) == urn:
                return earlier.get("track") or []
        # A table that is back brings its past with it.
        track: list[Any] = []
        for at, json in _profiles_of(self._state, urn, recipe, self._since) if self._since else ():
            _follow(track, at, _profile_in(json))
        return track

    def replay(self, current: list[_Current]) -> None:
        """Follows the runs that no build has seen."""
        named: dict[str, _Current] = {}
        for urn, recipe, at, json in _profiles_between(self._state, self._since):
            named = named or {it[1]: it for it in current}
            if urn in named and named[urn][2] == recipe:
                key = named[urn][0]
                self._replayed[key] = _follow(self.of(key, urn, recipe), at, _profile_in(json))


def _current(state: State) -> list[_Current]:
    rows = state.db.execute(f"SELECT coalesce(describes, urn), urn, recipe, profile FROM {state.records}").fetchall()
    found = {row[0]: row for row in rows}
    # Where there is a choice to make, or the past is asked for, the catalog decides.
    others = set(found) if state.at != NOW else {row[0] for row in rows if found[row[0]] is not row}
    for key, asset in state.assets(others).items():
        each = [state.profile(member) for member in reversed(asset.members)]
        profile = {name: it for own in each for name, it in map_in(own.get("profile")).items()}
        found[key] = key, asset.urn, asset.main.recipe, orjson.dumps(each[-1] | present(profile=profile)).decode()
    return list(found.values())


def _rare(state: State, key: str, stored: JsonObject, profile: JsonObject) -> JsonObject:
    failures, columns = map_in(profile.get("test_failures")), map_in(stored.get("columns"))
    return counts_in_stats(profile) | present(
        **{name: epoch_millis(profile[name]) for name in _TIMES if name in profile},
        modified=modified_at(Entity("", "", "", properties={"profile": profile})),
        last_run=text_in(map_in(profile.get("last_run")).get("state")),
        failures={name: it for name, it in failures.items() if count_in(it)},
        columns={name: _of_a_column(map_in(it)) for name, it in columns.items()},
        seen=UNSEEN_SINCE in stored and state.collected_at(state.asset(key).main),
    )


def _of_a_column(profile: JsonObject) -> list[float | None]:
    return [
        it if type(it := profile.get(name)) in (int, float) else None for name in ("null_fraction", "distinct_count")
    ]


def _profiles_between(state: State, since: int) -> Iterable[Any]:
    """But for those of each recipe's last run, which are the current ones."""
    query = """SELECT urn, recipe, at, json FROM runs
        CROSS JOIN record_profiles ON run = runs.id CROSS JOIN records r ON r.id = record
        WHERE at > ?1 AND at < (SELECT max(at) FROM runs own WHERE own.recipe = runs.recipe AND at <= ?2)
        ORDER BY runs.id"""
    return state.db.execute(query, [since, state.at])


def _profiles_of(state: State, urn: str, recipe: int, until: int) -> Iterable[Any]:
    query = f"""SELECT at, json FROM {state.ever().records}
        CROSS JOIN runs ON runs.recipe = v.recipe AND at >= since AND at < until AND at <= ?
        CROSS JOIN record_profiles p ON p.run = runs.id AND p.record = r.id
        WHERE urn = ? AND +v.recipe = ? ORDER BY at"""
    return state.db.execute(query, [until, urn, recipe])


def _profile_in(json: str) -> JsonObject:
    return map_in(orjson.loads(json or "{}").get("profile"))


def _follow(track: list[Any], at: int, profile: JsonObject) -> list[Any]:
    """A track is when the data last changed, as `freshness.changed_at` has it, the latest signs of writing, and the
    points of the plot. Those are one text, which is quick to copy from build to build.
    """
    if marks := write_marks(profile):
        changed, earlier, points = track or (None, dict[str, int](), "")
        if earlier == marks:
            return track
        if earlier and was_written(earlier, marks):
            changed = at
        if "total_rows" in marks and marks["total_rows"] != earlier.get("total_rows"):
            points = f"{points} {at}:{marks['total_rows']}"
            if points.count(" ") > _MOST_POINTS:
                each, half = points.split(), _MOST_POINTS // 2
                points = " ".join(["", *each[:half:2], *each[half:]])
        track[:] = changed, earlier | marks, points
    return track


def _since(track: list[Any], horizon: int) -> list[Any]:
    """Without what `keep_days` has deleted. The last count before that time still held at it."""
    changed, marks, points = track
    while points and int((first := points[1:].partition(":"))[0]) < horizon:
        count, _, later = first[2].partition(" ")
        is_replaced = later and int(later.partition(":")[0]) <= horizon
        points = f" {later}" if is_replaced else f" {horizon}:{count} {later}".rstrip()
    return [changed if changed and changed > horizon else None, marks, points]
