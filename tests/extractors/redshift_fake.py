"""PostgreSQL dressed as Redshift, and a Data API in front of it whose replies botocore's model judges."""

import uuid
from functools import cache

from tests.support.servers import module

#: In `information_schema`, which the extractor leaves out. The search path puts these before PostgreSQL's own.
STAND_INS = """
SET search_path = information_schema;
CREATE TABLE svv_redshift_databases (database_name text, database_type text);
CREATE TABLE svv_external_tables (redshift_database_name text, schemaname text, tablename text, location text);
CREATE TABLE svv_external_columns (redshift_database_name text, schemaname text, tablename text, columnname text,
    external_type text, columnnum int, is_nullable text);
CREATE TABLE layout (relation regclass, name text, distributes bool, place int);
CREATE TABLE written (relation regclass, sql text);
CREATE TABLE late (view_schema name, view_name name, col_name name, col_type varchar, col_num int);
CREATE VIEW pg_attribute AS SELECT attrelid, attname, attnum, attnotnull, atttypid, atttypmod, attisdropped,
    coalesce(distributes, false) AS attisdistkey, coalesce(place, 0) AS attsortkeyord
    FROM pg_catalog.pg_attribute LEFT JOIN layout ON relation = attrelid AND name = attname
    WHERE attname <> 'hidden_by_metadata_security';
CREATE TABLE pg_external_schema (esoid oid);
CREATE TABLE svv_system_privileges (system_privilege text, identity_id int, identity_type text);
CREATE TABLE svv_user_grants (user_name text, role_id int);
CREATE TABLE svv_external_schemas (eskind smallint, schemaname name, databasename text);
CREATE TABLE svv_user_info (user_name text, superuser bool, syslog_access text);
CREATE TABLE sys_query_history (query_id bigint, user_id int, database_name char(128), query_type char(32),
    status char(10), start_time timestamp, generic_query_hash char(40), query_text text);
CREATE TABLE sys_query_text (query_id bigint, sequence int, text text);
CREATE TABLE sys_query_detail (query_id bigint, step_name char(136), table_id int);
CREATE TABLE sys_load_detail (query_id int, file_name char(256));
CREATE VIEW pg_proc_info AS SELECT oid AS prooid, proname, pronamespace, proowner, prokind, pronargs, proargtypes,
    proargnames, prosrc FROM pg_proc;
CREATE TABLE settings (name text, setting text);
CREATE FUNCTION current_setting(text) RETURNS text LANGUAGE sql
    AS 'SELECT coalesce((SELECT setting FROM settings WHERE name = $1), pg_catalog.current_setting($1))';
CREATE FUNCTION pg_get_late_binding_view_cols() RETURNS SETOF record LANGUAGE sql AS 'SELECT * FROM late';
CREATE FUNCTION pg_get_viewdef(oid, bool) RETURNS text LANGUAGE sql
    AS 'SELECT coalesce((SELECT sql FROM written WHERE relation = $1), pg_catalog.pg_get_viewdef($1, $2))';
GRANT SELECT ON ALL TABLES IN SCHEMA information_schema TO PUBLIC;
CREATE TABLE svv_table_info (schema text, "table" text, size bigint, estimated_visible_rows numeric(38, 0));
"""
SETTINGS = (
    "search_path=information_schema,pg_catalog,public",
    "standard_conforming_strings=off",
    "escape_string_warning=off",
)
_FIELDS = {bool: "booleanValue", int: "longValue", str: "stringValue"}


@cache
def _model():
    return module("botocore.session").get_session().get_service_model("redshift-data")


def refusal(status, code, message):
    return status, {"__type": code, "message": message}


class FakeDataApi:
    """Results come in small pages. With `is_slow`, a statement is still running when it is first described."""

    def __init__(self, cluster):
        self.cluster, self.statements, self.cancelled, self.violations = cluster, {}, [], []
        #: Given an operation and its request, the reply to send in place of the usual one, or None.
        self.fault = lambda operation, request: None
        self.is_slow = False

    def __call__(self, request):
        operation = request.headers["X-Amz-Target"].removeprefix("RedshiftData.")
        reply = self.fault(operation, request.json) or getattr(self, operation)(request.json)
        if isinstance(reply, dict):
            shape = _model().operation_model(operation).output_shape
            if (report := module("botocore.validate").ParamValidator().validate(reply, shape)).has_errors():
                self.violations.append(report.generate_report())
        return reply

    def ExecuteStatement(self, request):
        psycopg, statement = module("psycopg"), {"request": request, "waits": self.is_slow}
        if len(request["Sql"].encode()) > 100_000:
            return refusal(400, "ValidationException", "Cannot process query string larger than 100kB")
        try:
            with psycopg.connect(self.cluster.url(request["Database"], "reader")) as connection:
                cursor = connection.execute(request["Sql"].encode())
                statement |= {"columns": [{"name": it.name} for it in cursor.description], "rows": cursor.fetchall()}
        except psycopg.Error as error:
            statement["error"] = str(error).rpartition("failed: ")[2]
        self.statements[id := str(uuid.uuid4())] = statement
        return {"Id": id}

    def DescribeStatement(self, request):
        statement = self.statements[request["Id"]]
        if statement.pop("waits", False):
            return request | {"Status": "STARTED"}
        failed = "error" in statement
        return request | ({"Status": "FAILED", "Error": statement["error"]} if failed else {"Status": "FINISHED"})

    def GetStatementResult(self, request):
        statement, start = self.statements[request["Id"]], int(request.get("NextToken", 0))
        rows = statement["rows"][start : start + 5]
        if any(len(str(row)) > 65536 for row in rows):
            return refusal(400, "ValidationException", "Packet for query is too large")
        fields = [[{"isNull": True} if it is None else {_FIELDS[type(it)]: it} for it in row] for row in rows]
        more = {"NextToken": str(start + 5)} if start + 5 < len(statement["rows"]) else {}
        return {"Records": fields, "ColumnMetadata": statement["columns"], **more}

    def CancelStatement(self, request):
        self.cancelled.append(request["Id"])
        return {"Status": True}
