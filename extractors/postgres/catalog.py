"""The queries on `pg_catalog`, and the tables that their rows make up.

A part's queries reach each catalog through an index, so that a part costs the same however large the database.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from meteor_tasks.extractors.postgres import logins, statistics
from meteor_tasks.extractors.postgres.dependencies import IS_OWN, calls_of, to_calls
from meteor_tasks.extractors.postgres.server import Rows, Snapshot, Vanished
from meteor_tasks.extractors.postgres.types import TYPES, Types, types_in
from meteor_tasks.plugin import chunks, present
from meteor_tasks.plugin.tables import Column, ForeignKey, Grant, Index, Span, Table, TableName, set_profiles

_KINDS = {"r": "table", "p": "table", "v": "view", "m": "materialized_view", "f": "foreign_table"}
IS_TABLE = "c.relkind IN ('r', 'p', 'v', 'm', 'f')"
IS_USERS = "NOT starts_with(n.nspname, 'pg_') AND n.nspname <> 'information_schema'"
_TABLES = f"pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND {IS_USERS} AND {IS_TABLE}"
#: Those of the table `c` that meet a condition, in order.
COLUMN_NAMES = """
ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND {}
      ORDER BY attnum)"""

# Printing a view locks all that it reads. Letting go this often keeps the server's lock table from filling.
_VIEWS_AT_ONCE = 25

_DATABASES = """
SELECT datname, datistemplate, datallowconn AND has_database_privilege(oid, 'CONNECT') FROM pg_database ORDER BY 1"""

# By table and then schema, which is the order of the only index of pg_class on names.
_RELATIONS = f"""
SELECT c.oid, n.nspname, c.relname, c.relkind FROM {_TABLES} WHERE {{where}} ORDER BY c.relname, n.nspname"""

_FACTS = """
SELECT c.oid, pg_get_userbyid(c.relowner), coalesce(c.relacl, acldefault('r', c.relowner))::text,
    CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) ELSE '' END
FROM pg_class c WHERE c.oid = ANY({oids})"""

# A column stays when its parent drops it, if the child declares it too or has it from another parent.
_PARENTS = """
SELECT i.inhrelid, n.nspname, p.relname, p.relkind = 'p',
    ARRAY(SELECT ARRAY[own.attname::text, (own.attislocal OR own.attinhcount > 1)::text]
          FROM pg_attribute a JOIN pg_attribute own ON own.attrelid = i.inhrelid AND own.attname = a.attname
          WHERE a.attrelid = p.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)
FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent JOIN pg_namespace n ON n.oid = p.relnamespace
WHERE i.inhrelid = ANY({oids}) ORDER BY i.inhrelid, i.inhseqno"""

# A row for each table, which takes a fraction of the memory and time of a row for each column. `shapes` has five words
# for each column, which `Types.column` reads. No join follows the sort, so the aggregates keep its order.
_COLUMNS = """
SELECT oid, names, shapes, has_grants FROM unnest({oids}) oid, LATERAL (
    SELECT array_agg(attname), string_agg(concat_ws(' ', attnum, atttypid, atttypmod, attnotnull, attidentity), ','),
        bool_or(attacl IS NOT NULL)
    FROM (SELECT * FROM pg_attribute WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) sorted
) columns (names, shapes, has_grants) WHERE names IS NOT NULL"""

# Naming the table locks it, and only a generated column's expression needs the name.
_EXPRESSIONS = """
SELECT d.adrelid, d.adnum, CASE WHEN a.attgenerated <> '' THEN
        ARRAY(SELECT DISTINCT number[1]::int FROM regexp_matches(d.adbin::text, ':varattno ([0-9]+)', 'g') number) END,
    pg_get_expr(d.adbin, CASE a.attgenerated WHEN '' THEN 0 ELSE d.adrelid END)
FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
WHERE d.adrelid = ANY({oids})"""

_COMMENTS = """
SELECT objoid, objsubid, description FROM pg_description
WHERE objoid = ANY({oids}) AND classoid = 'pg_class'::regclass"""

_GRANTEE = "CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(g.grantee) END"
_PRIVILEGES = "array_agg(DISTINCT g.privilege_type ORDER BY g.privilege_type)"

_COLUMN_GRANTS = f"""
SELECT a.attrelid, a.attnum, {_GRANTEE}, {_PRIVILEGES} FROM pg_attribute a, aclexplode(nullif(a.attacl, '{{{{}}}}')) g
WHERE a.attrelid = ANY({{granted}}) AND a.attnum > 0 AND NOT a.attisdropped GROUP BY 1, 2, 3 ORDER BY 3"""

_GRANTS = f"""
SELECT acl, {_GRANTEE}, {_PRIVILEGES}
FROM (SELECT DISTINCT coalesce(relacl, acldefault('r', relowner))::text FROM pg_class
      WHERE oid = ANY({{oids}})) used (acl), aclexplode(nullif(acl, '{{{{}}}}')::aclitem[]) g
GROUP BY 1, 2 ORDER BY 2"""

_INDEXES = """
SELECT i.indrelid, c.relname, i.indisprimary, i.indisunique, i.indkey::text, i.indnkeyatts,
    CASE WHEN i.indexprs IS NOT NULL THEN
        ARRAY(SELECT pg_get_indexdef(i.indexrelid, k, true) FROM generate_series(1, i.indnkeyatts) k) END,
    CASE WHEN i.indexprs IS NOT NULL AND pg_get_indexdef(i.indexrelid) IS NULL THEN NULL
         WHEN i.indpred IS NULL THEN '' ELSE pg_get_expr(i.indpred, i.indrelid, true) END
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = ANY({oids}) ORDER BY c.relname"""

# `c` is the table that is pointed at; `shown` is the one that stands for it.
SHOWN = """
JOIN pg_class shown ON shown.oid = CASE WHEN c.relispartition AND {fold} THEN pg_partition_root(c.oid) ELSE c.oid END
JOIN pg_namespace n ON n.oid = shown.relnamespace"""

_KEY_NAMES = """
ARRAY(SELECT (SELECT attname::text FROM pg_attribute WHERE attrelid = k.{} AND attnum = number)
      FROM unnest(k.{}) number)"""

# A key to a partitioned table has a copy on the same table for each partition that it points at.
_FOREIGN_KEYS = f"""
SELECT k.conrelid, k.conname, k.conkey, n.nspname, shown.relname, {_KEY_NAMES.format("confrelid", "confkey")}
FROM pg_constraint k JOIN pg_class c ON c.oid = k.confrelid {SHOWN}
WHERE k.conrelid = ANY({{oids}}) AND k.contype = 'f'
    AND (k.conparentid = 0 OR k.conrelid <> (SELECT conrelid FROM pg_constraint WHERE oid = k.conparentid))
ORDER BY k.conname"""

# The keys declared on partitions alone, once for all that are alike. Columns go by name, since a partition numbers
# its own. pg_partition_tree would lock every partition.
_PARTITION_KEYS = f"""
WITH RECURSIVE tree (root, member) AS (
    SELECT inhparent, inhrelid FROM pg_inherits WHERE inhparent = ANY({{parents}})
    UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
SELECT root, min(k.conname::text), {_KEY_NAMES.format("conrelid", "conkey")},
    n.nspname, shown.relname, {_KEY_NAMES.format("confrelid", "confkey")}
FROM tree JOIN pg_constraint k ON k.conrelid = member JOIN pg_class c ON c.oid = k.confrelid {SHOWN}
WHERE k.contype = 'f' AND k.conparentid = 0
GROUP BY 1, 3, 4, 5, 6 ORDER BY 2, 3, 4, 5, 6"""

# The cast keeps the planner off the index that would find every dependency on any table. A dependency names no
# column when the view uses none, and also when it uses the whole row, which only the view's stored tree shows.
_READS = f"""
SELECT r.ev_class, (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname, n.nspname, shown.relname,
    CASE WHEN {{trace}} OR is_whole THEN {COLUMN_NAMES.format("true")} END,
    {COLUMN_NAMES.format("attnum = ANY(d.numbers)")}, is_whole
FROM pg_rewrite r,
    LATERAL (SELECT CASE WHEN r.ev_action::text LIKE '%:varattno 0 %' THEN r.ev_action::text END OFFSET 0) whole (tree),
    LATERAL (SELECT refobjid, array_agg(refobjsubid) FROM pg_depend
             WHERE classid = 'pg_rewrite'::regclass AND objid = r.oid
                 AND refclassid::int8 = 'pg_class'::regclass::int8 GROUP BY 1) d (refobjid, numbers)
JOIN pg_class c ON c.oid = d.refobjid {SHOWN},
    LATERAL (SELECT strpos(whole.tree, ':varattno 0 :vartype ' || c.reltype || ' ') > 0) found (is_whole)
WHERE r.ev_class = ANY({{views}}) AND r.rulename = '_RETURN' AND c.oid <> r.ev_class AND {IS_TABLE} AND {IS_USERS}"""

_CALLS = f"""
SELECT r.ev_class, {calls_of("pg_rewrite", "r.oid")} FROM pg_rewrite r
WHERE r.ev_class = ANY({{views}}) AND r.rulename = '_RETURN'"""

_MAY_NEED = " UNION ALL ".join(
    f"SELECT a.{table}, {calls_of(catalog, f'a.{oid}')} FROM {source} a WHERE a.{table} = ANY({{oids}}) AND {where}"
    for source, table, catalog, oid, where in (
        ("pg_attrdef", "adrelid", "pg_attrdef", "oid", "true"),
        ("pg_constraint", "conrelid", "pg_constraint", "oid", "a.contype = 'c'"),
        ("pg_index", "indrelid", "pg_class", "indexrelid", "coalesce(a.indexprs, a.indpred) IS NOT NULL"),
        # A partition key; and before PostgreSQL 15, a generated column.
        ("pg_class", "oid", "pg_class", "oid", "true"),
    )
)
_NEEDS = f"SELECT * FROM ({_MAY_NEED} OFFSET 0) needs (oid, calls) WHERE calls <> '{{{{}}}}'"

# The columns that a publication lists or filters by, and those in the key of a partition that is folded.
_NEEDED_BY = """
SELECT root, part, array_agg(DISTINCT attname::text ORDER BY attname::text)
FROM (SELECT r.prrelid, 'publication ' || (SELECT pubname FROM pg_publication WHERE oid = r.prpubid), d.refobjsubid
      FROM pg_publication_rel r JOIN pg_depend d ON d.classid = 'pg_publication_rel'::regclass AND d.objid = r.oid
      UNION ALL SELECT k.partrelid, 'the key of a partition', d.objsubid
      FROM pg_partitioned_table k JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = k.partrelid
      WHERE {fold} AND d.refobjid = k.partrelid AND pg_partition_root(k.partrelid) <> k.partrelid
    ) needed (member, part, number) JOIN pg_attribute ON attrelid = member AND attnum = number,
    coalesce(CASE WHEN {fold} THEN pg_partition_root(member)::oid END, member) root
WHERE root = ANY({oids}) GROUP BY 1, 2 ORDER BY 1, 2"""

_FEATURES = f"""
SELECT {logins.MAY_SEE_ROLES}, EXISTS (SELECT FROM pg_proc p WHERE {IS_OWN}),
    EXISTS (SELECT FROM pg_foreign_table) OR EXISTS (SELECT FROM pg_subscription_rel)"""

_VIEWS = "SELECT oid, pg_get_viewdef(oid) FROM unnest({views}) oid"


class Relation(NamedTuple):
    oid: int
    name: TableName
    kind: str
    is_partitioned: bool


class Features(NamedTuple):
    """What decides which queries are worth sending to a database."""

    sees_roles: bool
    has_functions: bool
    has_copies: bool


class Database(NamedTuple):
    name: str
    is_template: bool
    may_enter: bool


def databases(session: Snapshot) -> list[Database]:
    return [Database(*row) for row in session.ask(_DATABASES, last=True)[0]]


def listing(session: Snapshot, partitions: bool) -> tuple[list[str], Iterator[TableName]]:
    """The schemas and the tables of a whole database."""
    schemas, tables = session.ask(
        f"SELECT nspname FROM pg_namespace n WHERE {IS_USERS}",
        "SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on",
        _RELATIONS.format(where="true" if partitions else "NOT c.relispartition"),
        last=True,
    )
    return [name for (name,) in schemas], (TableName(session.database, *row[1:3]) for row in tables)


def partitions(session: Snapshot) -> set[TableName]:
    (rows,) = session.ask(_RELATIONS.format(where="c.relispartition"), last=True)
    return {TableName(session.database, *row[1:3]) for row in rows}


def relations(session: Snapshot, span: Span, partitions: bool) -> tuple[list[Relation], Features]:
    conditions = ["true" if partitions else "NOT c.relispartition"]
    for end, roughly, exactly in ((span.start, ">=", ">="), (span.stop, "<=", "<")):
        if end:
            table, schema = session.literal(end.table), session.literal(end.schema)
            conditions += [f"c.relname {roughly} {table}", f"(c.relname, n.nspname) {exactly} ({table}, {schema})"]
    rows, (features,) = session.ask(_RELATIONS.format(where=" AND ".join(conditions)), _FEATURES)
    found = [
        Relation(oid, TableName(session.database, schema, name), _KINDS[kind], kind == "p")
        for oid, schema, name, kind in rows
    ]
    return found, Features(*features)


class Details(Mapping[TableName, Table]):
    """All about some relations, in two round trips. Rows take less room, so a table is made when it is due."""

    def __init__(
        self, session: Snapshot, relations: list[Relation], features: Features, config: Mapping[str, Any]
    ) -> None:
        self._relations = {relation.name: relation for relation in relations}
        #: More properties, by the oid of the table.
        self.extra: dict[int, dict[str, Any]] = defaultdict(dict)
        folds, traces = not config["include_partitions"], config["column_lineage"]
        views = [relation.oid for relation in relations if relation.kind.endswith("view")]
        parents = [relation.oid for relation in relations if folds and relation.is_partitioned]
        oids = oid_array(relation.oid for relation in relations)
        # The columns come first, so that no other query need go through them all to find their types or grants.
        self._columns = {row[0]: row[1:] for row in session.ask(_COLUMNS.format(oids=oids))[0]}
        granted = [oid for oid, (*_, has_grants) in self._columns.items() if has_grants]
        values = {
            "parents": oid_array(parents),
            "oids": oids,
            "granted": oid_array(granted),
            "types": types_in(shapes for _, shapes, _ in self._columns.values()),
            "views": oid_array(views),
            "fold": folds,
            "trace": traces,
        }
        always = (_GRANTS, _NEEDED_BY, _FACTS, _PARENTS, _EXPRESSIONS, _COMMENTS, _INDEXES, _FOREIGN_KEYS)
        # Planning these takes as long as running most others.
        optional = {
            _NEEDS: features.has_functions and (traces or config.get("query_log")),
            _COLUMN_GRANTS: granted,
            _READS: views,
            _CALLS: views and features.has_functions,
            _PARTITION_KEYS: parents,
            statistics.QUERY: config.get("column_stats"),
        }
        queries = [TYPES, *always, *filter(optional.get, optional)]
        statements = [query.format(**values) for query in queries]
        for some in map(oid_array, chunks(views, _VIEWS_AT_ONCE)):
            statements += ["SAVEPOINT views", _VIEWS.format(views=some), "ROLLBACK TO views", "RELEASE views"]
        of_logins = logins.queries(session.version, values) if features.sees_roles else []
        results = session.ask(*statements, *of_logins, last=True)

        self._logins = logins.Logins(*(results.pop(n) for n in range(-len(of_logins), 0))) if of_logins else None
        answers = defaultdict(lambda: iter(()), zip(queries, results, strict=False))
        self._types, self._profiles = Types(answers[TYPES]), statistics.profiles(answers[statistics.QUERY])
        self._rows = {query: _grouped(answers[query]) for query in (*always, *optional)}
        self._sql: dict[int, str] = dict(chain(*results[len(queries) :]))
        # The functions that print SQL look past the snapshot, and give null for what has been dropped since.
        rows = (row for query in (_FACTS, _EXPRESSIONS, _INDEXES) for row in chain(*self._rows[query].values()))
        if None in self._sql.values() or None in map(itemgetter(-1), rows):
            raise Vanished("something that it printed is gone")

    def __iter__(self) -> Iterator[TableName]:
        return iter(self._relations)

    def __len__(self) -> int:
        return len(self._relations)

    def get(self, name: TableName, default: Any = None) -> Any:
        """The inherited one would take any `KeyError` in the making of a table for its being absent."""
        return self[name] if name in self._relations else default

    def __getitem__(self, name: TableName) -> Table:
        (oid, _, kind, _), rows = self._relations[name], self._rows
        table = Table(name, kind, sql=self._sql.get(oid, "").strip())
        columns = self._columns_of(oid)
        table.columns = list(columns.values())
        for _, number, comment in rows[_COMMENTS].get(oid, ()):
            if number in columns:
                columns[number]["description"] = comment
            elif number == 0:
                table.description = comment
        for _, index_name, primary, *facts in rows[_INDEXES].get(oid, ()):
            table.indexes.append(_index(columns, index_name, *facts))
            if primary:
                table.primary_key = list(table.indexes[-1]["columns"])
        table.foreign_keys = [
            ForeignKey(key, [columns[n]["name"] for n in numbers], TableName(name.database, schema, target), theirs)
            for _, key, numbers, schema, target, theirs in rows[_FOREIGN_KEYS].get(oid, ())
        ]
        for _, key, own, schema, target, theirs in rows[_PARTITION_KEYS].get(oid, ()):
            folded = ForeignKey(key, own, TableName(name.database, schema, target), theirs)
            if all(folded[1:] != other[1:] for other in table.foreign_keys):
                table.foreign_keys.append(folded)
        for row in rows[_READS].get(oid, ()):
            read = TableName(name.database, *row[1:3])
            table.reported_as[read], table.read_columns[read] = TableName(name.database, *row[3:5]), row[5] or []
            table.uses[read] = row[5] if row[7] else row[6]
            if row[7]:
                table.unnamed[read] = sorted(set(row[5]).difference(row[6]))
        table.reads = list(table.read_columns)
        for _, calls in rows[_CALLS].get(oid, ()):
            table.calls = to_calls(name.database, calls)
        _, owner, acl, partition_key = rows[_FACTS][oid][0]
        grants = [_grant(user, privileges) for _, user, privileges in rows[_GRANTS].get(acl, ())]
        table.extra = {"owner": owner, "grants": grants, "partition_key": partition_key}
        if needed_by := rows[_NEEDED_BY].get(oid):
            table.extra["needed_by"] = {part: names for _, part, names in needed_by}
        if needs := rows[_NEEDS].get(oid):
            table.needs = sorted({it for _, calls in needs for it in to_calls(name.database, calls)})
        for _, schema, parent, is_partitioned, inherited in rows[_PARENTS].get(oid, ()):
            also_own = [column for column, stays in inherited if stays == "true"]
            edge = present(inherited=[column for column, _ in inherited], also_own=also_own)
            table.parents[TableName(name.database, schema, parent)] = edge
            if is_partitioned:
                table.extra["partition_of"] = TableName(name.database, schema, parent)
        if columns and max(columns) != len(columns):
            table.extra["column_numbers"] = list(columns)
        if self._logins:
            self._logins.add_to(table, oid)
        if oid in self._profiles:
            set_profiles(table, self._profiles[oid])
        table.extra |= self.extra.get(oid, {})
        return table

    def _columns_of(self, oid: int) -> dict[int, Column]:
        columns: dict[int, Any] = {}
        rows = self._rows
        if oid in self._columns:
            names, shapes, _ = self._columns[oid]
            for name, (number, blank) in zip(names, map(self._types.column, shapes.split(",")), strict=True):
                column = columns[number] = blank.copy()
                column["name"] = name
        for _, number, made_from, expression in rows[_EXPRESSIONS].get(oid, ()):
            columns[number]["default" if made_from is None else "generated"] = expression
            if made_from:
                columns[number]["generated_from"] = [columns[it]["name"] for it in sorted(made_from)]
        for _, number, user, privileges in rows[_COLUMN_GRANTS].get(oid, ()):
            columns[number].setdefault("grants", []).append(_grant(user, privileges))
        return columns


def _grant(user: str, privileges: list[str]) -> Grant:
    return {"user": user, "privilege_types": list(privileges)}


def _index(
    columns: dict[int, Column], name: str, unique: bool, numbers: str, keys: int, printed: list[str], where: str | None
) -> Index:
    # Column number 0 stands for an expression.
    names = [columns[int(n)]["name"] if n != "0" else printed[place] for place, n in enumerate(numbers.split())]
    index: Index = {"name": name, "columns": names[:keys], "unique": unique}
    if names[keys:]:
        index["include"] = names[keys:]
    if where:
        index["where"] = where
    return index


def oid_array(oids: Iterable[int]) -> str:
    return "'{" + ",".join(map(str, oids)) + "}'::oid[]"


def _grouped(rows: Rows) -> defaultdict[Any, list[tuple[Any, ...]]]:
    groups: defaultdict[Any, list[tuple[Any, ...]]] = defaultdict(list)
    for key, run in groupby(rows, itemgetter(0)):
        groups[key].extend(run)
    return groups
