"""The least work that writes a MySQL or MariaDB database's catalog as NDJSON: five bulk queries and no framework.

Usage: python mysql_floor.py mysql://USER:PASSWORD@HOST:PORT/DATABASE OUTPUT   (needs PyMySQL and orjson)
"""

import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote, urlsplit

import orjson
import pymysql

url, output = urlsplit(sys.argv[1]), sys.argv[2]
login = {"host": url.hostname, "port": url.port, "user": url.username, "password": unquote(url.password)}


def by_table(db, columns, view):
    groups = defaultdict(list)
    with db.cursor() as cursor:
        query = f"SELECT table_name, {columns} FROM information_schema.{view} WHERE table_schema = %s"
        cursor.execute(query, [url.path[1:]])
        for row in cursor:
            groups[row[0]].append(row)
    return groups


with pymysql.connect(**login) as db, Path(output).open("wb") as out:
    tables = by_table(db, "table_type, table_comment", "tables")
    columns = by_table(db, "column_name, column_type, is_nullable, column_default, column_comment", "columns")
    indexes = by_table(db, "index_name, non_unique, column_name", "statistics")
    keys = by_table(
        db, "constraint_name, column_name, referenced_table_name, referenced_column_name", "key_column_usage"
    )
    views = by_table(db, "view_definition", "views")
    for name, [(_, kind, comment)] in tables.items():
        record = {
            "name": name,
            "kind": kind,
            "comment": comment,
            "sql": views[name][0][1] if name in views else None,
            "columns": [
                {"name": c[1], "type": c[2], "nullable": c[3] == "YES", "default": c[4], "comment": c[5]}
                for c in columns[name]
            ],
            "indexes": [{"name": i[1], "unique": not i[2], "column": i[3]} for i in indexes[name]],
            "keys": [{"name": k[1], "column": k[2], "references": k[3:]} for k in keys[name] if k[3]],
        }
        out.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
