"""Finds the assets that each rule is about, in one pass however many rules there are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meteor_tasks.catalog.assets.asset import Asset
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.lineage.flows import inputs
from meteor_tasks.catalog.lineage.tags import inherited_from
from meteor_tasks.catalog.rules.rule import Rule
from meteor_tasks.catalog.store.database import in_batches
from meteor_tasks.model.columns import is_any_of, tags_in
from meteor_tasks.model.patterns import Names, Patterns
from meteor_tasks.model.record import Entity

#: People cannot be annotated, and neither can a dashboard's charts. A logged query is named after its table.
_MAY_BE_SELECTED = "NOT is_part AND role NOT IN ('person', 'team', 'query')"


class Selected(NamedTuple):
    rule: Rule
    #: The columns that have the rule's tag. None for the whole asset.
    columns: list[str] | None = None
    #: Set if it only may have the tag: the tagged asset that it reads, through an edge that does not say which columns.
    may_inherit_from: Asset | None = None


class Selection:
    def __init__(self, state: State, rules: Sequence[Rule]) -> None:
        self._state = state
        #: By the key of each asset, the rules with a pattern that fits any of its names.
        self._matched: dict[str, dict[Rule, None]] = defaultdict(dict)
        #: The patterns that fit nothing, each with its rule.
        self.unmatched = self._match([(rule, pattern) for rule in rules for pattern in rule.patterns])
        self._by_tag_alone = [rule for rule in rules if rule.tags and not rule.patterns]
        #: The keys of the assets that may have any tag, their own or not; and of those that read without saying what.
        self._tagged, self._untraced = set[str](), set[str]()
        if tags := [tag for rule in rules for tag in rule.tags]:
            own = state.keys(f"has_tags AND {_MAY_BE_SELECTED}")
            self._inherited = inherited_from(state, own, lambda tag: is_any_of(tag, tags))
            self._tagged = {*own, *self._inherited}
            self._untraced = _untraced(state)

    def batches(self) -> Iterator[list[tuple[Asset, list[Selected]]]]:
        """The assets that any rule may be about."""
        by_tag = self._tagged | self._untraced if self._by_tag_alone else ()
        # Few enough that the state keeps their parsed records until they are checked.
        for keys in in_batches(dict.fromkeys([*self._matched, *sorted(by_tag)]), 100):
            assets = self._state.assets(keys).values()
            yield [(it, list(self._of(it))) for it in assets if it.main.role != "query" and not it.main.is_part]

    def _match(self, listed: list[tuple[Rule, str]]) -> list[tuple[Rule, str]]:
        patterns, used = Patterns(pattern for _, pattern in listed), set[int]()
        for key, names in _names(self._state) if listed else ():
            for number in patterns.matching(names):
                self._matched[key][listed[number][0]] = None
                used.add(number)
        return [it for number, it in enumerate(listed) if number not in used]

    def _of(self, asset: Asset) -> Iterator[Selected]:
        for rule in (*self._matched.get(asset.key, ()), *self._by_tag_alone):
            if not rule.tags:
                yield Selected(rule)
            elif (columns := self._columns_with(asset, rule.tags)) != []:
                yield Selected(rule, columns)
            elif asset.key in self._untraced:
                for flow in (it for it in inputs(self._state, asset) if not it.traces_columns):
                    tagged = self._columns_with(flow.upstream, rule.tags) or ()
                    if any(flow.uses is None or flow.lists("uses", column) for column in tagged):
                        yield Selected(rule, None, flow.upstream)
                        break

    def _columns_with(self, asset: Asset, tags: list[str]) -> list[str] | None:
        """None if the whole asset has one of the tags."""
        if asset.key not in self._tagged:
            return []
        if any(is_any_of(tag, tags) for tag in asset.tags()):
            return None
        own = [(name, tags_in(column)) for name, column in asset.columns().items() if "tags" in column]
        every = (*own, *self._inherited.get(asset.key, {}).items())
        return list(dict.fromkeys(name for name, its in every for tag in its if is_any_of(tag, tags)))


def _names(state: State) -> Iterator[tuple[str, Names]]:
    nodes = []
    query = f"SELECT urn, name, role IN ('table_model', 'table_source') FROM {state.records} WHERE {_MAY_BE_SELECTED}"
    for urn, name, is_node in state.db.execute(query):
        if is_node:
            nodes.append(urn)
        else:
            yield urn, Names.in_urn(urn, name)
    for it in state.members("r.urn", nodes).values():
        entity = Entity(it.urn, it.type, it.name, properties=state.entity(it)["properties"])
        yield it.describes or it.urn, Names.of(entity)
        if it.describes:
            yield it.describes, Names.in_urn(it.describes, it.name)


def _untraced(state: State) -> set[str]:
    """Tables and models with an edge that has neither `columns` nor `same_columns`."""
    query = f"""SELECT source_urn FROM {state.edges}
        WHERE +type = 'derived_from' AND NOT instr(coalesce(properties, ''), 'columns"')"""
    readers = state.members("r.urn", set(state.db.column(query))).values()
    return {it.describes or it.urn for it in readers if it.role in ("dataset", "table_model")}
