"""A throwaway MariaDB server, or for the slow tests a MySQL one."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.servers import TOOLS, free_port, module, program, serving, tool

PASSWORD = "my-s3cret-pw"
#: For a fixture's `params`, and then for `server`.
MAKES = ["mariadb", pytest.param("mysql", marks=pytest.mark.slow)]

TABLE = """
CREATE TABLE {name} (
  id          bigint PRIMARY KEY COMMENT 'Surrogate key',
  parent_id   bigint,
  external_id char(36),
  name        varchar(200) NOT NULL COMMENT 'Display name',
  code        char(8),
  description text,
  email       varchar(320),
  status      smallint NOT NULL DEFAULT 0,
  quantity    integer,
  amount      decimal(18, 4) COMMENT 'Amount in the account currency',
  ratio       float,
  score       double,
  is_active   boolean NOT NULL DEFAULT true,
  valid_on    date,
  created_at  timestamp NOT NULL DEFAULT current_timestamp,
  updated_at  datetime,
  duration    time,
  attributes  json,
  tags        set('a', 'b'),
  payload     blob,
  INDEX {name}_name_idx (name, created_at){key}
) COMMENT 'Synthetic table number {number}'"""

VIEW = """
CREATE VIEW v_{:06} AS
SELECT c.id, c.name, c.created_at, p.id AS parent_id, p.name AS parent_name, c.amount + p.amount AS total_amount
FROM t_{:06} c JOIN t_{:06} p ON p.id = c.parent_id"""


@dataclass
class MariaDbServer:
    port: int
    make: str = "mariadb"

    def url(self, database="", user="admin", password=PASSWORD):
        return f"mysql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def dsn(self, database="", user="admin", password=PASSWORD):
        return f"{user}:{password}@tcp(127.0.0.1:{self.port})/{database}"

    def connect(self, database=None):
        pymysql = module("pymysql")
        flags = pymysql.constants.CLIENT.MULTI_STATEMENTS
        login = {"host": "127.0.0.1", "port": self.port, "user": "admin", "password": PASSWORD}
        return pymysql.connect(**login, database=database, client_flag=flags, autocommit=True)

    def sql(self, database, *scripts):
        """The rows of the last statement."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            for script in scripts:
                cursor.execute(script)
                while cursor.nextset():
                    pass
            return cursor.fetchall()

    def create(self, name=None, statements=None):
        name = name or f"db_{uuid.uuid4().hex[:8]}"
        self.sql(None, "CREATE DATABASE `{}` CHARACTER SET utf8mb4".format(name.replace("`", "``")))
        if statements:
            self.sql(name, statements)
        return name

    def create_catalog(self, tables, name=None):
        """The shape of benchmarks/catalog.sql: `tables` tables of 20 columns, and a view for each ten."""
        name = self.create(name)
        statements = []
        for number in range(1, tables + 1):
            key = f", FOREIGN KEY (parent_id) REFERENCES t_{number // 2:06} (id)" if number > 1 else ""
            statements.append(TABLE.format(name=f"t_{number:06}", key=key, number=number))
        statements += [VIEW.format(number, number * 10, number * 5) for number in range(1, tables // 10 + 1)]
        self.sql(name, *statements)
        return name


@contextmanager
def server(*options, make="mariadb"):
    """`options` are more of the server's own, such as `--max-connections=20`."""
    module("pymysql")
    with tempfile.TemporaryDirectory(prefix="meteor-mariadb-") as name:
        folder, port = Path(name), free_port()
        shared = [
            "--no-defaults",
            f"--datadir={folder / 'data'}",
            # A server that starts deletes the temporary tables in this folder, even those of another.
            f"--tmpdir={folder}",
            *(["--user=root"] if os.geteuid() == 0 else []),
            "--innodb-file-per-table=0",
            "--innodb-flush-log-at-trx-commit=0",
            "--skip-name-resolve",
        ]
        (folder / "init.sql").write_text(
            f"CREATE USER admin IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
        )
        command = [
            *(_mariadb(shared) if make == "mariadb" else _mysql(shared, folder / "data")),
            "--bind-address=127.0.0.1",
            f"--port={port}",
            f"--socket={folder / 'socket'}",
            f"--init-file={folder / 'init.sql'}",
            *options,
        ]
        with serving(command, port, folder / "log", seconds=60 if make == "mariadb" else 600):
            running = MariaDbServer(port, make)
            if make == "mysql":
                running.connect().close()  # It listens long before it answers.
            yield running


def _mariadb(shared):
    shared = [*shared, "--innodb-log-file-size=16M", "--debug-no-sync"]
    subprocess.run([program("mariadb-install-db"), *shared, "--skip-test-db"], check=True, capture_output=True)
    return [program("mariadbd"), *shared]


def _mysql(shared, data):
    home = TOOLS / "mysql"
    mysqld = tool("mysqld", home)
    shutil.copytree(home / "empty", data)
    small = ["--innodb-buffer-pool-size=32M", "--innodb-redo-log-capacity=8M", "--innodb-use-native-aio=0"]
    return [mysqld, *shared, f"--basedir={home}", *small, "--mysqlx=OFF", "--skip-log-bin"]
