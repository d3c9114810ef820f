import re
import socket
from collections.abc import Callable
from itertools import groupby
from typing import Any, TypeVar

from marshmallow import ValidationError, fields

from meteor_tasks.extractors.lake.metastore import METASTORE_MANUAL, Stored, lake_table
from meteor_tasks.extractors.lake.tables import (
    FILES_MANUAL,
    LakeConfig,
    LakeExtractor,
    LakeReader,
    LakeTable,
    catalog_names_field,
)
from meteor_tasks.plugin import Context, Permanent, PluginError, SecretUrl, Transient, Url, chunks, selection_fields
from meteor_tasks.plugin.tables import Denied, Gone, Inaccessible, TableName, query_deadline

T = TypeVar("T")

_TABLES_PER_CALL = 100
_SERVER = re.compile(r"\s*thrift://(?:\[([\da-f:]+)\]|([\w.-]+))(?::(\d{1,5}))?/?\s*", re.I)
# The metastore has one class for all its errors. A message starts with the Java classes of its causes and the server's
# own words. Only that start is matched, since the rest holds the names of tables, folders and users.
_CAUSES = r"(?:Got exception: |[\w.$]+(?:Exception|Error)(?:\(message:|: ?| ))*"
_DENIED = re.compile(
    rf"{_CAUSES}(?:[\w.]*AccessControlException\b|Permission denied|Access [Dd]enied|User \S+ is not authorized)"
)
_TRANSIENT = re.compile(
    rf"{_CAUSES}(?:[\w.]*(?:JDO\w*|Nucleus\w*|Timeout|Deadline)Exception\b|Timeout when |(?:Read|Connection) timed out)"
)


def _servers(uris: SecretUrl) -> list[tuple[str, int]]:
    matches = [_SERVER.fullmatch(uri) for uri in uris.reveal().split(",")]
    servers = [(match[1] or match[2], int(match[3] or 9083)) for match in matches if match]
    if len(servers) < len(matches) or any(port > 65535 for _, port in servers):
        raise ValidationError("must be thrift://host:port, or several of them with commas between")
    return servers


class Hive(LakeExtractor):
    __doc__ = f"""Tables and views of a Hive metastore, which are also those of Spark, Impala and Trino's Hive catalogs.

    It speaks the metastore's own Thrift protocol, and needs no HiveServer2. Kerberos, TLS and Thrift over HTTP are not
    supported. The databases `sys` and `information_schema` are read only when `include.databases` names them.
    {METASTORE_MANUAL}
    In `warehouses`, a connection to Hive, Spark or Impala has the service `hive`.
    {FILES_MANUAL}
    ### Privileges

    A metastore checks nothing by default. With storage-based authorization, `user` must be able to read each database's
    and table's folder. What it may not read draws a warning. A table that is no longer listed is asked for by name,
    which a filter such as Ranger's does not hide, and is removed only if the metastore says that it does not exist.
    The tables of a database that vanished whole are kept until `--allow-removals`.
    """

    service = "hive"
    tags = ("lake", "hadoop")
    drivers = {"pymetastore": "meteor-tasks[hive]"}
    tested_against = "a real metastore, Hive 2.3; not Hive 3 or 4"
    entities = {"table": "urn:hive:{scope}:table:{database}.{table}"}

    class Config(LakeConfig):
        uri = Url(
            required=True,
            validate=_servers,
            metadata={
                "doc": "As in `hive.metastore.uris`. Of several, the first that answers is used.",
                "example": "thrift://metastore:9083",
            },
        )
        user = fields.String(metadata={"doc": "The Hadoop user to act as."})
        include, exclude = selection_fields("databases", "tables")  # type: ignore[assignment]
        catalog_names = catalog_names_field("hive", "spark_catalog")

    def reader(self, ctx: Context) -> LakeReader:
        return _Metastore(ctx, self.config)


class _Metastore(LakeReader):
    """Connects when first asked, and again after a connection has failed."""

    grant = "SELECT on them, or the right to read their folders"

    def __init__(self, ctx: Context, config: dict[str, Any]) -> None:
        super().__init__(ctx, config)
        self.resources.callback(self.close)
        self._socket: socket.socket | None = None
        self._thrift: Any = None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def databases(self) -> list[str]:
        return self._call(lambda: list(self._thrift.get_all_databases()))

    def names(self, places: list[TableName]) -> list[TableName]:
        listed = self._call(lambda: self._thrift.get_all_tables(places[0].database))
        return [places[0]._replace(table=name) for name in listed]

    def table(self, name: TableName) -> LakeTable:
        """A filter on the server leaves tables out of a listing and of `_fetch`, but not out of this call."""
        from pymetastore.hive_metastore import ttypes

        request = ttypes.GetTableRequest(name.database, name.table, _abilities())
        reply = self._call_either(
            lambda: self._thrift.get_table_req(request).table,
            lambda: self._thrift.get_table(name.database, name.table),
        )
        return _table(name, reply)

    def tables(self, names: list[TableName]) -> dict[TableName, LakeTable | Inaccessible]:
        found: dict[TableName, LakeTable | Inaccessible] = {}
        for _, in_database in groupby(names, lambda name: name.database):
            for some in chunks(in_database, _TABLES_PER_CALL):
                try:
                    found |= self._fetch(some)
                except Gone as error:
                    found |= dict.fromkeys(some, error)
                except Inaccessible:
                    # One table fails the whole call, and only the call for one table says why.
                    found |= super().tables(some)
        return found

    def _fetch(self, names: list[TableName]) -> dict[TableName, LakeTable]:
        from pymetastore.hive_metastore import ttypes

        database, tables = names[0].database, [name.table for name in names]
        request = ttypes.GetTablesRequest(database, tables, _abilities())
        replies = self._call_either(
            lambda: self._thrift.get_table_objects_by_name_req(request).tables,
            lambda: self._thrift.get_table_objects_by_name(database, tables),
        )
        named = ((TableName(database, "", table.tableName), table) for table in replies)
        return {name: _table(name, table) for name, table in named}

    def _call_either(self, new: Callable[[], T], old: Callable[[], T]) -> T:
        """Hive 2.2 and older have only the old form of a call, and Hive 4 only the new one."""
        from thrift.Thrift import TApplicationException

        def call() -> T:
            try:
                return new()
            except TApplicationException as error:
                if error.type != TApplicationException.UNKNOWN_METHOD:
                    raise
            return old()

        return self._call(call)

    def _call(self, call: Callable[[], T]) -> T:
        from thrift.Thrift import TException

        def attempt() -> T:
            is_new = not self._socket
            connection = self._socket or self._connect()
            try:
                with query_deadline(self.ctx, self.config["timeout"], lambda: connection.shutdown(socket.SHUT_RDWR)):
                    # Caught in here: Thrift's errors are immutable, and cannot pass through a context manager.
                    try:
                        if is_new and "user" in self.config:
                            self._thrift.set_ugi(self.config["user"], [])
                        return call()
                    except (TException, OSError, EOFError) as error:
                        meaning = _classify(error)
                raise meaning
            except Transient:
                self.close()
                raise

        return self.ctx.retry(attempt)

    def _connect(self) -> socket.socket:
        from pymetastore.hive_metastore import ThriftHiveMetastore
        from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
        from thrift.transport import TSocket, TTransport

        problems = []
        for host, port in _servers(self.config["uri"]):
            try:
                with self.ctx.deadline(self.config["connect_timeout"]):
                    self._socket = socket.create_connection((host, port), self.config["connect_timeout"])
            except OSError as error:
                problems.append(f"{host}:{port}: {error.strerror or error}")
                continue
            self._socket.settimeout(None)
            transport = TSocket.TSocket(host, port)
            transport.setHandle(self._socket)
            protocol = TBinaryProtocolAccelerated(TTransport.TBufferedTransport(transport), strictRead=True)
            self._thrift = ThriftHiveMetastore.Client(protocol)
            return self._socket
        raise Transient(f"cannot reach the metastore at {'; '.join(problems)}")


def _abilities() -> Any:
    """Without this capability, Hive 3 refuses to show its insert-only tables."""
    from pymetastore.hive_metastore import ttypes

    return ttypes.ClientCapabilities([ttypes.ClientCapability.INSERT_ONLY_TABLES])


def _classify(error: Exception) -> PluginError:
    from pymetastore.hive_metastore import ttypes
    from thrift.protocol.TProtocol import TProtocolException
    from thrift.Thrift import TApplicationException
    from thrift.transport.TTransport import TTransportException

    said = str(getattr(error, "message", None) or error).partition("\n")[0]
    if isinstance(error, TTransportException | OSError | EOFError):
        return Transient(f"the metastore closed the connection, as it also does if it wants Kerberos or TLS ({said})")
    is_unknown = isinstance(error, TApplicationException) and error.type == TApplicationException.UNKNOWN_METHOD
    if is_unknown or isinstance(error, TProtocolException):
        return Permanent(f"the server at uri is not a Hive metastore, whose port is usually 9083 ({said})")
    if isinstance(error, ttypes.UnknownDBException | ttypes.NoSuchObjectException):
        return Gone(said)
    return Denied(said) if _DENIED.match(said) else Transient(said) if _TRANSIENT.match(said) else Inaccessible(said)


def _table(name: TableName, reply: Any) -> LakeTable:
    def of(holder: Any, member: str, empty: Any = "") -> Any:
        return getattr(holder, member, None) or empty

    def columns(listed: Any) -> list[tuple[str, str, str]]:
        # Hive gives this comment to each column that a SerDe named.
        return [
            (it.name, it.type or "", "" if it.comment == "from deserializer" else it.comment or "") for it in listed
        ]

    serde = of(reply.sd, "serdeInfo")
    return lake_table(
        Stored(
            name=name,
            table_type=of(reply, "tableType"),
            description="",
            owner=of(reply, "owner"),
            columns=columns(of(reply.sd, "cols", ())),
            partition_keys=columns(of(reply, "partitionKeys", ())),
            location=of(reply.sd, "location"),
            classes=f"{of(serde, 'serializationLib')} {of(reply.sd, 'inputFormat')}",
            parameters=of(reply, "parameters", {}),
            serde_parameters=of(serde, "parameters", {}),
            original_text=of(reply, "viewOriginalText"),
            expanded_text=of(reply, "viewExpandedText"),
        )
    )
