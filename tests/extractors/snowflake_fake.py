"""What fakesnow lacks: foreign keys, streams, tasks, roles that own nothing, logins, and the limits on a result's size.

It speaks the connector's wire protocol, and runs the information schema's queries on SQLite.
"""

import gzip
import json
import re
import sqlite3

LIMIT = 10_000
SCHEMA = """
CREATE TABLE schemata (schema_name);
CREATE TABLE tables (table_schema, table_name, table_type, table_owner, comment);
CREATE VIEW views AS SELECT *, NULL AS view_definition FROM tables WHERE table_type = 'VIEW';
CREATE TABLE columns (table_schema, table_name, column_name, ordinal_position, data_type, is_nullable,
    character_maximum_length, numeric_precision, numeric_scale, column_default, comment);
CREATE TABLE show_views (schema_name, name, text);
CREATE TABLE show_primary (schema_name, table_name, column_name, key_sequence);
CREATE TABLE show_imported (fk_schema_name, fk_table_name, fk_column_name, fk_name, key_sequence,
    pk_database_name, pk_schema_name, pk_table_name, pk_column_name);
CREATE TABLE usage_tables (table_catalog, table_schema, table_name, deleted);
CREATE TABLE show_streams (schema_name, name, table_name, source_type, owner DEFAULT 'OTHERS', comment,
    mode DEFAULT 'DEFAULT', stale DEFAULT 'false');
CREATE TABLE show_tasks (schema_name, name, definition, schedule, predecessors DEFAULT '[]', owner DEFAULT 'OTHERS',
    comment, state DEFAULT 'started');
CREATE TABLE show_dynamic_tables (schema_name, name, text, target_lag);
CREATE TABLE procedures (procedure_schema, procedure_name, argument_signature, procedure_definition,
    procedure_language DEFAULT 'SQL', comment);
CREATE TABLE usage_streams (stream_catalog, stream_schema, stream_name, deleted);
CREATE TABLE usage_tasks (task_database, task_schema, task_name, deleted);
CREATE TABLE usage_procedures (procedure_catalog, procedure_schema, procedure_name, argument_signature, deleted);
CREATE INDEX tables_by_name ON tables (table_schema, table_name);
CREATE INDEX columns_by_name ON columns (table_schema, table_name);
"""


class Refusal(Exception):
    pass


def body_of(request):
    zipped = request.headers.get("Content-Encoding") == "gzip"
    return json.loads((gzip.decompress(request.body) if zipped else request.body) or "{}")


class FakeAccount:
    """The database SHOP, and three that cannot be entered."""

    def __init__(self, password):
        self.password, self.logins, self.queries = password, [], []
        self.most_columns, self.refusal, self.is_object_viewer = LIMIT, None, False
        #: Databases that no listing shows, and that hold what SHOP does.
        self.aliases = []
        #: The views of ACCOUNT_USAGE that it has: None for one that is empty, or else how it is refused.
        self.history = {}
        self.most_procedures, self.rows_sent = LIMIT, 0
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self.db.executescript(SCHEMA)

    def insert(self, table, *row):
        """The row may leave out the last columns."""
        names = [column[1] for column in self.db.execute(f"PRAGMA table_info({table})")][: len(row)]
        self.db.execute(f"INSERT INTO {table} ({','.join(names)}) VALUES ({','.join('?' * len(row))})", row)

    def add(self, schema, name, columns=("ID",), sql=None, kind=None):
        if not self._has(schema):
            self.insert("schemata", schema)
        self.insert("tables", schema, name, kind or ("VIEW" if sql else "BASE TABLE"), "OTHERS", None)
        for place, column in enumerate(columns, 1):
            self.insert("columns", schema, name, column, place, "NUMBER", "YES", None, 38, 0, None, None)
        if sql is not None:
            self.insert("show_views", schema, name, sql)

    def __call__(self, request):
        body = body_of(request)
        try:
            if request.path.endswith("/login-request"):
                return {"success": True, "data": self._login(body["data"])}
            if request.path.endswith("/query-request"):
                return {"success": True, "data": self._result(body["sqlText"])}
        except Refusal as refusal:
            code, message = refusal.args
            return {"success": False, "code": code, "message": message, "data": {"errorCode": code}}
        return {"success": True}

    def _has(self, schema):
        return self.db.execute("SELECT 1 FROM schemata WHERE schema_name = ?", [schema]).fetchone()

    def _login(self, login):
        self.logins.append(login)
        if (
            self.password not in (login.get("PASSWORD"), login.get("TOKEN"))
            and login.get("AUTHENTICATOR") != "SNOWFLAKE_JWT"
        ):
            raise Refusal("390100", "Incorrect username or password was specified.")
        return {"token": "session-token", "masterToken": "master-token", "sessionId": 1}

    def _result(self, query):
        self.queries.append(query)
        if self.refusal:
            raise Refusal(*self.refusal)
        cursor = self.db.execute(self._for_sqlite(query))
        names, rows = [column[0] for column in cursor.description], cursor.fetchall()
        if query.startswith("SHOW") and len(rows) > LIMIT:
            raise Refusal("090153", "The result set size exceeded the max number of rows(10000)")
        if ".columns" in query and len(rows) > self.most_columns:
            raise Refusal("090030", "Information schema query returned too much data.")
        if ".procedures" in query and len(rows) > self.most_procedures:
            raise Refusal("090030", "Information schema query returned too much data.")
        self.rows_sent += len(rows)
        sizes = {"length": None, "precision": 38, "scale": 0, "nullable": True}
        types = ["fixed" if rows and isinstance(rows[0][n], int) else "text" for n in range(len(names))]
        return {
            "queryResultFormat": "json",
            "rowtype": [
                {"name": name if query.startswith("SHOW") else name.upper(), "type": kind, **sizes}
                for name, kind in zip(names, types, strict=True)
            ],
            "rowset": [[None if cell is None else str(cell) for cell in row] for row in rows],
            "total": len(rows),
        }

    def _for_sqlite(self, query):
        for alias in self.aliases:
            query = query.replace(f'"{alias}"', '"SHOP"')
        if query.startswith("SHOW DATABASES"):
            return "SELECT column1 name FROM (VALUES ('LOCKED'), ('SHOP'), ('SNOWFLAKE'), ('SNOWFLAKE_SAMPLE_DATA'))"
        if (view := re.search(r"account_usage\.(\w+)", query)) and view[1] in self.history:
            if self.history[view[1]]:
                raise Refusal(*self.history[view[1]])
            return "SELECT 1 WHERE 0"
        if self.is_object_viewer and re.search(r"account_usage\.(tables|streams|tasks|procedures)", query):
            return query.replace("snowflake.account_usage.", "usage_")
        if found := re.fullmatch(r'SHOW (STREAMS|TASKS) IN DATABASE "SHOP" LIMIT (\d+)', query):
            return f"SELECT * FROM show_{found[1]} ORDER BY schema_name, name LIMIT {found[2]}"
        if '"SHOP".' not in query:
            raise Refusal("002003", "Database does not exist or not authorized.")
        if found := re.fullmatch(r'SHOW ([A-Z ]+) IN SCHEMA "SHOP"\."(\w+)" LIMIT (\d+)(?: FROM (.*))?', query):
            where = f"schema_name = '{found[2]}' AND name > {found[4] or repr('')}"
            return f"SELECT * FROM show_{found[1].replace(' ', '_')} WHERE {where} ORDER BY name LIMIT {found[3]}"
        if found := re.fullmatch(r'SHOW (\w+) KEYS IN \w+ "SHOP"\."(\w+)"(?:\."(.*)")?', query):
            own = "fk_" if found[1] == "IMPORTED" else ""
            where = f"{own}schema_name = '{found[2]}'" + (f" AND {own}table_name = '{found[3]}'" if found[3] else "")
            return f"SELECT * FROM show_{found[1]} WHERE {where}"
        return query.replace('"SHOP".information_schema.', "").replace("\\\\", "\\")
