"""What the rows of a `CatalogExtractor`'s queries mean. docs/plugin-examples/sql-queries.md lists their columns."""

from meteor_tasks.plugin.tables.model import Column, ForeignKey, Index, Table, TableName
from meteor_tasks.plugin.tables.queries import Row

_KINDS = {
    "VIEW": "view",
    "MATERIALIZED VIEW": "materialized_view",
    **dict.fromkeys(("EXTERNAL TABLE", "FOREIGN TABLE", "FOREIGN"), "foreign_table"),
}


def to_table(name: TableName, row: Row) -> Table:
    kind = _KINDS.get(row["table_type"].upper(), "table")
    return Table(name, kind, row.get("comment") or "", sql=row.get("view_definition") or "")


def to_column(row: Row) -> Column:
    column: Column = {
        "name": row["column_name"],
        "data_type": row["data_type"],
        "full_type": row.get("full_type") or row["data_type"],
        "is_nullable": _is_true(row["is_nullable"]),
    }
    # SQL Server gives -1 for a text without a limit.
    if (length := int(row.get("character_maximum_length") or 0)) > 0:
        column["length"] = length
    if generated := row.get("generation_expression"):
        column["generated"] = generated
    elif default := row.get("column_default"):
        column["default"] = default
    if comment := row.get("comment"):
        column["description"] = comment
    return column


def to_foreign_keys(name: TableName, rows: list[Row]) -> list[ForeignKey]:
    keys: dict[tuple[str, TableName], ForeignKey] = {}
    for row in rows:
        # A server may hide the name of a table that the account cannot see.
        if (target := to_target(name, row)).table:
            key = keys.setdefault((row["constraint_name"], target), ForeignKey(row["constraint_name"], [], target, []))
            key.columns.append(row["column_name"])
            key.target_columns.append(row["target_column"])
    return [key for _, key in sorted(keys.items())]


def to_indexes(rows: list[Row]) -> list[Index]:
    indexes: dict[str, Index] = {}
    for row in rows:
        blank = Index(name=row["index_name"], columns=[], unique=_is_true(row["is_unique"]))
        indexes.setdefault(row["index_name"], blank)["columns"].append(row["column_name"])
    return [index for _, index in sorted(indexes.items())]


def to_target(name: TableName, row: Row) -> TableName:
    """The table that a row about `name` points at. It lies beside `name` unless the row says otherwise."""
    database, schema = row.get("target_database") or name.database, row.get("target_schema")
    if name.schema:
        return TableName(database, schema or name.schema, row["target_table"])
    return TableName(schema or database, "", row["target_table"])


def _is_true(flag: object) -> bool:
    return flag.upper() in ("YES", "Y", "TRUE", "1") if isinstance(flag, str) else bool(flag)
