from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.extractors.sql.server import DatabaseUrl, DatabaseUrlField, Server
from meteor_tasks.plugin import Context, Secret, selection_fields
from meteor_tasks.plugin.tables import Reader, TablesConfig, TablesExtractor, service_named, timeout_field

if TYPE_CHECKING:
    from meteor_tasks.extractors.sql.reader import DialectReader, Kinds


class Sql(TablesExtractor):
    """Tables and views from any database that has a SQLAlchemy dialect.

    That includes SQLite, DuckDB, Redshift, SQL Server, Oracle and Trino. Install the dialect and its driver, and
    give SQLAlchemy's URL: `mssql+pymssql://user:password@host/shop`, `oracle+oracledb://...`, `sqlite:///shop.db`.
    A file is opened read-only, and a relative one is found from where the command was typed. For DuckDB install
    `duckdb-sqlalchemy`; `duckdb-engine` 0.17 cannot reflect columns under SQLAlchemy 2.1. Where a database has an
    extractor of its own, prefer that: it is faster, or gives more.

    It reads every schema of the URL's database but the system's own, and never a row of a table. It asks
    SQLAlchemy for a part's tables in bulk; a dialect that cannot answer in bulk makes queries for each table, and
    every dialect makes one for each view's SQL. SQLite is asked in bulk, through its own pragmas.

    The `service` in URNs is the dialect, under Meteor's name where it has one: `postgres`, `mysql`, `mssql`,
    `oracle`. The id is `{database}.{schema}.{table}`, without the schema where the service has none or it is the
    usual one (`public`, `dbo`). A SQLite database is named as its file, without the extension.

    | Property | Holds |
    |---|---|
    | `database`, `schema` | Names. |
    | `kind` | `table`, `view`, `materialized_view` or `foreign_table`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`, `length`, `default`, `generated`, `description`. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`. Unique constraints are among them. |
    | `profile` | On Oracle `total_rows`, from the optimizer's statistics. |
    | `sql` | A view's query, from which its `derived_from` edges are parsed. |

    Types are spelt as declared on SQLite, and as the server spells them on Trino. Elsewhere they are spelt as
    SQLAlchemy spells them, and are `unknown` where neither it nor `information_schema` has a name. A `references`
    edge lists its `foreign_keys`, each with `name`, `columns` and `target_columns`.

    A view or a SQLite virtual table that cannot be opened is reported with its columns marked `unknown`. A view
    whose SQL is hidden, as on SQL Server without `VIEW DEFINITION`, has its lineage marked so, and so has one that
    reads a synonym on SQL Server or Oracle. Each is a warning.

    The tables in which SQLite keeps a full-text, R-tree or `vec0` table's rows are left out, and so is an index on an
    expression.

    | Database | A missing table is removed |
    |---|---|
    | PostgreSQL, SQLite, DuckDB | Always, since they hide nothing. |
    | MySQL, MariaDB | When the server says that it does not exist, and not when it answers "denied". |
    | SQL Server, Oracle | As by [`mssql`](mssql.md) and [`oracle`](oracle.md). |
    | Any other | Only with `--allow-removals`, since it may just be hidden. Until then it is kept with a warning. |

    A connection to SQL Server is encrypted, unless the URL has `encryption=off` for pymssql or `Encrypt=no` for pyodbc.
    An ODBC DSN or `odbc_connect` string is used as it is.

    On MySQL every granted role is used. On MariaDB only the default role is; the `mariadb` extractor uses them all.

    `timeout` ends a query on SQLite, DuckDB, Oracle and Trino, and with the drivers psycopg, psycopg2, pg8000,
    PyMySQL, mysqlclient, pymssql, pyodbc and redshift_connector. Give any other driver its own timeout in the URL.

    ### From Meteor

    Meteor has no such extractor.
    """

    drivers = {"sqlalchemy": "meteor-tasks[sql]"}
    tags = ("database", "sql")
    tested_against = (
        "real SQLite, PostgreSQL 15 and MariaDB 10.11; the dialects of Trino, Redshift, SQL Server and Oracle on fake "
        "servers; outside the test suite, DuckDB"
    )
    entities = {"table": "urn:{dialect}:{scope}:table:{database}[.{schema}].{table}"}

    class Config(TablesConfig):
        connection_url = DatabaseUrlField(
            required=True,
            metadata={"doc": "A SQLAlchemy URL.", "example": "mssql+pymssql://user:password@localhost:1433/shop"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include, exclude = selection_fields("databases", "schemas", "tables")  # type: ignore[assignment]
        part_size = fields.Integer(
            validate=validate.Range(1, 100_000),
            metadata={"doc": "Tables that one worker reads at a time: 500, or 10,000 of a file.", "tuning": True},
        )
        timeout = timeout_field()

        @validates_schema
        def _check_levels(self, config: dict[str, Any], **_: Any) -> None:
            service = config["connection_url"].service
            for verb in ("include", "exclude"):
                if not service_named(service).has_schemas and config[verb].get("schemas"):
                    raise ValidationError({verb: {"schemas": [f"{service} has no schemas: use databases"]}})

    # The schemas of one database, or the databases of a server without schemas.
    parts_cross_databases = True

    def __init__(self, config: dict[str, Any]) -> None:
        self._url: DatabaseUrl = config["connection_url"]
        self.service = self._url.service  # type: ignore[misc]
        # Each connection to a file loads its whole catalog, so there should be few.
        super().__init__({"part_size": 10_000 if self._url.file else 500} | config)
        self._server_of = lru_cache(8)(partial(Server, config))
        self._kinds: Kinds = {}

    def reader(self, ctx: Context) -> AbstractContextManager[Reader]:
        return self._reader_of(ctx, "")

    def enters(self, database: str, schema: str = "") -> bool:
        """The database that the URL leads to is read even if it is one of the server's own."""
        if self.has_schemas and self.parts_cross_databases:
            return self.enters_schema(database, schema) if schema else self.selection.allows(database)
        return super().enters(database, schema)

    @contextmanager
    def _reader_of(self, ctx: Context, database: str) -> Iterator["DialectReader"]:
        """Of that database or, for an empty name, of the URL's."""
        from meteor_tasks.extractors.sql.dialects import READERS  # imports SQLAlchemy
        from meteor_tasks.extractors.sql.reader import DialectReader

        with self._server_of(database).connection(ctx) as connection:
            yield READERS.get(self.service, DialectReader)(ctx, self.config, connection, self._kinds)
