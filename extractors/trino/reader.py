"""Tells what access rules hide from what does not exist. Listings leave out both in silence."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from meteor_tasks.extractors.trino.client import ConnectorFailed, Unsupported, WrongColumnCount
from meteor_tasks.plugin import GaveUp, Permanent, chunks, dotted, in_halves
from meteor_tasks.plugin.tables import Ask, Denied, Gone, Inaccessible, QueryReader, TableName, service_named

# The server's parser recurses once for each UNION.
_TABLES_PER_QUERY = 100


class PrestoReader(QueryReader):
    def links_to(self, name: TableName) -> bool:
        service = service_named(self.queries.service)
        return not (service.is_system_database(name.database) or service.is_system_schema(name.schema))

    def namesakes(self, database: str, tables: list[str]) -> Iterator[TableName]:
        try:
            yield from super().namesakes(database, tables)
        except ConnectorFailed as error:
            raise Inaccessible(str(error)) from error

    def why_keep(self, name: TableName) -> str | None:
        schema = dotted(name.database, name.schema)
        try:
            self.ask("SHOW COLUMNS FROM {table:name}", table=name)
        except Gone:
            # A connector whose own account has lost a schema says the same.
            with suppress(Denied, Gone):
                if name.schema in self.schemas(name.database):
                    return None
            return f"the schema {schema} is gone or hidden; if it exists, grant the account SELECT on its tables"
        except Denied:
            return f"these tables of {schema} are hidden; grant the account access to the catalog, and SELECT on them"
        except (ConnectorFailed, Unsupported):
            return f"the connector of {name.database} fails when it is asked about these tables"
        return f"the server still has these tables of {schema}; grant the account SELECT on them"


class TrinoReader(PrestoReader):
    def columns(self, names: list[TableName]) -> dict[TableName, list[str]]:
        """A view's `*` cannot be traced through a table of which only some columns are known."""
        columns = super().columns(names)
        partly_hidden = set(with_hidden_columns(self.ask, {name: len(own) for name, own in columns.items()}))
        return {name: columns[name] for name in columns if name not in partly_hidden}


def with_hidden_columns(ask: Ask, shown: Mapping[TableName, int]) -> Iterator[TableName]:
    """Those tables that have more columns than the number that is `shown` of each.

    Trino numbers the visible columns without gaps, but it checks a list of column aliases against all of them.
    """
    for some in chunks(sorted(name for name in shown if shown[name]), _TABLES_PER_QUERY):
        for (name, *_), answer in in_halves(partial(_validate, ask, shown), some, WrongColumnCount, Inaccessible):
            if isinstance(answer, WrongColumnCount):
                yield name


def _validate(ask: Ask, shown: Mapping[TableName, int], names: list[TableName]) -> None:
    """The query is analysed, and neither planned nor run."""
    selects = (f"SELECT 1 FROM {{t{n}:name}} t({','.join('c' * shown[name])})" for n, name in enumerate(names))
    try:
        ask(f"EXPLAIN (TYPE VALIDATE) {' UNION ALL '.join(selects)}", **{f"t{n}": it for n, it in enumerate(names)})
    except (GaveUp, WrongColumnCount):
        raise
    except Denied:
        pass  # Privileges are checked last, when every list of aliases has been accepted.
    except (Permanent, ConnectorFailed) as error:
        raise Inaccessible(str(error)) from error
