"""Connections to MySQL and MariaDB, and what their errors mean for the run."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from meteor_tasks.extractors._connections import Full, connect_when_free
from meteor_tasks.extractors.mysql.dsn import Target
from meteor_tasks.plugin import Context, Permanent, PluginError, Transient

if TYPE_CHECKING:
    import ssl

    import pymysql

Rows = Sequence[tuple[Any, ...]]

# Too many connections: for the server, for each user, for this user.
_FULL = {1040, 1203, 1226}
# A lock timeout, a deadlock, and a table skipped for concurrent DDL.
_LOCKED = {1205, 1213, 1684}
# No memory or threads, shutdown, a killed query, a node that is not ready, and a lost or refused connection.
_PASSING = {1037, 1041, 1135, 1053, 1317, 1927, 1047, 1158, 1159, 1160, 1161, 2002, 2003, 2006, 2013, 2055, 4031}


class Session:
    def __init__(self, connection: "pymysql.Connection[Any]", lock_timeout: float) -> None:
        self._connection = connection
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        #: What the server had to say about the last `ask`.
        self.warnings: list[str] = []
        # The first two decide how names are printed. The limit may be set low for all, and would cut results short.
        settings = "sql_mode = '', sql_quote_show_create = 1, sql_select_limit = 18446744073709551615"
        more_warnings = ", max_error_count = 65535" if self.is_mariadb else ""
        self.ask([f"SET {settings}, lock_wait_timeout = {math.ceil(lock_timeout)}{more_warnings}"])

    def literals(self, *texts: str) -> str:
        return ", ".join(self._connection.escape(text) for text in texts)

    def ask(self, statements: Iterable[str]) -> list[Rows]:
        """The rows of each statement, in one round trip."""
        # information_schema leaves out a table that it cannot open, with only a warning.
        script = "".join(f"{statement};\nSHOW WARNINGS;\n" for statement in statements)
        if not script:
            return []
        with self._connection.cursor() as cursor:
            cursor.execute(script.rstrip())
            results: list[Rows] = [cursor.fetchall()]
            while cursor.nextset():
                results.append(cursor.fetchall())
        warnings = [(code, message) for rows in results[1::2] for _, code, message in rows]
        for code, message in warnings:
            if code in _LOCKED:
                raise Transient(message)
        self.warnings = [message for _, message in warnings]
        return results[::2]


class Server:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config
        self._target: Target = config["connection_url"].target

    @contextmanager
    def session(self, ctx: Context) -> Iterator[Session]:
        with closing(connect_when_free(ctx, self._connect, self._config["connect_timeout"])) as connection, _sorted():
            yield Session(connection, self._config["lock_timeout"])

    def _connect(self) -> "pymysql.Connection[Any]":
        import pymysql
        from pymysql.constants import CLIENT

        options = {"connect_timeout": self._config["connect_timeout"], **self._target.options}
        password = self._config["password"].reveal() if "password" in self._config else options["password"]
        options["password"] = password.encode()  # PyMySQL would take text as Latin-1
        patience = options.pop("read_timeout", 600)
        required = self._target.tls not in ("disabled", "preferred")
        connection = pymysql.connect(
            **options,
            **({"ssl": self._tls} if required else {"ssl_disabled": True}),
            # Its `connect_timeout` does not cover the wait for the server's greeting.
            read_timeout=options["connect_timeout"],
            charset="utf8mb4",
            client_flag=CLIENT.MULTI_STATEMENTS,
            autocommit=None,
            program_name="meteor-tasks",
            defer_connect=True,
        )
        if self._target.tls == "preferred":
            # PyMySQL's own preferred mode loads the system's certificates for each connection, only to ignore them.
            connection.ssl, connection.ctx = True, self._tls  # type: ignore[attr-defined]
        with _sorted():
            connection.connect()
        connection._read_timeout = patience  # type: ignore[attr-defined]
        return connection

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        import ssl

        mode, files = self._target.tls, self._target.files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = mode == "verify_identity"
        try:
            if not mode.startswith("verify"):
                context.verify_mode = ssl.CERT_NONE
            elif "ca" in files:
                context.load_verify_locations(files["ca"])
            else:
                context.load_default_certs()
            if "cert" in files:
                context.load_cert_chain(files["cert"], files.get("key"), password="")
        except OSError as error:
            raise Permanent(f"cannot load {', '.join(map(str, files.values()))}: {error}") from error
        return context


@contextmanager
def _sorted() -> Iterator[None]:
    import pymysql

    try:
        yield
    except pymysql.MySQLError as error:
        raise _meaning(error) from error


def _meaning(error: Exception) -> PluginError:
    code, message = error.args if len(error.args) == 2 else (None, str(error))
    text = f"{message} (error {code})" if code else message or "the connection was closed"
    if code in _FULL:
        return Full(text)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return Permanent(text)
    return Transient(text) if code == 0 or code in _PASSING | _LOCKED else Permanent(text)
