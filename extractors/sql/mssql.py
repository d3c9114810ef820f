from functools import partial
from typing import Any

from marshmallow import ValidationError

from meteor_tasks.extractors.sql.extractor import Sql
from meteor_tasks.extractors.sql.go_url import GoUrl, is_on
from meteor_tasks.extractors.sql.server import DatabaseUrlField
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.tables import Reader


class SqlServerUrl(GoUrl):
    scheme, dialect = "sqlserver", "mssql"
    options = ("database", "encrypt", "trustservercertificate", "app name", "applicationintent")

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if text.startswith("mssql+pyodbc:") and not any(f"{mark}driver=" in text for mark in "?&"):
            raise ValidationError("must give the host and `driver=`: a DSN or `odbc_connect` reaches only one database")

    def translate(self, host: str, port: int | None, path: str, options: dict[str, str]) -> dict[str, Any]:
        query = {"appname": options.get("app name", "meteor-tasks")}
        if is_on(options, "encrypt"):
            if not is_on(options, "trustservercertificate"):
                raise ValidationError(
                    "asks for the server's certificate to be checked, which pymssql does not do: add "
                    "TrustServerCertificate=true, or use mssql+pyodbc:// with Microsoft's ODBC driver"
                )
            query["encryption"] = "require"
        elif "encrypt" in options:
            # As in Go's driver, `false` still encrypts the login where the server can.
            query["encryption"] = "off" if options["encrypt"].lower().startswith("disable") else "request"
        if options.get("applicationintent", "").lower() == "readonly":
            query["read_only"] = "true"
        # The path names an instance, whose port is looked up unless the URL has it.
        server = f"{host}\\{path}" if path and not port else host
        database = options.get("database")
        return {"drivername": "mssql+pymssql", "host": server, "port": port, "database": database, "query": query}


class MsSql(Sql):
    """Tables and views from every database of a Microsoft SQL Server.

    It is the `sql` extractor, run on each database in turn: see that one for the properties. Apart from the list of
    databases and checks of permissions, every query is that of SQLAlchemy's dialect. It never reads a row of a table.

    The login needs a user in each database, with `VIEW DEFINITION` on the database; `db_datareader` alone hides the SQL
    of views. A database that it may not open, or that is offline, is a warning, unless `include.databases` names it.
    `master`, `model`, `msdb` and `tempdb` are read only when `include.databases` names them. Names in `include` and
    `exclude` are spelt as the server stores them.

    | `connection_url` | Driver |
    |---|---|
    | `sqlserver://user:password@host:1433` or `sqlserver://user:password@host/INSTANCE` | pymssql. The options are `database`, `encrypt`, `TrustServerCertificate`, `app name` and `ApplicationIntent`. |
    | `mssql+pyodbc://user:password@host:1433/master?driver=ODBC+Driver+18+for+SQL+Server` | Any that SQLAlchemy knows, once it is installed. |

    The URL's database is only where the login starts. On Azure SQL Database, give each database a recipe that names it
    there.

    The whole connection is encrypted, and a server without TLS is refused before the password is sent. To opt out, add
    `encrypt=false`, which encrypts only the login, or `encrypt=disable`. pymssql does not check the server's
    certificate, so `encrypt=true` is refused without `TrustServerCertificate=true`. To have it checked, use Microsoft's
    ODBC driver.

    Descriptions are the `MS_Description` properties. A view's `derived_from` edges are parsed from its SQL, and may
    lead into another database. One that reads a synonym or a linked server has its lineage marked `unknown`.

    SQL Server hides what a login may not see. So a missing table is removed only if its schema is gone, or the login has
    `VIEW DEFINITION` on the schema and no `DENY` hides an object of that database from it. The tables of a database
    that is no longer listed are removed if the login has `VIEW ANY DATABASE`. Any other is kept with a warning until
    `--allow-removals`.

    ### From Meteor

    - Outside `dbo` the URN's id is `{database}.{schema}.{table}`, and a name that holds `.` or `"` is quoted as in SQL.
    - Views are reported. Columns are in table order, and one of a `max` type has no `length`, where Meteor gives -1.
    - Other options of the Go driver are refused. Its timeouts are the keys `connect_timeout` and `timeout`.
    """  # noqa: E501

    service = "mssql"
    drivers = dict.fromkeys(("sqlalchemy", "pymssql"), "meteor-tasks[mssql]")
    tested_against = (
        "SQLAlchemy's dialect on a fake catalog, and pymssql on a listener that refuses to encrypt; no real SQL Server"
    )
    entities = {"table": "urn:mssql:{scope}:table:{database}[.{schema}].{table}"}
    system_databases = ("master", "model", "msdb", "tempdb")
    parts_cross_databases = False

    class Config(Sql.Config):
        connection_url = DatabaseUrlField(
            SqlServerUrl,
            required=True,
            metadata={"doc": "The server's URL.", "example": "sqlserver://user:password@localhost:1433"},
        )

    def reader(self, ctx: Context) -> Reader:
        from meteor_tasks.extractors.sql.sql_server import EveryDatabaseReader  # imports SQLAlchemy

        return EveryDatabaseReader(ctx, self.config, partial(self._reader_of, ctx))
