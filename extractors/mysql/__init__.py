from typing import Any

from meteor_tasks.extractors.mysql.dsn import DsnField
from meteor_tasks.extractors.mysql.reader import MySqlReader
from meteor_tasks.extractors.mysql.server import Server
from meteor_tasks.plugin import Context, Duration, Secret, selection_fields
from meteor_tasks.plugin.clients import RdsConfig
from meteor_tasks.plugin.tables import (
    ROUTINE_EDGES,
    TablesConfig,
    TablesExtractor,
    column_stats_field,
    query_log_days_field,
    query_log_field,
    timeout_field,
    usage_field,
)


class MySql(TablesExtractor):
    """Tables and views from every database of a MySQL server.

    It reads `information_schema` in a few bulk queries for each database of a part, and never a row of a table.
    The server shows an account only what it has a privilege on, so grant `SELECT, SHOW VIEW`. Every role that
    the account was granted is used, default or not. The server's own databases are left out unless
    `include.databases` names them.

    Without `SHOW VIEW` a view's lineage is marked `unknown`, and so are a table's columns when only some are
    granted. Each is a warning, and sinks keep what they have. `removals` takes a table away only when the server
    says that it does not exist. One for which the server answers "denied" is kept.

    `connection_url` is a Go DSN, `user:password@tcp(host:3306)/`, or a URL, `mysql://user:password@host:3306/`.
    Only the URL's password is percent-encoded. A database in either does not narrow what is read. Both take:

    | Option | Meaning |
    |---|---|
    | `tls` or `ssl-mode` | `false`, `preferred` (the default), `skip-verify` or `true`; or MySQL's own modes. |
    | `ssl-ca`, `ssl-cert`, `ssl-key` | PEM files. With `ssl-ca` the server's name is checked by default. |
    | `timeout` | How long to wait for a connection. |
    | `readTimeout`, `writeTimeout` | Limits on silence. A `readTimeout` above the key `timeout` raises that too. |

    | Property | Holds |
    |---|---|
    | `database`, `engine` | Names. |
    | `kind` | `table`, `view`, or MariaDB's `sequence`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`, `length`, `default`, `generated`, `generated_from`, `identity`, `description`, `readers`, `profile`. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`. |
    | `readers` | The logins that can read it. |
    | `sql` | A view's query, from which its `derived_from` edges are parsed. |
    | `invalid` | True on a view that the server cannot open, as when its table is gone. It has no columns. |
    | `profile` | With `usage`: `total_rows` (the engine's estimate), `size_bytes`, `usage_count`, `write_count` and `last_modified`. |

    A `references` edge lists its `foreign_keys`, each with `name`, `columns` and `target_columns`.

    ### Readers

    A table's `readers` are the users that can select all its columns, and a column's are the further ones that can
    select that column. Grants at every level count, with patterns of databases, partial revokes, MariaDB's `PUBLIC`, and
    every role that a user may set, mandatory ones too. Locked accounts do not. A user is named without its host, and an
    anonymous one as `@host`. A view lists those that were granted the view, even if a table under it refuses them.
    Where several patterns fit a database and only some grant `SELECT`, the server heeds one, and the user is listed.

    `readers` is left out unless the account has `SELECT` on these tables of the database `mysql`:

    | Server | Tables |
    |---|---|
    | Both | `db`, `tables_priv`, `columns_priv` |
    | MySQL | `role_edges`, and of `user` the columns `user`, `host`, `select_priv`, `account_locked` and `user_attributes` |
    | MariaDB 10.4 or later | `roles_mapping` and `global_priv`. That grant also opens the hashes of passwords, which are never fetched. |

    ### Column statistics

    `column_stats` gives a column's `profile` its `null_fraction` and `distinct_count`. No value is fetched.

    | Server | The column's own statistics are made by | The account needs |
    |---|---|---|
    | MySQL | `ANALYZE TABLE t UPDATE HISTOGRAM ON c` | `SELECT` on the table |
    | MariaDB | `ANALYZE TABLE t PERSISTENT FOR ALL` | `SELECT` on `mysql.column_stats`, `mysql.table_stats` and `mysql.innodb_index_stats` |

    Without them, the first column of an index has only a `distinct_count`, in which null counts as a value. A
    partitioned table has no such count, and on MariaDB only an InnoDB table does.

    ### Routines and triggers

    With `column_lineage` or `query_log` it also reports [procedures, functions and
    triggers](../../lineage.md#routines-triggers-and-policies), and a view has the edges of the functions that it calls.
    Without them, such a view's lineage is marked `unknown`. An event is a `procedure` of the kind `event`, whose URN
    ends in `(event)`. A table's checks are then read too, for its `needed_by`.

    To read the bodies of routines the account needs `SHOW_ROUTINE` on MySQL 8, or `SELECT ON mysql.proc` on MariaDB.
    `SELECT ON *.*` does for both. With only `EXECUTE`, a routine is reported with its lineage marked `unknown`, as is
    one in JavaScript or in MariaDB's Oracle mode. Triggers take `TRIGGER`, which also lets the account create them.
    Events take `EVENT`, which does the same. Without these grants each table has `unseen_in_database`, `impact` names
    a blind spot, and `removals` takes none away. The run does not warn, since most accounts lack them.

    A function's URN ends in `()`, since a procedure may have the same name. `include.tables` and `exclude.tables` apply
    to the names of routines too, and a trigger goes with its table.

    ### The query log and usage

    `query_log` reports [queries](../../lineage.md#queries-and-procedures). Queries come from the digests
    in `performance_schema`, which MariaDB has off by default. The account needs `SELECT ON performance_schema.*`.

    | The server | What follows |
    |---|---|
    | Cuts a digest off at 1,024 bytes by default | A statement near that length is left out, with a warning. Raise `max_digest_length` and `performance_schema_max_digest_length`. |
    | Takes no new statement once the log is full | A warning, and no query is removed. Truncate the table, or raise `performance_schema_digests_size`. |
    | Empties the log when it restarts | `removals` keeps a query for `query_log_days`. |
    | Keeps no digest of what `EXECUTE` runs; nor does MariaDB, of any but the first of several statements sent at once | Such a statement is not reported. |

    `usage_count` is the number of times that statements have opened the table since the server started. It needs
    `performance_schema` too, and a table that the server has no count for has none. So does `write_count`, the
    rows written since the server started, even if they were rolled back. `TRUNCATE` and cascades do not move it.

    `last_modified` is InnoDB's time of the last committed write. It is left out for an empty table and for other
    engines, and InnoDB forgets it when the server restarts or the table is rebuilt.

    ### Amazon RDS

    With `rds_iam: true` each connection logs in with a fresh IAM token, and `connection_url` has a user and no
    password. The user must be `IDENTIFIED WITH AWSAuthenticationPlugin`, and the worker's AWS credentials must allow
    `rds-db:connect` as that user. The host must be the endpoint that RDS gives, not an alias. TLS is required. To check
    the server's certificate too, give Amazon's bundle as `ssl-ca`.

    ### From Meteor

    - Columns are in table order, not sorted by name, and only the table's own.
    - A foreign key into another database points there.
    - A name that holds `.` or `"` is quoted in the URN.
    - TLS is used where the server offers it; `tls=false` turns it off.
    - Go's options for reading rows, such as `parseTime`, pass and change nothing. Any other option is refused.
    - A table that cannot be read fails the run.
    """  # noqa: E501

    service = "mysql"
    parts_cross_databases = True
    drivers = {"pymysql": "meteor-tasks[mysql]"}
    tags = ("database", "sql")
    tested_against = "a real MariaDB 10.11 and a real MySQL 8.4; not Amazon RDS itself"
    entities = {
        "table": "urn:mysql:{scope}:table:{database}.{table}",
        "query": "urn:mysql:{scope}:query:{fingerprint}",
        "procedure": "urn:mysql:{scope}:procedure:{database}.{name}[()]",
        "trigger": "urn:mysql:{scope}:trigger:{database}.{table}.{name}",
    }
    roles = {"trigger": "procedure"}
    edges = TablesExtractor.edges | ROUTINE_EDGES

    class Config(TablesConfig, RdsConfig):
        connection_url = DsnField(
            required=True,
            metadata={"doc": "The server, as a Go DSN or a URL.", "example": "user:password@tcp(localhost:3306)/"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of one in `connection_url`."})
        include, exclude = selection_fields("databases", "tables")  # type: ignore[assignment]
        query_log = query_log_field("Report the statements in `performance_schema` that fill tables.")
        query_log_days = query_log_days_field()
        usage = usage_field()
        column_stats = column_stats_field()
        timeout = timeout_field()
        lock_timeout = Duration(
            load_default=5.0, metadata={"doc": "How long to wait for a lock before trying again.", "tuning": True}
        )

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._server = Server(config)

    def reader(self, ctx: Context) -> MySqlReader:
        return MySqlReader(ctx, self._server)


class MariaDb(MySql):
    """Tables and views from every database of a MariaDB server.

    It is the `mysql` extractor with `mariadb` in its URNs: see that one for the options of `connection_url`,
    the properties and the privileges.

    MariaDB lists a database's whole folder for each query. For a database of 50,000 tables or more, raise `part_size`.

    ### From Meteor

    - All that is said of `mysql` holds.
    - A bare name in `exclude.tables` matches that table in every database.
    """

    service = "mariadb"
    entities = {kind: urn.replace("mysql", "mariadb") for kind, urn in MySql.entities.items()}
