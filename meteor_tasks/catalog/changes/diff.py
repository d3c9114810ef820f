"""What changed between two states, and what that can break."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from meteor_tasks.catalog.assets.asset import Asset, Member
from meteor_tasks.catalog.assets.entries import Owned, owned
from meteor_tasks.catalog.assets.people import People
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.changes.comparing import Difference, Version, differences, only_pairs, shape_of
from meteor_tasks.catalog.changes.reliance import RISKY, Reliance
from meteor_tasks.catalog.lineage.blind_spots import BlindSpot, BlindSpots
from meteor_tasks.catalog.lineage.flows import inputs, readers
from meteor_tasks.catalog.lineage.impact import Impact
from meteor_tasks.catalog.store.database import in_batches
from meteor_tasks.catalog.store.rows import UNSEEN_SINCE
from meteor_tasks.catalog.times import iso

#: No other entity reads these types, and a missing query may only have aged out of its log.
_UNREAD = ("person", "team", "query")
#: With more removals than this, one's list stops at the next. Else the lists would grow with the square of the number.
MANY_REMOVALS = 100


@dataclass
class Change:
    #: Of the record that changed.
    urn: str
    #: Of its asset.
    urns: list[str]
    name: str
    type: str
    column: str | None
    change: str
    before: Any
    after: Any
    breaking: bool
    #: False where it counts as breaking only since nothing shows that it is safe.
    certain: bool
    affected: list[str] = field(default_factory=list)
    #: Those of `affected` that are not certain.
    may_affect: list[str] = field(default_factory=list)


@dataclass
class Changes:
    #: The breaking ones first.
    changes: list[Change]
    #: What could not be compared, and what else the changes may break.
    unknown: list[BlindSpot]
    #: For the reports, and not in the JSON: every URN that a change mentions, and the title of each record.
    _assets: dict[str, Owned]
    _titles: dict[str, str]

    def title_of(self, urn: str) -> str:
        return self._titles.get(urn, urn)

    def affected_by(self, change: Change) -> list[Owned]:
        return [self._assets[urn] for urn in change.affected]

    def extend(self, later: "Changes") -> None:
        self.changes += later.changes
        self._assets |= later._assets
        self._titles |= later._titles


class Diff:
    """`graph` says who reads what. It prefers the old records, since a change breaks the old readers."""

    def __init__(self, old: State, new: State, graph: State) -> None:
        self._old, self._new, self._graph = old, new, graph
        self._reached: dict[str, Asset] = {}
        self._at_risk: dict[BlindSpot, None] = {}

    def answer(self) -> Changes:
        found = self.about(self.changed_urns())
        found.unknown = [*self._unseen(), *self._unknown_readers(), *self._at_risk]
        return found

    def about(self, urns: Iterable[str]) -> Changes:
        """The changes of these records, with what they affect."""
        changes, graph = self.changes(urns), self._graph
        self._add_affected(changes)
        self._add_risks([it for it in changes if it.change in RISKY and not it.breaking])
        changes.sort(key=lambda it: (not it.breaking, it.urn))
        mentioned = [change.urn for change in changes]
        mentioned += [change.after for change in changes if change.change == "entity_likely_renamed"]
        edges = (edge for it in changes if it.change.startswith("edge_") for edge in (it.before, it.after) if edge)
        members = graph.members("r.urn", {*mentioned, *(edge["target_urn"] for edge in edges)})
        people = People(graph)
        assets = {it.urn: Owned(**owned(people, it)) for it in self._reached.values()}
        return Changes(changes, [], assets, {urn: member.title for urn, member in members.items()})

    def changed_urns(self) -> list[str]:
        old, new = self._old.holds, self._new.holds
        changed = f"SELECT record FROM versions v GROUP BY 1 HAVING max({old}) != max({new})"
        urns = self._old.db.column(f"SELECT urn FROM records WHERE id IN ({changed})")
        if self._old.starts_late:
            # Two recipes' first runs may give one URN, as when one was renamed. Both sides then have both records.
            urns += self._old.db.column(f"SELECT urn FROM {self._old.records} GROUP BY 1 HAVING count(*) > 1")
        return sorted(set(urns))

    def changes(self, urns: Iterable[str]) -> list[Change]:
        """A change that a table and its model both show comes once, as the table's."""
        found: list[tuple[Member, Difference]] = []
        removed, added = dict[str, Member](), dict[str, Member]()
        for some in in_batches(urns):
            was, now = self._old.members("r.urn", some), self._new.members("r.urn", some)
            # A dashboard's charts are no entities, so they neither come nor go. Its edges tell what they read.
            for urn in (urn for urn in some if not any(urn in it and it[urn].is_part for it in (was, now))):
                if urn in was and urn in now:
                    found += [(now[urn], it) for it in self._compare(was[urn], now[urn])]
                elif urn in was or urn in now:
                    (removed if urn in was else added)[urn] = was.get(urn) or now[urn]
        comings = [
            (it, Difference(None, "entity_removed", it.label, None, it.role not in _UNREAD)) for it in removed.values()
        ]
        comings += [(it, Difference(None, "entity_added", None, it.label)) for it in added.values()]
        for before, after in self._renamed(removed, added) if removed and added else ():
            comings.append((removed[before], Difference(None, "entity_likely_renamed", before, after)))
        return sorted(self._once_for_each_asset(comings + found), key=lambda it: (not it.breaking, it.urn))

    def _add_affected(self, changes: list[Change]) -> None:
        graph = self._graph
        gone = {graph.asset(it.urn).key for it in changes if it.change == "entity_removed" and it.urn == it.urns[0]}
        breaking = [change for change in changes if change.breaking]
        graph.load_links(graph.assets(it.urn for it in breaking).values())
        for change in breaking:
            asset = graph.asset(change.urn)
            if change.change == "column_added":
                affected = [(flow.upstream, True) for flow in inputs(graph, asset) if flow.link.type == "generates"]
            elif change.change == "entity_removed" and asset.member(change.urn).role == "table_source":
                # Its table is still there for all that do not go through it.
                own = [flow.downstream for flow in readers(graph, asset) if flow.link.target_urn == change.urn]
                affected = [it for reader in own for it in ((reader, True), *self._behind(reader, None, gone))]
            else:
                affected = self._behind(asset, change.column and asset.spelt(change.column), gone)
            change.affected = list(dict.fromkeys(it.urn for it, _ in affected))
            change.may_affect = [it.urn for it, is_certain in affected if not is_certain]
            self._reached |= {asset.key: asset} | {it.key: it for it, _ in affected}

    def _add_risks(self, changes: list[Change]) -> None:
        """Such a change is breaking only if a writer or a caller is known to break."""
        reliance = Reliance(self._old, self._new, self._graph)
        for state in (self._new, self._graph):
            state.load_links(state.assets(it.urn for it in changes).values())
        for change in changes:
            risks = list(reliance.risks(change.urn, change.change, change.column or ""))
            broken = {it.asset.key: it.asset for it in risks if it.is_certain}
            change.breaking, change.affected = bool(broken), [it.urn for it in broken.values()]
            self._reached |= broken
            for asset, _, reason in (it for it in risks if it.asset.key not in broken):
                self._at_risk[BlindSpot(asset.urn, f"{asset.main.title} may break, since {reason}.")] = None

    def _behind(self, asset: Asset, column: str | None, gone: set[str]) -> list[tuple[Asset, bool]]:
        """Each with whether it is certain."""
        impact = Impact(self._graph, asset, column, stop_at=gone if len(gone) > MANY_REMOVALS else ())
        return [(it.asset, it.is_certain) for it in impact.affected.values()]

    def _compare(self, was: Member, now: Member) -> Iterator[Difference]:
        if was.id == now.id:
            return
        old, new = _version(self._old, was), _version(self._new, now)
        yield from differences(old, new)
        if not (was.leaves_unknown("owners") or now.leaves_unknown("owners")):
            before, after = _owners(self._old, old), _owners(self._new, new)
            if before != after:
                yield Difference(None, "owners_changed", before or None, after or None)

    def _renamed(self, removed: dict[str, Member], added: dict[str, Member]) -> Iterator[tuple[str, str]]:
        return only_pairs(
            removed,
            added,
            lambda urn: shape_of(Version(removed[urn], self._old.entity(removed[urn]), [])),
            lambda urn: shape_of(Version(added[urn], self._new.entity(added[urn]), [])),
        )

    def _once_for_each_asset(self, found: list[tuple[Member, Difference]]) -> Iterator[Change]:
        assets = self._graph.assets(member.urn for member, _ in found)

        def what(member: Member, it: Difference) -> tuple[object, ...]:
            is_structure = it.change.startswith(("entity_", "column_", "type_"))
            return assets[member.urn].key, (it.column or "").lower(), it.change, is_structure or repr(it.after)

        told_by: dict[tuple[object, ...], str] = {}
        for member, it in sorted(found, key=lambda pair: pair[0].describes is not None):
            if told_by.setdefault(what(member, it), member.urn) == member.urn:
                yield Change(member.urn, assets[member.urn].all_urns, member.label, member.type, *it)

    def _unseen(self) -> Iterator[BlindSpot]:
        """What the newer side could not see may have changed too."""
        new = self._new
        query = f"""SELECT DISTINCT urn FROM {new.records}
            WHERE NOT is_part AND (instr(unknown, 'columns') OR {new.may_have_in_profile(UNSEEN_SINCE)})"""
        for urn, member in sorted(new.members("r.urn", new.db.column(query)).items()):
            if UNSEEN_SINCE in new.profile(member):
                yield BlindSpot(urn, f"{member.title} was last seen at {iso(new.collected_at(member))}.")
            elif member.leaves_unknown("columns") and new.asset(urn).urn == urn:
                yield BlindSpot(urn, f"Not all the columns of {member.title} could be seen.")

    def _unknown_readers(self) -> Iterator[BlindSpot]:
        spots, reached = BlindSpots(self._graph), list(self._reached.values())
        for member in spots.unknown_readers(reached) if reached else ():
            if (member.describes or member.urn) not in self._reached:
                yield BlindSpot.of_lineage(member)
        yield from spots.dead_ends(reached)
        yield from spots.unseen(reached)


def _version(state: State, member: Member) -> Version:
    return Version(member, state.entity(member), state.own_edges(member.id))


def _owners(state: State, version: Version) -> list[str]:
    query = "SELECT target_urn, email FROM record_edges WHERE record = ? AND +type = 'owned_by'"
    people = People(state)
    return sorted({str(people.person(*row)) for row in state.db.execute(query, [version.member.id]).fetchall()})
