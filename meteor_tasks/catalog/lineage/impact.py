"""What is affected when an asset, or one of its columns, is dropped or changed."""

import re
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from meteor_tasks.catalog.assets.asset import Asset, Link
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.lineage.flows import Flow, Place, inputs, is_among, readers
from meteor_tasks.model.values import map_in, maps_in, texts_in

Effect = Literal["values", "rows", "breaks"]
_GRAVITY = {"values": 0, "rows": 1, "breaks": 2}


class Hit(NamedTuple):
    place: Place
    effect: Effect
    is_certain: bool
    #: Whether the column or the asset itself goes away, so that whatever names it breaks.
    is_lost: bool = False
    #: False where the asset is affected, and its readers are not.
    goes_on: bool = True
    #: Whether only writes to it fail, because of a trigger.
    can_be_read: bool = False


@dataclass(slots=True)
class Affected:
    asset: Asset
    #: The hit through which it was first reached.
    cause: Hit
    effect: Effect
    is_certain: bool
    columns: dict[str, None] = field(default_factory=dict)
    #: Whether the column decides which rows it has, so that all its columns are affected.
    is_whole: bool = False
    #: Whether it may also break, where only a milder effect is certain.
    may_break: bool = False


class Impact:
    """A column that a reader only passes on affects just the columns made from it. Any other use affects them all.

    The walk names the assets in `stop_at`, and does not go past them.
    """

    def __init__(self, state: State, start: Asset, column: str | None = None, stop_at: Container[str] = ()) -> None:
        self._state, self.start, self._by_column = state, start, column is not None
        #: By key, the nearest first.
        self.affected: dict[str, Affected] = {}
        first = Hit(Place(start.key, column), "breaks", is_certain=True, is_lost=True)
        self._causes: dict[Hit, Hit | None] = {first: None}
        # Certain hits go first, so that an asset is shown with its most certain path.
        sure, unsure = deque([first]), deque[tuple[Hit, Hit]]()
        while sure or unsure:
            if not sure and self._reach(*(late := unsure.popleft())):
                sure.append(late[0])
            causes = [it for it in sure if it.place.key not in stop_at or it is first]
            sure.clear()
            assets = {asset.key: asset for asset in state.each(it.place.key for it in causes)}
            for cause in causes:
                for hit in self._next(cause, assets.get(cause.place.key) or state.asset(cause.place.key)):
                    if not hit.is_certain:
                        unsure.append((hit, cause))
                    elif self._reach(hit, cause):
                        sure.append(hit)

    def via(self, affected: Affected) -> list[Asset]:
        """The assets on the way to it, starting with the one that changes."""
        keys: list[str] = []
        hit: Hit | None = affected.cause
        while hit:
            keys += [hit.place.key] if keys[-1:] != [hit.place.key] else []
            hit = self._causes[hit]
        return [self._state.asset(key) for key in reversed(keys)]

    def columns(self, affected: Affected) -> list[str]:
        return list(affected.asset.column_names if affected.is_whole else affected.columns)

    def blocked(self) -> list[Asset]:
        """They use nothing that is lost, but need a view that breaks. So they fail, or are dropped, with that view.

        It also adds to `affected` those of which that is not certain.
        """
        causes, found = [it for it in self._causes if it.effect == "breaks"], dict[str, Asset]()
        causes = list({_failure(it): it for it in reversed(causes) if it.place.key != self.start.key}.values())[::-1]
        seen = set(map(_failure, causes))
        for cause in causes:
            for hit in self._failing_with(cause, self._state.asset(cause.place.key)):
                if _failure(hit) not in seen and hit.place.key != self.start.key:
                    seen.add(_failure(hit))
                    if hit.is_certain and hit.effect == "breaks":
                        self._causes.setdefault(hit, cause)
                        found[hit.place.key] = self._state.asset(hit.place.key)
                    elif hit.place.key not in found:
                        self._reach(hit, cause)
                    causes += [hit] if hit.effect == "breaks" and hit in self._causes else []
        broken = {key for key, it in self.affected.items() if it.effect == "breaks" and it.is_certain}
        return [asset for key, asset in found.items() if key not in broken]

    def _failing_with(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        yield from self._attached(cause, asset)
        yield from self._callers(cause, asset)
        if not cause.can_be_read and (asset.is_view or _is_pasted_into_its_readers(asset)):
            is_certain = cause.is_certain and not self._may_keep_its_rows(cause, asset)
            for flow in readers(self._state, asset):
                yield Hit(Place(flow.downstream.key), "breaks", is_certain, goes_on=False)
            yield from self._writers(cause._replace(place=Place(asset.key)), asset)

    def _may_keep_its_rows(self, hit: Hit, asset: Asset) -> bool:
        """A materialized view can still be read if only a function behind it fails, which the server does not track."""
        if asset.main.kind != "materialized_view":
            return False
        while cause := self._causes[hit]:
            if self._state.asset(hit.place.key).links_from("calls"):
                return True
            hit = cause
        return False

    def _reach(self, hit: Hit, cause: Hit) -> bool:
        """Whether the hit is new, and is still to be followed."""
        if hit in self._causes:
            return False
        self._causes[hit] = cause
        key, column, _ = hit.place
        # The asset that changes is named only for a part of it that needs the column, such as a generated column.
        if key != self.start.key or (self._by_column and column is not None and hit.effect == "breaks"):
            if not (it := self.affected.get(key)):
                it = self.affected[key] = Affected(self._state.asset(key), cause, hit.effect, hit.is_certain)
            # What may happen does not overrule what is certain.
            if hit.is_certain == it.is_certain and _GRAVITY[hit.effect] > _GRAVITY[it.effect]:
                it.effect = hit.effect
            it.may_break = it.effect != "breaks" and (it.may_break or hit.effect == "breaks")
            it.columns |= {} if column is None else {column: None}
            it.is_whole |= self._by_column and hit.is_certain and hit.goes_on and column is None
        return True

    def _next(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        if cause.goes_on:
            is_in_doubt = cause.is_lost and self._may_keep_its_rows(cause, asset)
            for flow in readers(self._state, asset):
                yield from self._read(cause._replace(is_certain=False) if is_in_doubt else cause, flow)
            yield from self._in_its_family(cause, asset)
        if cause.is_lost:
            yield from self._referrers(cause, asset)
            yield from self._writers(cause, asset)
        if cause.effect == "breaks":
            yield from self._attached(cause, asset)
            yield from self._callers(cause, asset)

    def _read(self, cause: Hit, flow: Flow) -> Iterator[Hit]:
        (_, column, into), whole = cause.place, Place(flow.downstream.key)
        is_certain, keeps_rows = cause.is_certain, flow.downstream.holds_own_rows
        breaks = cause.is_lost and flow.link.type != "generates" and not flow.properties.get("is_copy")
        if column is None and self._by_column and (updated := _only_updated(flow.link)):
            yield from (Hit(Place(whole.key, name), "values", is_certain) for name in updated)
            return
        if column is None:
            is_told = not self._by_column or flow.uses is not None or flow.traces_columns
            yield Hit(whole, "breaks" if breaks else "rows", is_certain and is_told, breaks and not keeps_rows)
            return
        is_lost = breaks and not keeps_rows
        # A `*` gives one column less, and the reader still runs. So does a job that copies whatever it finds.
        breaks &= not flow.lists("unnamed", column) and not (flow.keeps_names and flow.downstream.main.role == "job")
        effect: Effect = "breaks" if breaks else "values"
        made = flow.made_from(column, into)
        for place, _ in made:
            yield Hit(place, effect, is_certain, is_lost and (breaks or _is_passed_by_a_star(flow, column, place)))
        if flow.keeps_names:
            return
        if flow.uses is None:
            if flow.properties.get("may_use") is None or flow.lists("may_use", column):
                yield Hit(whole, "breaks" if breaks else "rows", is_certain=False)
        elif flow.lists("idle", column):
            yield from [Hit(whole, "breaks", is_certain, goes_on=False)] if breaks else []
        elif flow.lists("uses", column):
            is_filter = flow.lists("filters", column)
            if not is_filter and not (flow.is_traced or self._is_traced(flow.downstream)):
                yield from (Hit(whole, effect, is_certain, goes_on=False), Hit(whole, "rows", is_certain=False))
            elif is_filter or not made:
                yield Hit(whole, "breaks" if breaks else "rows", is_certain)

    def _is_traced(self, asset: Asset) -> bool:
        """Whether some record of it knows the sources of all its columns."""
        knowing = {link.source_urn for link in asset.links_from("derived_from") if "columns" in link.properties}
        return any(not asset.member(urn).leaves_unknown("column_lineage") for urn in knowing)

    def _in_its_family(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        """Its generated columns, the tables that inherit from it, and those that show its rows as their own."""
        column = cause.place.column
        for name, sources in asset.generated_columns.items() if column is not None else ():
            if is_among(asset, column or "", sources):
                yield cause._replace(place=Place(asset.key, name))
        if cause.is_lost and column is not None and _is_needed_by_its_table(asset, column):
            yield Hit(cause.place, "breaks", cause.is_certain, goes_on=False)
        for link in asset.links_to("inherits") if cause.is_lost else ():
            if column is None or is_among(asset, column, texts_in(link.properties.get("inherited"))):
                # A column that the child has of its own too follows a rename, and outlives a drop.
                is_certain = cause.is_certain and column not in texts_in(link.properties.get("also_own"))
                yield cause._replace(place=Place(self._key_of(link.source_urn), column), is_certain=is_certain)
        for link in asset.links_from("inherits"):
            if column is None or is_among(asset, column, texts_in(link.properties.get("inherited"))):
                parent = Place(self._key_of(link.target_urn), column)
                yield Hit(parent, "rows" if column is None else "values", cause.is_certain)

    def _referrers(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        """A foreign key breaks with the column that it points at. Its table keeps its rows, so its readers are safe."""
        column = cause.place.column
        for link in asset.links_to("references"):
            pairs = [it for own in link.foreign_keys for it in zip(own.columns, own.target_columns, strict=False)]
            for ours in [ours for ours, theirs in pairs if column is None or is_among(asset, column, [theirs])]:
                yield Hit(Place(self._key_of(link.source_urn), ours), "breaks", cause.is_certain, goes_on=False)
            if not pairs:
                yield Hit(
                    Place(self._key_of(link.source_urn)), "breaks", cause.is_certain and column is None, goes_on=False
                )

    def _writers(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        column = cause.place.column
        for flow in inputs(self._state, asset) if asset.links_to("generates") else ():
            if flow.link.type == "generates":
                writes = flow.properties.get("writes")
                named = texts_in(writes) + _in_constraints(asset, texts_in(flow.properties.get("conflict_constraints")))
                if column is None or writes is None or is_among(asset, column, named):
                    is_certain = cause.is_certain and (column is None or writes is not None)
                    yield Hit(Place(flow.upstream.key), "breaks", is_certain, goes_on=False)

    def _callers(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        """A caller has its callees' edges, so a column reaches it without this. A table, which calls a function in a
        default, a check or an index, has not. It keeps its rows, and only writes to it fail.
        """
        is_dropped = cause.is_lost and not self._by_column
        for link in asset.links_to("calls") if asset.main.role != "dataset" else ():
            caller = self._state.asset(link.source_urn)
            is_certain = cause.is_certain and not link.properties.get("ambiguous")
            if caller.holds_own_rows:
                yield Hit(Place(caller.key), "breaks", is_certain and is_dropped, goes_on=False, can_be_read=True)
                for writer in caller.links_to("generates"):
                    yield Hit(Place(self._key_of(writer.source_urn)), "breaks", is_certain=False, goes_on=False)
            elif is_dropped:
                yield Hit(Place(caller.key), "breaks", is_certain, is_lost=True)

    def _attached(self, cause: Hit, asset: Asset) -> Iterator[Hit]:
        """A trigger that breaks makes the writes to its table fail. A row policy decides which rows can be read."""
        for link in asset.links_from("attached_to"):
            table, events = self._state.asset(link.target_urn), set(texts_in(link.properties.get("events")))
            if "select" in events:
                yield Hit(Place(table.key), "rows", cause.is_certain)
                continue
            if "partition_key" in table.properties():
                events.add("update")  # A row that moves to another partition is deleted and inserted.
            # Whether a write reaches the statement that fails depends on its rows.
            for each in self._family(table):
                yield Hit(
                    Place(each.key), "breaks", cause.is_certain and each is table, goes_on=False, can_be_read=True
                )
                for writer in each.links_to("generates"):
                    if "writes" not in writer.properties or events.intersection(
                        texts_in(writer.properties.get("events"))
                    ):
                        yield Hit(Place(self._key_of(writer.source_urn)), "breaks", False, goes_on=False)

    def _key_of(self, urn: str) -> str:
        return self._state.asset(urn).key

    def _family(self, table: Asset) -> list[Asset]:
        """Those whose writes may fire the table's triggers: itself, its parents, and its partitions."""
        parents, partitions = [table], [table]
        for it in parents:
            found = (self._state.asset(link.target_urn) for link in it.links_from("inherits"))
            parents += [parent for parent in found if parent not in parents]
        for it in partitions:
            found = (self._state.asset(link.source_urn) for link in it.links_to("inherits"))
            partitions += [child for child in found if "partition_of" in child.properties() and child not in partitions]
        return parents + partitions[1:]


def _failure(hit: Hit) -> tuple[str, Effect, bool, bool]:
    return hit.place.key, hit.effect, hit.is_certain, hit.can_be_read


def _is_passed_by_a_star(flow: Flow, column: str, made: Place) -> bool:
    """Otherwise it is part of a whole row, as in `to_json(t)`, whose column stays whatever its name is."""
    name = column.lower()
    is_the_same = (made.column or "").lower() == name
    return is_the_same and all(len(it.sources) == 1 for it in flow.columns if it.name.lower() == name)


def _is_pasted_into_its_readers(asset: Asset) -> bool:
    """As dbt does with an ephemeral model, and Looker with a derived table."""
    is_ephemeral = asset.main.role == "table_model" and asset.properties().get("materialization") == "ephemeral"
    return is_ephemeral or asset.main.kind == "derived_table"


def _in_constraints(asset: Asset, names: list[str]) -> list[str]:
    indexes = maps_in(asset.properties().get("indexes")) if names else []
    return [column for it in indexes if it.get("name") in names for column in texts_in(it.get("columns"))]


def _is_needed_by_its_table(asset: Asset, column: str) -> bool:
    own = asset.entities()[0]["properties"] if asset.main.kind == "table" else {}
    if any(column in texts_in(names) for names in map_in(own.get("needed_by")).values()):
        return True
    key = own.get("partition_key")
    return isinstance(key, str) and bool(re.search(rf'(?<=[(, ])"?{re.escape(column)}"?(?![\w(])', key))


def _only_updated(link: Link) -> list[str]:
    """The columns of a `generates` edge that neither adds nor removes rows, as that of an UPDATE."""
    if link.type != "generates" or not set(texts_in(link.properties.get("events"))) <= {"update"}:
        return []
    return texts_in(link.properties.get("writes"))
