"""Every step that `Impact` and `Trace` can take from one asset, as tables, for a reader that cannot run them."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import filterfalse
from typing import TypeVar

from meteor_tasks.catalog.assets.asset import Asset
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.lineage.flows import Flow, Place, _first_name, inputs, readers
from meteor_tasks.catalog.lineage.impact import Effect, Hit, Impact
from meteor_tasks.catalog.lineage.origins import may_have_more, sources_of
from meteor_tasks.catalog.store.rows import SHOWS
from meteor_tasks.model.values import maps_in, text_in, texts_in

#: Stands for each column that has no entry of its own.
ANY = "\0"
#: How an asset was hit: the effect, `is_lost` and `goes_on`. A walk starts with the first.
WAYS: list[tuple[Effect, bool, bool]] = [
    (effect, is_lost, goes_on)
    for goes_on in (True, False)
    for is_lost in (True, False)
    for effect in ("breaks", "values", "rows")
]
#: Two more ways, for the walk of `Impact.blocked`: the asset fails, or only writes to it do.
FAILS, WRITES_FAIL = len(WAYS), len(WAYS) + 1
#: Added to a way once the walk has passed an asset that calls a function.
AFTER_A_CALL = WRITES_FAIL + 1

_NO_STEPS = ("owned_by", SHOWS)
_READING = ("derived_from", "consumed_by", "generates")
#: For each hit that follows, the ways after which it does, one in each bit. A hit is no more certain than its cause.
Hits = dict[Hit, int]
T = TypeVar("T")
#: The steps from a place, and all the columns whose steps are the same but for their own name. A column's steps are
#: those of all the entries that list it.
Entry = tuple[Place, Sequence[str | None], T]


def _bits(ways: Iterable[int]) -> int:
    return sum(1 << way for way in ways)


_BY_LOSS = {is_lost: [n for n, way in enumerate(WAYS) if way[1] == is_lost] for is_lost in (True, False)}
_LOST, _KEPT = (_bits(n for n, way in enumerate(WAYS) if way[1:] == (is_lost, True)) for is_lost in (True, False))


class Rules(Impact):
    """The rules of a walk, without the walk."""

    def __init__(self, state: State) -> None:
        self._state, self._by_column = state, True
        self.is_after_a_call = False
        self._traced: dict[str, bool] = {}

    def _is_traced(self, asset: Asset) -> bool:
        if asset.key not in self._traced:
            self._traced[asset.key] = super()._is_traced(asset)
        return self._traced[asset.key]

    def _may_keep_its_rows(self, hit: Hit, asset: Asset) -> bool:
        return self.is_after_a_call and asset.main.kind == "materialized_view"


def has_steps(asset: Asset, columns: Iterable[dict[str, object]]) -> bool:
    """Foreign keys alone make no path."""
    is_linked = any(link.type != "references" and link.type not in _NO_STEPS for link in asset.links)
    is_needed = any("needed_by" in it["properties"] or it["properties"].get("partition_key") for it in asset.entities())
    return is_linked or is_needed or any("generated_from" in column for column in columns)


class Steps:
    def __init__(self, state: State, rules: Rules, asset: Asset) -> None:
        self._state, self._rules, self._asset = state, rules, asset
        self.inputs, self.readers = inputs(state, asset), readers(state, asset)
        # The rules look at a reader's other edges only where this one leaves its columns open.
        if untraced := [flow.downstream for flow in self.readers if not flow.is_traced]:
            state.load_links(untraced)
        self.may_have_more = may_have_more(asset, self.inputs)
        urns = asset.all_urns
        self._ties = [it for it in asset.links if it.type not in _READING and it.type not in _NO_STEPS]
        self._ties += [it for it in asset.links_to("generates") if it.source_urn not in urns]
        self._is_tied = any(it.type != "references" for it in self._ties)
        #: If not, a walk can only start here.
        self._is_reached = bool(self.inputs or asset.generated_columns or self._is_tied)
        self._after: dict[tuple[Hit, ...], Hits] = {}
        self.names = self._names()
        # A column of a statement is also known by the table that it goes into.
        intos = [flow.link.target_urn for flow in self.readers if flow.link.type == "generates"]
        if intos or asset.main.role != "dataset":
            intos += [it.into for flow in self.inputs for it in flow.columns]
        self._intos = dict.fromkeys(["", *intos])

    def sources(self) -> Iterator[Entry[list[Place]]]:
        """The whole asset is only where a trace starts, as that of a chart does."""
        for flow in self.inputs:
            for place, names in self._alike(flow, with_whole=not self._asset.column_names):
                yield place, names, sources_of(self._state, [flow], place, place.column is None)

    def hits(self) -> Iterator[Entry[Hits]]:
        for flow in self.readers:
            for place, names in self._alike(flow, with_whole=self._is_reached):
                yield place, names, self._of_a_reader(place, flow)
        yield from self._of_ties()

    def failures(self) -> Hits:
        found: Hits = {}
        for way in (FAILS, WRITES_FAIL) if self._is_reached and (self.readers or self._is_tied) else ():
            cause = Hit(Place(self._asset.key), "breaks", True, can_be_read=way == WRITES_FAIL)
            for ways in self._with_calls(1 << way):
                for hit in self._rules._failing_with(cause, self._asset):
                    found[hit] = found.get(hit, 0) | ways
        return found

    def _names(self) -> list[str]:
        """The columns at which a walk can start or arrive. Some edges let a name cross without listing it."""
        names, seen = dict[str, None](), {self._asset.key}
        structs, pending = dict[str, None](), [(self._asset, self.inputs, self.readers)]
        for asset, its_inputs, its_readers in pending:
            names |= _named_at(asset, its_inputs, its_readers)
            flows = [] if _knows_its_columns(asset) else [it for it in its_inputs + its_readers if it.keeps_names]
            structs |= dict.fromkeys(it for flow in flows if (it := text_in(flow.properties.get("same_columns_in"))))
            others = [end for flow in flows for end in (flow.upstream, flow.downstream)]
            family = [urn for it in asset.links if it.type == "inherits" for urn in (it.source_urn, it.target_urn)]
            for other in (*others, *map(self._state.asset, family)):
                if other.key not in seen:
                    seen.add(other.key)
                    pending.append((other, inputs(self._state, other), readers(self._state, other)))
        for struct in structs:
            names |= dict.fromkeys(
                [it for name in names for it in (name.removeprefix(f"{struct}."), f"{struct}.{name}")]
            )
        return [*names]

    def _alike(self, flow: Flow, with_whole: bool) -> Iterator[tuple[Place, Sequence[str | None]]]:
        key, groups = self._asset.key, _treated_alike(flow, [ANY, *self.names])
        if with_whole:
            yield Place(key), [None]
        yield from ((Place(key, names[0], into), names) for into in self._intos for names in groups)

    def _with_calls(self, ways: int) -> Iterator[int]:
        """Sets the rules to each case that matters here, and gives the bits of the ways in that case."""
        if self._asset.main.kind != "materialized_view":
            yield ways | ways << AFTER_A_CALL
            return
        for is_after_a_call in (True, False):
            self._rules.is_after_a_call = is_after_a_call
            yield ways << AFTER_A_CALL * is_after_a_call

    def _of_a_reader(self, place: Place, flow: Flow) -> Hits:
        """What a reader suffers depends only on whether the place is lost."""
        found: Hits = {}
        for is_lost in (True, False) if self._is_reached else (True,):
            for ways in self._with_calls(_LOST if is_lost else _KEPT):
                cause = Hit(place, "breaks", True, is_lost)
                if is_lost and self._rules._may_keep_its_rows(cause, self._asset):
                    cause = cause._replace(is_certain=False)
                for hit in self._rules._read(cause, flow):
                    found[hit] = found.get(hit, 0) | ways
        return found

    def _of_ties(self) -> Iterator[Entry[Hits]]:
        """Through foreign keys, generated columns, inheritance, triggers, and statements that write the asset."""
        asset, urns = self._asset, self._asset.all_urns
        texts = [it.json or " " for it in self._ties if it.type != "references" or it.target_urn in urns]
        texts += [str(key) for it in asset.entities() if (key := it["properties"].get("partition_key"))]
        texts += [str(it["properties"]["needed_by"]) for it in asset.entities() if "needed_by" in it["properties"]]
        if any("conflict_constraints" in text for text in texts):
            texts.append(str(asset.properties().get("indexes")))
        texts += [name for names in asset.generated_columns.values() for name in names]
        if not texts:
            return
        # A column that none of these mentions is like any other.
        text = " ".join(texts).lower().replace('\\"', '"').replace("\\\\", "\\")
        mentioned = {name: None for name in self.names if _first_name(name) in text}
        groups: list[list[str | None]] = [[ANY, *(it for it in self.names if it not in mentioned)]]
        groups += [[name] for name in (*mentioned, *[None] * self._is_reached)]
        for place, names in ((Place(asset.key, names[0], into), names) for into in self._intos for names in groups):
            yield place, names, self._after_each_way(place)

    @cached_property
    def _without_readers(self) -> Asset:
        """For it, `_next` gives just the hits of the ties."""
        asset = copy(self._asset)
        asset.loaded_links = self._ties
        return asset

    def _after_each_way(self, place: Place) -> Hits:
        """No way has more hits than the first. So places with the same hits after that one are alike."""

        def after(effect: Effect, is_lost: bool, goes_on: bool) -> tuple[Hit, ...]:
            return tuple(self._rules._next(Hit(place, effect, True, is_lost, goes_on), self._without_readers))

        if (worst := after(*WAYS[0])) not in self._after:
            found = self._after[worst] = dict.fromkeys(worst, 1 | 1 << AFTER_A_CALL)
            for is_lost, ways in _BY_LOSS.items() if worst and self._is_reached else ():
                # Where the gravest way and the mildest agree, as they do for a foreign key, so do those between.
                gravest = worst if is_lost else after("breaks", False, True)
                do_agree = not gravest or gravest == after("values", is_lost, False)
                for way in ways:
                    for hit in gravest if do_agree else after(*WAYS[way]):
                        found[hit] = found.get(hit, 0) | 1 << way | 1 << way + AFTER_A_CALL
        return self._after[worst]


def _knows_its_columns(asset: Asset) -> bool:
    return bool(asset.column_names) and not asset.main.leaves_unknown("columns")


def _named_at(asset: Asset, its_inputs: list[Flow], its_readers: list[Flow]) -> dict[str, None]:
    """Its columns, and any others that its edges take it to have."""
    known, named = asset.column_names, list[str]()
    for flow in its_inputs:
        named += [str(it.get("name")) for it in maps_in(flow.properties.get("columns"))]
        named += texts_in(flow.properties.get("writes"))
    for flow in its_readers:
        named += texts_in(
            [
                name
                for it in maps_in(flow.properties.get("columns"))
                if type(it.get("from")) is list
                for name in it["from"]
            ]
        )
        named += flow.uses or texts_in(flow.properties.get("may_use"))
    return known | dict.fromkeys(name for name in named if name not in known)


def _treated_alike(flow: Flow, names: list[str]) -> list[list[str]]:
    """Groups the columns, so that the rules are asked once for each group. Most columns are either copied under their
    own name or not passed on. Two such are alike if the same lists of the edge have them. Any other stands alone.
    """
    if "same_columns_in" in flow.properties:
        return [[name] for name in names]
    known, copied, others = flow.upstream.column_names.keys(), set[str](), set[str]()
    for item in maps_in(flow.properties.get("columns")):
        if len(item) == 2 and item.get("from") == [name := item.get("name")] and type(name) is str:
            copied.add(name)
        else:
            others.update(texts_in(item.get("from")), [str(item.get("name"))])
    if flow.keeps_names:
        copied = set(names)
    lists = [set(texts_in(value)) for key, value in flow.properties.items() if key != "columns" and type(value) is list]
    if copied:
        others |= (copied - known) | (copied - flow.downstream.column_names.keys())
    mentioned = copied.union(*lists)
    others |= mentioned - known
    if "." in "".join([*names, *mentioned]):
        others.update(name for name in (*names, *mentioned) if "." in name)
    tangled = set(map(_first_name, others))
    groups = [[name for name in names if _first_name(name) not in tangled] if tangled else names]
    for listed in (copied, *lists):
        groups = [[*sieve(listed.__contains__, group)] for group in groups for sieve in (filter, filterfalse)]
        groups = [group for group in groups if group]
    return groups + ([[name] for name in names if _first_name(name) in tangled] if tangled else [])
