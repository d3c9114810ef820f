from typing import Any

from marshmallow import ValidationError, fields

from meteor_tasks.extractors.sql.extractor import Sql
from meteor_tasks.extractors.sql.go_url import GoUrl, is_on
from meteor_tasks.extractors.sql.server import DatabaseUrlField
from meteor_tasks.plugin import Secret


class OracleUrl(GoUrl):
    scheme = dialect = "oracle"
    options = ("sid", "ssl", "wallet")

    def translate(self, host: str, port: int | None, path: str, options: dict[str, str]) -> dict[str, Any]:
        """As a connect descriptor, since SQLAlchemy would take the path for a SID, and knows no TLS."""
        key, name = ("SID", options["sid"]) if "sid" in options else ("SERVICE_NAME", path)
        if not name or set(host + name) & set("()="):
            raise ValidationError("must name a service, as in oracle://user:password@host:1521/service, or have ?SID=")
        address = f"(PROTOCOL={'tcps' if is_on(options, 'ssl') else 'tcp'})(HOST={host})(PORT={port or 1521})"
        query = {"dsn": f"(DESCRIPTION=(ADDRESS={address})(CONNECT_DATA=({key}={name})))"}
        if "wallet" in options:
            query["wallet_location"] = options["wallet"]
        return {"drivername": "oracle+oracledb", "query": query}


class Oracle(Sql):
    """Tables, views and materialized views from every schema of an Oracle database.

    It is the `sql` extractor with Meteor's URL and names: see that one for the properties. Apart from the database's
    name, the row counts and checks of privileges, every query is that of SQLAlchemy's dialect. It never reads a row of
    a table. A column that is `INVISIBLE` is reported like any other.

    The account needs `CREATE SESSION`. It sees its own tables and those on which it has any privilege; `READ ANY TABLE`
    shows all. Oracle's own schemas are read only when `include.schemas` names them. Names in `include` and `exclude`
    are as Oracle stores them, which is mostly in upper case.

    | `connection_url` | Means |
    |---|---|
    | `oracle://user:password@host:1521/service` | A service. The options are `SID`, `SSL` and `WALLET`, a folder that holds `ewallet.pem`. |
    | `oracle+oracledb://user:password@alias` | SQLAlchemy's form, here with a name from `tnsnames.ora`. A path is a SID. |

    An encrypted `ewallet.pem` needs `wallet_password`. Oracle's client libraries are needed only with `thick_mode`, which
    is for servers before 12.1, native network encryption, and a `cwallet.sso` wallet. The driver has one mode for a
    whole process, so set `thick_mode` in all Oracle recipes that run on the same workers, or in none.

    A view's `derived_from` edges are parsed from its SQL. One that reads a synonym or a database link has its lineage
    marked `unknown`.

    Oracle hides what an account may not see. So a missing table is removed only if its schema is gone or is the
    account's own, the account may read any table, or `DBA_OBJECTS` no longer lists it, which takes
    `SELECT_CATALOG_ROLE`. Any other is kept with a warning until `--allow-removals`.

    ### From Meteor

    - The URN's id is `{database}.{owner}.{table}`, where Meteor leaves out the owner. A name that holds `.` or `"`,
      such as that of a database with a domain, is quoted as in SQL.
    - Every owner's tables and views are reported. For the login's own alone, name it in `include.schemas`.
    - `profile.total_rows` comes from the optimizer's statistics, and is left out for a table that has none.
    - Columns are in table order, `data_type` is in lower case, and only texts and `RAW` have a `length`.
    - Other options of the Go driver are refused. Its timeouts are the keys `connect_timeout` and `timeout`.
    """  # noqa: E501

    service, entity_source = "oracle", "Oracle"
    drivers = dict.fromkeys(("sqlalchemy", "oracledb"), "meteor-tasks[oracle]")
    tested_against = (
        "SQLAlchemy's dialect on a fake catalog, and python-oracledb as far as its TLS handshake; no real Oracle"
        ", and no Oracle client libraries"
    )
    entities = {"table": "urn:oracle:{scope}:table:{database}.{schema}.{table}"}

    class Config(Sql.Config):
        connection_url = DatabaseUrlField(
            OracleUrl,
            required=True,
            metadata={"doc": "The database's URL.", "example": "oracle://user:password@localhost:1521/xe"},
        )
        wallet_password = Secret(metadata={"doc": "What the wallet's `ewallet.pem` is encrypted with."})
        thick_mode = fields.Boolean(
            metadata={"doc": "Connect through Oracle's client libraries, found on the library path.", "tuning": True}
        )
