"""Connections to MySQL and MariaDB, and what their errors mean for the run."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from meteor_tasks.extractors.mysql.dsn import Target
from meteor_tasks.extractors.mysql.grants import Grants
from meteor_tasks.plugin import ConfigError, Context, Permanent, PluginError, Transient
from meteor_tasks.plugin.clients import RdsLogin
from meteor_tasks.plugin.tables import Full, connect_when_free, mysql_access, query_deadline, socket_interrupt

if TYPE_CHECKING:
    import ssl

    import pymysql

Rows = Sequence[tuple[Any, ...]]

# Too many connections: for the server, for each user, for this user.
_FULL = {1040, 1203, 1226}
_ACCESS_DENIED = 1045
# A lock timeout, a deadlock, and a table skipped for concurrent DDL.
_LOCKED = {1205, 1213, 1684}
# A result of GROUP_CONCAT, or of another function, that does not fit in a packet.
_CUT_SHORT = {1260, 1301}
# No memory or threads, shutdown, a killed query, a node that is not ready, and a lost or refused connection.
_TRANSIENT = {1037, 1041, 1135, 1053, 1317, 1927, 1047, 1158, 1159, 1160, 1161, 2002, 2003, 2006, 2013, 2055, 4031}

_ROLES = """
SELECT role_name, role_name <=> CURRENT_ROLE() FROM information_schema.applicable_roles
WHERE grantee = CURRENT_USER() ORDER BY 2 DESC, 1"""


class MySqlSession:
    def __init__(
        self, ctx: Context, connection: "pymysql.Connection[Any]", timeout: float, lock_timeout: float
    ) -> None:
        self._ctx, self._connection, self._timeout = ctx, connection, timeout
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        self.is_mysql_5 = not self.is_mariadb and connection.get_server_info().startswith("5.")
        #: What the server had to say about the last `ask`.
        self.warnings: list[str] = []
        # The first two decide how names are printed. The limits would cut results short.
        settings = "sql_mode = '', sql_quote_show_create = 1, sql_select_limit = 18446744073709551615"
        settings += ", group_concat_max_len = 1073741824"
        if self.is_mariadb:
            # It would turn a list of 1,000 names into a join, and then open every table of the database.
            settings += ", max_error_count = 65535 /*M!100318 , in_predicate_conversion_threshold = 0 */"
        setup = f"SET {settings}, lock_wait_timeout = {math.ceil(lock_timeout)}"
        roles = _ROLES if self.is_mariadb else "DO 0" if self.is_mysql_5 else "SET ROLE ALL"
        results, error = self._send([setup, roles, "SHOW GRANTS"])
        if error and not results:
            raise error
        if len(results) == 1:
            # A proxy or a look-alike may know no roles.
            results += [(), *self._send(["SHOW GRANTS"])[0]]
        # A server that runs without its grant tables shows no grants, and hides nothing.
        self.grants = Grants(line for rows in results[2:] for (line,) in rows)
        self._roles = [] if self.grants.show_everything else [name for name, _ in results[1]]
        self._role = next((name for name, is_current in results[1] if is_current), None)

    def each_role(self) -> Iterator[None]:
        """Yields with each of the account's roles in force, since MariaDB allows only one at a time.

        On MySQL, and for an account without roles, it yields once.
        """
        if not self._roles:
            yield
        for role in self._roles:
            if role != self._role:
                _, lines = self.ask([f"SET ROLE {mysql_access.quoted(role)}", "SHOW GRANTS"])
                self._role, self.grants = role, Grants(line for (line,) in lines)
            yield

    def literals(self, *texts: str) -> str:
        return ", ".join(self._connection.escape(text) for text in texts)

    def ask(self, statements: Iterable[str]) -> list[Rows]:
        """The rows of each statement, in one round trip."""
        # information_schema leaves out a table that it cannot open, with only a warning.
        script = [each for statement in statements for each in (statement, "SHOW WARNINGS")]
        if not script:
            return []
        results, error = self._send(script)
        if error:
            raise error
        warnings = [(code, message) for rows in results[1::2] for _, code, message in rows]
        for code, message in warnings:
            if code in _LOCKED:
                raise Transient(message)
            if code in _CUT_SHORT:
                raise Permanent(f"a table's definition is too long to be sent; raise max_allowed_packet ({message})")
        self.warnings = [message for _, message in warnings]
        return results[::2]

    def ask_until(self, statements: list[str], *codes: int) -> list[Rows]:
        """The rows of each statement, up to the first that the server refuses with one of these codes."""
        results, error = self._send(statements)
        if error and error.args[0] not in codes:
            raise error
        return results

    def attempt(self, statements: list[str]) -> list[Rows] | None:
        """The rows of each statement, or None if the server refuses any, for whatever reason."""
        results, error = self._send(statements)
        return None if error else results

    def bypass_statistics_cache(self) -> None:
        """MySQL would give figures that are up to a day old."""
        if not (self.is_mariadb or self.is_mysql_5):
            self.ask(["SET information_schema_stats_expiry = 0"])

    def error_code(self, statement: str) -> int | None:
        """The code with which the server refuses it, if it does."""
        _, error = self._send([statement])
        return int(error.args[0]) if error else None

    def _send(self, statements: list[str]) -> tuple[list[Rows], Exception | None]:
        """The results up to the first statement that the server refuses, and its error. A transient one is raised."""
        import pymysql

        results: list[Rows] = []
        fileno = self._connection._sock.fileno()  # type: ignore[attr-defined]
        try:
            with (
                socket_interrupt(fileno) as interrupt,
                query_deadline(self._ctx, self._timeout, interrupt),
                self._connection.cursor() as cursor,
            ):
                cursor.execute(";\n".join(statements))
                results.append(cursor.fetchall())
                while cursor.nextset():
                    results.append(cursor.fetchall())
        except pymysql.DatabaseError as error:
            if isinstance(_classify(error), Transient) or not self._connection.open:
                raise
            return results, error
        return results, None


class Server:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self._target: Target = config["connection_url"].target

    @contextmanager
    def session(self, ctx: Context) -> Iterator[MySqlSession]:
        password = self._rds.token(ctx) if self._rds else self._password()
        connect = partial(self._connect, password)
        with (
            closing(connect_when_free(ctx, connect, self.config["connect_timeout"])) as connection,
            _classified_errors(),
        ):
            timeout = max(self.config["timeout"], self._target.options.get("read_timeout", 0))
            yield MySqlSession(ctx, connection, timeout, self.config["lock_timeout"])

    def _password(self) -> str:
        return str(self.config["password"].reveal() if "password" in self.config else self._target.options["password"])

    @cached_property
    def _rds(self) -> RdsLogin | None:
        if not self.config.get("rds_iam"):
            return None
        if self._target.tls == "disabled":
            raise ConfigError("rds_iam needs TLS, which connection_url turns off")
        given = self._target.options
        host = "" if "unix_socket" in given else given["host"]
        return RdsLogin(self.config, host, given.get("port") or 3306, given["user"], given["password"])

    def _connect(self, password: str) -> "pymysql.Connection[Any]":
        import pymysql
        from pymysql.constants import CLIENT

        options = {"connect_timeout": self.config["connect_timeout"], **self._target.options}
        options["password"] = password.encode()  # PyMySQL would take text as Latin-1
        read_timeout = options.pop("read_timeout", None)
        required = self._rds or self._target.tls not in ("disabled", "preferred")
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
        if self._target.tls == "preferred" and not required:
            # PyMySQL's own preferred mode loads the system's certificates for each connection, only to ignore them.
            connection.ssl, connection.ctx = True, self._tls  # type: ignore[attr-defined]
        with _classified_errors():
            try:
                connection.connect()
            except pymysql.OperationalError as error:
                if self._rds and error.args[0] == _ACCESS_DENIED:
                    raise self._rds.refused(
                        _classify(error), "a user IDENTIFIED WITH AWSAuthenticationPlugin"
                    ) from error
                raise
        connection._read_timeout = read_timeout  # type: ignore[attr-defined]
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
def _classified_errors() -> Iterator[None]:
    import pymysql

    try:
        yield
    except pymysql.MySQLError as error:
        raise _classify(error) from error


def _classify(error: Exception) -> PluginError:
    code, message = error.args if len(error.args) == 2 else (None, str(error))
    text = f"{message} (error {code})" if code else message or "the connection was closed"
    if code in _FULL:
        return Full(text)
    if "[SSL: CERTIFICATE_VERIFY_FAILED]" in text:
        return Permanent(text)
    return Transient(text) if code == 0 or code in _TRANSIENT | _LOCKED else Permanent(text)
