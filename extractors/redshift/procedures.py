"""Stored procedures, which are all in PL/pgSQL. Redshift's functions cannot read tables."""

import re
from collections.abc import Collection

from meteor_tasks.plugin.tables import Ask, Routine, TableName

# User 1 is Redshift itself. The Data API refuses a row of over 64 KB.
_PROCEDURES = """SELECT n.nspname, p.proname, oidvectortypes(p.proargtypes) AS types, p.pronargs,
    array_to_string(p.proargnames, ',') AS parameters, obj_description(p.prooid, 'pg_proc') AS comment,
    CASE WHEN octet_length(p.prosrc) < @longest THEN p.prosrc END AS body
    FROM pg_proc_info p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE p.prokind = 'p' AND p.proowner <> 1"""
#: The tracer misses the tables of COPY, UNLOAD and ALTER TABLE APPEND.
_SKIPPED = re.compile(r"\bCOPY\s[^;]*?\bFROM\b|\bUNLOAD\s*\(|\bAPPEND\s+FROM\b", re.I)


def procedures(ask: Ask, database: str, names: Collection[str] | None, *, is_direct: bool) -> list[Routine]:
    query = _PROCEDURES.replace("@longest", str(2**30 if is_direct else 60_000))
    found = []
    for row in ask(query + " AND p.proname IN ({names})" * bool(names), database=database, names=sorted(names or ())):
        parameters = (row["parameters"] or "").split(",")
        found.append(
            Routine(
                TableName(database, row["nspname"], row["proname"]),
                f"({row['types']})",
                "procedure",
                "plpgsql",
                row["body"] or None,
                row["comment"] or "",
                [row["proname"], *filter(None, parameters)],
                # A CALL passes an OUT parameter only if that is a cursor.
                takes=range(row["pronargs"], max(row["pronargs"], len(parameters) * any(parameters)) + 1),
                hides_tables=bool(_SKIPPED.search(row["body"] or "")),
            )
        )
    return sorted(found, key=lambda it: (it.name, it.signature))
