"""Stand-ins for the databases that do not start quickly, or at all. SQLite holds the catalog of each."""

import re
import sqlite3
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from sqlalchemy import types
from sqlalchemy.dialects.mssql.base import MSDialect
from sqlalchemy.dialects.oracle.base import OracleDialect

from tests.extractors.fake_dialects import OnSqlite, WithOneColumn, in_sqlite

#: For an `entry_points.txt`, by which SQLAlchemy finds the two dialects in any process.
ENTRY_POINTS = f"[sqlalchemy.dialects]\nmssql.fake = {__name__}:SqlServer\noracle.fake = {__name__}:Oracle\n"
_FILE = "dictionary.db"
_TRINO_TYPES = ("bigint", "integer", "varchar(40)", "varchar(200)", "varchar", "decimal(18,4)", "date", "boolean")
_TYPES = (types.BIGINT(), types.INTEGER(), types.VARCHAR(40), types.VARCHAR(200), types.TEXT())
_TYPES += (types.DECIMAL(18, 4), types.DATE(), types.SMALLINT())

_TRINO = """
CREATE VIEW schemata AS SELECT 'sales' schema_name;
CREATE VIEW tables AS
    SELECT 'sales' table_schema, name table_name, iif(sql = '', 'BASE TABLE', 'VIEW') table_type FROM made;
CREATE VIEW views AS SELECT 'sales' table_schema, name table_name, sql view_definition FROM made WHERE sql <> '';
CREATE VIEW columns AS SELECT 'sales' table_schema, made table_name, name column_name, rowid ordinal_position,
    trino_type(kind) data_type, 'YES' is_nullable, NULL column_default, NULL comment, NULL extra_info FROM fields;
CREATE VIEW table_comments AS SELECT 'shop' catalog_name, 'sales' schema_name, name table_name, name comment FROM made;
CREATE TABLE materialized_views (catalog_name, schema_name, name, comment, definition);
"""
_SQL_SERVER = """
CREATE VIEW databases AS SELECT 'shop' name;
CREATE VIEW schemata AS SELECT 'dbo' schema_name;
CREATE VIEW schemas AS SELECT 'dbo' schema_id, 'dbo' name;
CREATE VIEW tables AS
    SELECT 'dbo' table_schema, name table_name, iif(sql = '', 'BASE TABLE', 'VIEW') table_type FROM made;
CREATE VIEW views AS SELECT name object_id, 'dbo' schema_id, name FROM made;
CREATE VIEW sql_modules AS SELECT name object_id, 'CREATE VIEW ' || name || ' AS ' || sql definition FROM made;
"""
_ORACLE = """
CREATE VIEW dual AS SELECT 'XE' ora_database_name;
CREATE VIEW all_users AS SELECT 'SALES' username;
CREATE TABLE all_tables AS
    SELECT 'SALES' owner, upper(name) table_name, rowid num_rows, NULL tablespace_name, NULL iot_name, NULL duration
    FROM made WHERE sql = '';
CREATE TABLE all_views AS SELECT 'SALES' owner, upper(name) view_name, sql text FROM made WHERE sql <> '';
CREATE TABLE all_mviews (owner, mview_name, "query");
CREATE INDEX by_table ON all_tables (table_name);
CREATE INDEX by_view ON all_views (view_name);
"""


def _fill(db, made, dictionary):
    db.executescript("CREATE TABLE made (name PRIMARY KEY, parent, sql); CREATE TABLE fields (made, name, kind)")
    db.executemany("INSERT INTO made VALUES (?, ?, ?)", [(it.name, it.parent, it.sql) for it in made])
    db.executemany("INSERT INTO fields VALUES (?, ?, ?)", [(it.name, *c) for it in made for c in it.columns.items()])
    db.executescript(f"CREATE INDEX by_made ON fields (made); {dictionary}")


def trino(made):
    """The answers of a `web_server`: a catalog `shop` with a schema `sales`, and each result in one page."""
    db, in_turn = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()
    db.create_function("trino_type", 1, _TRINO_TYPES.__getitem__)
    _fill(db, made, _TRINO)

    def answer(request):
        sql = re.sub(r'"shop"\.information_schema\.|system\.metadata\.', "", request.body.decode())
        with in_turn:
            cursor = db.execute("SELECT 'shop'" if sql.startswith(("SHOW CATALOGS", "EXPLAIN")) else sql)
            return {"id": "q", "columns": [{"name": it[0]} for it in cursor.description], "data": cursor.fetchall()}

    return answer


def write_dictionary(folder, dialect, made):
    """For a process that has `folder` as its `TMPDIR`, as the user and the workers have."""
    (folder / _FILE).unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / _FILE)) as db:
        _fill(db, made, _SQL_SERVER if dialect == "mssql" else _ORACLE)


class _FromFile(OnSqlite, WithOneColumn):
    """The dialect's own queries list tables and read views. Its queries on columns and keys are replaced."""

    def connect(self, *_, **__):
        file = Path(tempfile.gettempdir(), _FILE)
        connection = in_sqlite(f"ATTACH '{file}' AS INFORMATION_SCHEMA; ATTACH '{file}' AS sys")
        connection.create_function("HAS_DBACCESS", 1, bool)
        return connection

    def get_multi_columns(self, connection, *, schema, filter_names, **_):
        found = {}
        for table, name, kind in _among(connection, "made, name, kind FROM fields WHERE made", filter_names):
            found.setdefault((schema, table), []).append({"name": name, "type": _TYPES[kind]})
        return found.items()

    def get_multi_foreign_keys(self, connection, *, schema, filter_names, **_):
        key = {"name": "up", "constrained_columns": ["parent_id"], "referred_schema": None, "referred_columns": ["id"]}
        rows = _among(connection, "name, parent FROM made WHERE parent <> '' AND name", filter_names)
        return [((schema, name), [key | {"referred_table": parent}]) for name, parent in rows]


def _among(connection, query, names):
    return connection.exec_driver_sql(f"SELECT {query} IN ({', '.join('?' * len(names))})", tuple(names))


class SqlServer(_FromFile, MSDialect):
    supports_statement_cache = True


class Oracle(_FromFile, OracleDialect):
    supports_statement_cache = True
