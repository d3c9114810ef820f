"""A stream is read as a table is, but the information schema does not list it."""

from meteor_tasks.extractors.snowflake import show
from meteor_tasks.plugin.tables import Column, Row, Table, TableName

#: What a stream has after the columns of its source.
_OWN_COLUMNS = {"METADATA$ACTION": "TEXT", "METADATA$ISUPDATE": "BOOLEAN", "METADATA$ROW_ID": "TEXT"}


def source_of(row: Row) -> TableName | None:
    """None for a stream on a stage. Of a source that is gone or hidden, the row has a sentence in place of the name."""
    return None if row["source_type"] == "Stage" else show.table_named(row["table_name"])


def described(name: TableName, row: Row, columns: list[Column]) -> Table:
    """`columns` are those of its source, where they are known."""
    stream = Table(name, "stream", row["comment"] or "", reads=[])
    stream.extra = {"owner": row["owner"], "mode": row["mode"].lower(), "is_stale": str(row["stale"]).lower() == "true"}
    if source := source_of(row):
        stream.reads = [source]
    elif row["source_type"] != "Stage":
        stream.unknown.add("lineage")
    if source and columns:
        # It follows its source's columns, as a `*` does.
        stream.uses = stream.unnamed = {source: sorted(column["name"] for column in columns)}
        own = [Column(name=it, data_type=kind, full_type=kind, is_nullable=False) for it, kind in _OWN_COLUMNS.items()]
        stream.columns = columns + own
    else:
        stream.why_columns_unknown = "the stream's source is gone, hidden, left out by the recipe, or a stage"
    return stream
