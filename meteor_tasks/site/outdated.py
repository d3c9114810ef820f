"""Which pages the runs since an earlier build have outdated."""

from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.store.rows import SHOWS


def outdated_keys(state: State, since: int) -> set[str]:
    """The assets that have changed, and their neighbours both then and now."""
    earlier = State(state.db, since)
    both = earlier.including(state.holds)
    changed = f"SELECT record FROM versions v WHERE ({earlier.holds}) != ({state.holds})"
    query = f"""SELECT urn, describes, source_urn FROM records r LEFT JOIN record_edges ON record = r.id
        WHERE r.id IN ({changed})"""
    urns = {urn for row in state.db.execute(query) for urn in row if urn}
    alike = _alike_across_keys(earlier, state, changed)
    urns -= alike
    urns |= {urn for pair in earlier.meant.items() ^ state.meant.items() for urn in pair}
    if state.db.value("SELECT count(*) FROM recipes") > 1:
        # Which of two recipes' records of one URN counts also depends on whether their last runs could see it.
        urns.update(state.db.column(f"SELECT urn FROM {state.records} GROUP BY 1 HAVING min(id) != max(id)"))
    urns, alike = _with_their_assets(both, urns), _with_their_assets(both, alike)
    near = _with_their_assets(both, _across(both, urns, "1") | _across(both, alike, "+type != 'references'"))
    urns |= alike | near
    urns |= _with_their_assets(both, _across(both, near, f"+type = '{SHOWS}'"))
    # A table has the owners of its jobs, a trigger is fired by writes to any table of a family, and a column's name
    # may cross any number of copies.
    onward = "(+type IN ('inherits', 'attached_to', 'generates') OR instr(properties, 'same_columns'))"
    near = set(urns)
    while near := _with_their_assets(both, _across(both, near, onward)) - urns:
        urns |= near
    return urns


def _alike_across_keys(earlier: State, state: State, changed: str) -> set[str]:
    """The changed tables that kept their names and their foreign keys. The other end of a key shows no more."""
    query = """SELECT urn, role = 'dataset', r.type, r.source, kind, name, database, schema, source_urn, target_urn,
        properties FROM {} LEFT JOIN record_edges e ON e.record = r.id AND +e.type = 'references' WHERE r.id IN ({})"""
    before, after = (set(state.db.execute(query.format(it.records, changed))) for it in (earlier, state))
    differing = {urn for row in before ^ after for urn in (row[0], row[-3])}
    return {urn for urn, is_a_table, *_ in after if is_a_table} - differing


def _across(state: State, urns: set[str], condition: str) -> set[str]:
    found = {other for pair in state.meant.items() for urn, other in (pair, pair[::-1]) if urn in urns}
    ends = urns | found
    for near, far in (("source_urn", "target_urn"), ("target_urn", "source_urn")):
        query = f"SELECT {far} FROM {state.edges} WHERE {near} IN (...) AND {condition}"
        found.update(urn for (urn,) in state.db.among(query, ends))
    return found | {state.meant[urn] for urn in found if urn in state.meant}


def _with_their_assets(state: State, urns: set[str]) -> set[str]:
    """With the keys of their assets, and all the other URNs of those."""
    query = f"SELECT describes FROM {state.records} WHERE urn IN (...) AND +describes IS NOT NULL"
    keys = urns | {key for (key,) in state.db.among(query, urns)}
    return keys | {urn for (urn,) in state.db.among(f"SELECT urn FROM {state.records} WHERE describes IN (...)", keys)}
