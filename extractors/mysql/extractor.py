from collections.abc import Iterator
from typing import Any

from meteor_tasks.extractors.mysql import catalog
from meteor_tasks.extractors.mysql.dsn import DsnField
from meteor_tasks.extractors.mysql.server import Server, Session
from meteor_tasks.plugin import Context, Duration, Secret, selection_field
from meteor_tasks.plugin.tables import Span, Table, TableName, TablesConfig, TablesExtractor


class MySql(TablesExtractor):
    """Tables and views from every database of a MySQL server.

    It reads `information_schema` in a few bulk queries for each database of a part, and never a row of a table.
    The server shows an account only what it has a privilege on, so grant `SELECT, SHOW VIEW`. Without `SHOW VIEW`
    a view has no `sql` and no edges, which is a warning. The server's own databases are left out unless
    `include.databases` names them.

    `connection_url` is a Go DSN, `user:password@tcp(host:3306)/`, or a URL, `mysql://user:password@host:3306/`.
    Only the URL's password is percent-encoded. A database in either does not narrow what is read. Both take:

    | Option | Meaning |
    |---|---|
    | `tls` or `ssl-mode` | `false`, `preferred` (the default), `skip-verify` or `true`; or MySQL's own modes. |
    | `ssl-ca`, `ssl-cert`, `ssl-key` | PEM files. With `ssl-ca` the server's name is checked by default. |
    | `timeout`, `readTimeout`, `writeTimeout` | Durations. A silent server is given up after 10 minutes. |

    | Property | Holds |
    |---|---|
    | `database`, `engine` | Names. |
    | `kind` | `table`, `view`, or MariaDB's `sequence`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`, `length`, `default`, `generated`, `description`. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`. |
    | `sql` | A view's query, from which its `derived_from` edges are parsed. |
    | `invalid` | True on a view that the server cannot open, as when its table is gone. It has no columns. |

    A `references` edge lists its `foreign_keys`, each with `name`, `columns` and `target_columns`.

    ### From Meteor

    - Columns are in table order, not sorted by name, and only the table's own.
    - A foreign key into another database points there.
    - A name that holds `.` or `"` is quoted in the URN.
    - TLS is used where the server offers it; `tls=false` turns it off.
    - Go's options for reading rows, such as `parseTime`, pass and change nothing. Any other option is refused.
    - A table that cannot be read fails the run.
    """

    service = "mysql"
    dialect = "mysql"
    levels = ("databases", "tables")
    parts_cross_databases = True
    system_databases = ("information_schema", "mysql", "performance_schema", "sys")
    drivers = {"pymysql": "meteor-tasks[mysql]", "sqlglot": "meteor-tasks[mysql]"}
    tags = ("database", "sql")
    tested_against = "a real MariaDB 10.11; outside the test suite, MySQL 8.4"
    entities = {"table": "urn:mysql:{scope}:table:{database}.{table}"}

    class Config(TablesConfig):
        connection_url = DsnField(
            required=True,
            metadata={"doc": "The server, as a Go DSN or a URL.", "example": "user:password@tcp(localhost:3306)/"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of one in `connection_url`."})
        include = selection_field("include", "databases", "tables")
        exclude = selection_field("exclude", "databases", "tables")  # type: ignore[assignment]
        lock_timeout = Duration(
            load_default=5.0, metadata={"doc": "How long to wait for a lock before trying again.", "tuning": True}
        )

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._server = Server(config)

    def names(self, ctx: Context) -> Iterator[TableName]:
        with self._server.session(ctx) as session:
            yield from self._names(session, Span("", None, None))

    def read(self, ctx: Context, span: Span) -> Iterator[Table]:
        with self._server.session(ctx) as session:
            names = list(filter(self.wants, self._names(session, span)))
            details = catalog.Details(session, names)
        for name in names:
            table = details.table(name)
            if table is None:
                self.dropped(ctx, name)
            elif table.kind == "view":
                table.extra["invalid"] = not table.columns
                if not table.sql:
                    ctx.warn(f"no lineage was read for {name}: it takes SHOW VIEW", spare=self.urn(ctx, name))
                yield table
            elif table.columns:
                yield table
            else:
                said = (warning for warning in details.warnings if name.table in warning)
                ctx.skip(f"table {name}", next(said, "the account may see none of its columns; grant SELECT"))

    def _names(self, session: Session, span: Span) -> Iterator[TableName]:
        databases = [name for name in catalog.databases(session) if span.touches(name) and self.enters(name)]
        return catalog.names(session, databases, span)


class MariaDb(MySql):
    """Tables and views from every database of a MariaDB server.

    It is the `mysql` extractor with `mariadb` in its URNs: see that one for the options of `connection_url`,
    the properties and the privileges.

    ### From Meteor

    - All that is said of `mysql` holds.
    - A bare name in `exclude.tables` matches that table in every database.
    """

    service = "mariadb"
    entities = {"table": "urn:mariadb:{scope}:table:{database}.{table}"}
