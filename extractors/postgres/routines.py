"""Functions and procedures, and the triggers, rules and row policies of tables."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from meteor_tasks.extractors.postgres.catalog import COLUMN_NAMES, IS_TABLE, IS_USERS, SHOWN
from meteor_tasks.extractors.postgres.dependencies import IS_OWN, RUNS_TEXT, calls_of, to_calls
from meteor_tasks.extractors.postgres.server import Snapshot
from meteor_tasks.plugin.tables import Attached, Routine, TableName

_KINDS = {"f": "function", "p": "procedure", "a": "aggregate", "w": "function"}
_MOST_ARGUMENTS = 100
_EVENTS = ("select", "insert", "update", "delete", "truncate")
# Quotes are skipped whole, so that a DO inside a value is not taken for the one before the actions.
_ACTIONS = re.compile(r"""(?s)(?:'[^']*'|"[^"]*"|[^'"])*?\sDO\s+(?:INSTEAD\s+)?(?:\((.*)\)|(.*));""")

_TABLE_OF_TYPE = f"""(
SELECT ARRAY[n.nspname::text, c.relname::text] FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid AND {IS_TABLE}
JOIN pg_namespace n ON n.oid = c.relnamespace WHERE t.oid = {{}})"""

# A parameter that is an array of rows has the same fields as one row.
_ELEMENT_OR_TYPE = "(SELECT coalesce(nullif(typelem, 0), oid) FROM pg_type WHERE oid = type)"

# The columns of a table's type of row are left to that table's own record.
_RETURNS = """coalesce(
    (SELECT array_agg(ARRAY[coalesce(name, ''), format_type(type, NULL)] ORDER BY place)
     FROM unnest(p.proallargtypes, p.proargnames, p.proargmodes) WITH ORDINALITY argument (type, name, mode, place)
     WHERE mode IN ('o', 'b', 't')),
    (SELECT array_agg(ARRAY[attname::text, format_type(atttypid, atttypmod)] ORDER BY attnum)
     FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid AND c.relkind = 'c'
     JOIN pg_attribute ON attrelid = c.oid AND NOT attisdropped WHERE t.oid = p.prorettype),
    ARRAY[ARRAY['', coalesce(pg_get_function_result(p.oid), 'void')]])"""

_ROUTINES = f"""
SELECT n.nspname, p.proname, oidvectortypes(p.proargtypes), p.prokind, l.lanname, {{body}},
    obj_description(p.oid, 'pg_proc'),
    (SELECT substr(setting, 13) FROM unnest(p.proconfig) setting WHERE starts_with(setting, 'search_path=')),
    ARRAY(SELECT ARRAY[coalesce(name, ''), coalesce(mode::text, 'i')]
              || coalesce({_TABLE_OF_TYPE.format(_ELEMENT_OR_TYPE)}, ARRAY['', ''])
          FROM unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargnames, p.proargmodes)
              argument (type, name, mode)),
    p.pronargdefaults, EXISTS (SELECT FROM pg_proc WHERE proname = p.proname AND oid < 16384),
    {calls_of("pg_proc", "caller")}, p.prorettype::regtype::text, {_TABLE_OF_TYPE.format("p.prorettype")},
    (SELECT {COLUMN_NAMES.format("true")} FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid
     WHERE t.oid = p.prorettype),
    CASE WHEN p.prorettype = 'trigger'::regtype THEN
        ARRAY(SELECT DISTINCT unnest(ARRAY[tgoldtable, tgnewtable])::text FROM pg_trigger WHERE tgfoid = p.oid) END,
    {_RETURNS}
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace AND {IS_USERS} JOIN pg_language l ON l.oid = p.prolang,
    LATERAL (SELECT p.oid) own (caller)
WHERE {IS_OWN} AND {{where}} ORDER BY 1, 2, 3"""


def _attached(catalog: str, name: str, table: str, own: str, where: str = "true") -> str:
    """The query for what is in one catalog, as `a`. It starts with the columns that `_to_attached` takes."""
    return f"""
SELECT own.nspname, c.relname, n.nspname, shown.relname, a.{name}, obj_description(a.oid, '{catalog}'),
    ARRAY(SELECT DISTINCT ARRAY[n.nspname::text, c.relname::text, coalesce(attname::text, '')]
          FROM pg_depend d JOIN pg_class c ON c.oid = d.refobjid JOIN pg_namespace n ON n.oid = c.relnamespace
          LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = d.refobjsubid AND attnum > 0
          WHERE d.classid = '{catalog}'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
              AND {IS_TABLE}),
    {calls_of(catalog, "a.oid")}, {own}
FROM {catalog} a JOIN pg_class c ON c.oid = a.{table} JOIN pg_namespace own ON own.oid = c.relnamespace {SHOWN}
WHERE {IS_USERS} AND {where} ORDER BY 1, 2, 5"""


# A function that is not in SQL, such as tsvector_update_trigger, is given the names of columns as arguments.
_IS_AN_ARGUMENT = r"position('\x00' || textsend(attname::text) || '\x00' IN '\x00' || a.tgargs) > 0"
# Each partition has a copy of its parent's triggers.
_TRIGGERS = _attached(
    "pg_trigger",
    "tgname",
    "tgrelid",
    f"""a.tgtype, a.tgoldtable, a.tgnewtable, a.tgfoid < 16384,
    (SELECT ARRAY[nspname::text, proname::text] FROM pg_proc p JOIN pg_namespace f ON f.oid = pronamespace
     WHERE p.oid = a.tgfoid),
    {COLUMN_NAMES.format(_IS_AN_ARGUMENT)}""",
    "NOT a.tgisinternal AND NOT EXISTS "
    "(SELECT FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND objid = a.oid AND deptype = 'P')",
)
_RULES = _attached("pg_rewrite", "rulename", "ev_class", "a.ev_type, pg_get_ruledef(a.oid)", "a.rulename <> '_RETURN'")
_POLICIES = _attached(
    "pg_policy",
    "polname",
    "polrelid",
    "a.polcmd, c.oid::regclass::text, pg_get_expr(a.polqual, c.oid), pg_get_expr(a.polwithcheck, c.oid)",
)


def routines(session: Snapshot, names: Collection[str] | None) -> list[Routine]:
    if names is None:
        return _routines(session, "true", "SET LOCAL enable_seqscan = on")
    return _routines(session, f"p.proname = ANY(ARRAY[{', '.join(map(session.literal, sorted(names)))}]::name[])")


def attached(session: Snapshot, partitions: bool) -> Iterator[Attached]:
    database = session.database
    functions = {it.name[1:]: it for it in _routines(session, "p.prorettype = 'trigger'::regtype")}
    queries = (query.format(fold=not partitions) for query in (_TRIGGERS, _RULES, _POLICIES))
    triggers, rules, policies = session.ask("SET LOCAL enable_seqscan = on", *queries, last=True)
    for *shared, bits, old, new, is_built_in, function, named in triggers:
        events = [it for it, bit in zip(_EVENTS, (0, 4, 16, 8, 32), strict=True) if bits & bit]
        trigger = _to_attached(database, "trigger", events, *shared)
        if (runs := functions.get(tuple(function))) and runs.body is not None:
            transitions = dict.fromkeys(filter(None, (old, new)), trigger.table)
            # The function's body is traced again for each trigger, since NEW is a row of that one's table.
            yield replace(
                trigger, language=runs.language, body=runs.body, search_path=runs.search_path, transitions=transitions
            )
        else:
            uses = {**trigger.uses, trigger.table: sorted({*trigger.uses.get(trigger.table, ()), *named})}
            yield replace(trigger, language="", body="" if is_built_in else None, uses=uses)
    for *shared, type, definition in rules:
        if actions := _ACTIONS.fullmatch(definition or ""):
            event = {"2": "update", "3": "insert", "4": "delete"}[type]
            rule = _to_attached(database, "rule", [event], *shared)
            yield replace(rule, body=actions[1] or actions[2], hides_tables=bool(RUNS_TEXT.search(definition)))
    for *shared, command, table, using, check in policies:
        events = [it for it, letter in zip(_EVENTS, "rawd", strict=False) if command in (letter, "*")]
        body = ";".join(f"SELECT FROM {table} WHERE {it}" for it in (using, check) if it)
        policy = _to_attached(database, "policy", events, *shared)
        yield replace(policy, body=body, records={}, hides_tables=bool(RUNS_TEXT.search(body)))


def _routines(session: Snapshot, where: str, *settings: str) -> list[Routine]:
    # A body that is written as BEGIN ATOMIC is stored parsed.
    body = "coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)" if session.version >= 140000 else "p.prosrc"
    (rows,) = session.ask(*settings, _ROUTINES.format(body=body, where=where), last=True)
    return [_to_routine(session.database, *row) for row in rows]


def _to_routine(database: str, schema: str, name: str, types: str, kind: str, language: str, *rest: Any) -> Routine:
    source, comment, path, arguments, defaults, has_namesake, calls, returns, table, fields, transitions = rest[:-1]
    # CALL takes an argument for each OUT parameter too.
    modes = [mode for _, mode, *_ in arguments if mode in "ibv" or kind == "p"]
    records: dict[str, TableName | None] = {it[0]: TableName(database, *it[2:]) for it in arguments if it[0] and it[2]}
    # The tracer finds a record by its name, so `$1` becomes one. PL/pgSQL numbers the OUT parameters too.
    numbered = [it for it in arguments if it[1] in "ibv" or language == "plpgsql"]
    for number, (_, _, *place) in enumerate(numbered, 1):
        if place[0] and re.search(mention := rf'(?<![\w$"])\${number}(?!\d)', source):
            source, records[f"${number}"] = re.sub(mention, f'"${number}"', source), TableName(database, *place)
    results = fields or [it[0] or f"column{n}" for n, it in enumerate((it for it in arguments if it[1] in "obt"), 1)]
    has_result = kind == "f" and returns not in ("void", "trigger", "event_trigger")
    return Routine(
        TableName(database, schema, name),
        f"({types})",
        _KINDS[kind],
        language,
        source if language in ("sql", "plpgsql") else "" if kind == "a" else None,
        comment or "",
        # A parameter may be written after the routine's name.
        [name, *(it[0] for it in arguments if it[0])],
        _search_path(path or ""),
        takes=range(len(modes) - defaults, 1 + (_MOST_ARGUMENTS if "v" in modes else len(modes))),
        has_builtin_namesake=has_namesake,
        hides_tables=bool(RUNS_TEXT.search(source)),
        calls=to_calls(database, calls),
        returns=rest[-1],
        records=records if transitions is None else {"new": None, "old": None},
        transitions=dict.fromkeys(filter(None, transitions or ())),
        results=(results or ([] if returns == "record" else [name])) if has_result else None,
        result_table=table and TableName(database, *table),
        returns_last=language == "sql",
    )


def _to_attached(database: str, kind: str, events: list[str], *row: Any) -> Attached:
    schema, name, shown_schema, shown_name, own_name, comment, used, calls = row
    table = TableName(database, schema, name)
    uses: dict[TableName, list[str]] = {}
    for *place, column in used:
        uses.setdefault(TableName(database, *place), []).extend(filter(None, [column]))
    return Attached(
        TableName(database, schema, own_name),
        "",
        kind,
        "sql",
        "",
        comment or "",
        uses=uses,
        calls=to_calls(database, calls),
        records={"new": table, "old": table},
        table=table,
        events=events,
        reported_on=TableName(database, shown_schema, shown_name),
    )


def _search_path(setting: str) -> list[str]:
    """Empty if it depends on who calls the routine."""
    schemas = next(csv.reader([setting], skipinitialspace=True), [])
    return [] if "$user" in schemas else schemas
