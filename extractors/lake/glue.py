from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

from marshmallow import fields, validate

from meteor_tasks.extractors.lake.metastore import METASTORE_MANUAL, Stored, lake_table
from meteor_tasks.extractors.lake.tables import (
    FILES_MANUAL,
    LakeConfig,
    LakeExtractor,
    LakeReader,
    LakeTable,
    catalog_names_field,
    concurrency_field,
)
from meteor_tasks.plugin import Context, GaveUp, Permanent, parallel_map, present, selection_fields, tuning_field
from meteor_tasks.plugin.clients import AwsConfig, aws_client, aws_code, aws_error
from meteor_tasks.plugin.http import pages_by_token
from meteor_tasks.plugin.tables import Denied, Gone, Inaccessible, TableName

_ERRORS = {
    "EntityNotFoundException": Gone,
    "AccessDeniedException": Denied,
    "FederationSourceException": Inaccessible,
    "GlueEncryptionException": Inaccessible,
}
_FILTERS = ["COLUMN_PERMISSION", "CELL_FILTER_PERMISSION", "NESTED_PERMISSION", "NESTED_CELL_PERMISSION"]


class Glue(LakeExtractor):
    __doc__ = f"""Tables and views of the AWS Glue Data Catalog, which are also Athena's.
    {METASTORE_MANUAL}
    A resource link, or a table in a database that is one, has the columns and the files of its target. It is also
    `derived_from` a target that is in the same catalog. A link to a view has no `sql` of its own.

    A listing cannot start in the middle of a database, so each database is one part.

    In `warehouses`, a connection to Athena has the service `glue`.
    {FILES_MANUAL}
    ### Privileges

    `glue:GetDatabases`, `glue:GetTables` and `glue:GetTable`, on the catalog, its databases and their tables. Under
    Lake Formation, also `DESCRIBE` on each and on the targets of links, with no column filter. A database that may not
    be read draws a warning. For a table that is registered with Lake Formation, the extractor asks
    `GetUnfilteredTableMetadata` whether a filter hides columns, and if so marks them `unknown`. Glue answers that only
    where Lake Formation admits external engines.

    A table is removed only if Glue says that it does not exist, which Lake Formation does not tell every account. The
    tables of a link to another account's database are kept until `--allow-removals`, since a table that is no longer
    shared looks dropped.
    """

    service = "glue"
    tags = ("lake", "aws")
    drivers = {"boto3": "meteor-tasks[glue]"}
    tested_against = "the emulator moto; paging, refusals, links and Lake Formation on a fake"
    entities = {"table": "urn:glue:{scope}:table:{database}.{table}"}
    edges = {"derived_from": "view → table; table → its files; resource link → its target"}
    cuts_databases = False

    class Config(LakeConfig, AwsConfig):
        catalog_id = fields.String(
            validate=validate.Regexp(r"\d{12}(:\S+)?\Z", error="must be an account's 12 digits, or a catalog's id"),
            metadata={"doc": "The catalog of another account, or one such as `123456789012:sales`.", "address": True},
        )
        include, exclude = selection_fields("databases", "tables")  # type: ignore[assignment]
        catalog_names = catalog_names_field("awsdatacatalog", "hive", "spark_catalog")
        concurrency = concurrency_field()
        # A view costs a request for each of its tables that was not read along with it.
        part_size = tuning_field("Tables that one worker reads at a time.", 5000, 100_000)

    def reader(self, ctx: Context) -> LakeReader:
        return _Glue(ctx, self.config)


class _Glue(LakeReader):
    grant = "glue:GetTable and DESCRIBE on them, or make it a read-only administrator of Lake Formation"
    hides_databases = False

    def __init__(self, ctx: Context, config: dict[str, Any]) -> None:
        from botocore.exceptions import BotoCoreError

        super().__init__(ctx, config)
        #: The listing of the part's database, and what it has given of tables whose turn has not come.
        self._listing: Iterator[dict[str, Any]] | None = None
        self._early: dict[TableName, dict[str, Any]] = {}
        try:
            self._client = self.resources.enter_context(closing(aws_client("glue", config, self.concurrency)))
        except BotoCoreError as error:
            raise aws_error(error) from None

    def databases(self) -> list[str]:
        return list(self._databases)

    def names(self, places: list[TableName]) -> list[TableName]:
        listed = self._items("get_tables", "TableList", DatabaseName=places[0].database, AttributesToGet=["NAME"])
        return [places[0]._replace(table=table["Name"]) for table in listed]

    def table(self, name: TableName) -> LakeTable:
        return self._describe(name, self._call("get_table", DatabaseName=name.database, Name=name.table)["Table"])

    def describe(self, names: list[TableName]) -> Mapping[TableName, LakeTable | Inaccessible]:
        """A page holds 100 whole tables, so listing their database is far quicker than asking for each."""
        try:
            found = parallel_map(lambda it: (it[0], self._describe(*it)), self._paged(names), self.concurrency)
            self.described = dict(found)
        except Inaccessible as error:
            self._listing = None
            return dict.fromkeys(names, error)
        return self.described

    def _paged(self, names: list[TableName]) -> Iterator[tuple[TableName, dict[str, Any]]]:
        """`names` are sorted, and follow those of the call before. Glue promises no order."""
        database, missing = names[0].database, set(names) - self._early.keys()
        yield from ((name, self._early.pop(name)) for name in names if name not in missing)
        self._listing = self._listing or self._items("get_tables", "TableList", DatabaseName=database)
        while missing and (reply := next(self._listing, None)):
            # Not by the reply's `DatabaseName`, which for a resource link is that of its target.
            if (name := TableName(database, "", reply["Name"])) in missing:
                missing.remove(name)
                yield name, reply
            elif name > names[-1]:
                self._early[name] = reply

    def why_keep(self, name: TableName) -> str | None:
        target = self._databases.get(name.database, {}).get("TargetDatabase")
        if target and not self._is_here(target, name.database):
            return f"{name.database} links to another catalog, whose owner may only have stopped sharing these tables"
        return super().why_keep(name)

    @cached_property
    def _databases(self) -> dict[str, Any]:
        return {database["Name"]: database for database in self._items("get_databases", "DatabaseList")}

    def _describe(self, name: TableName, reply: dict[str, Any]) -> LakeTable:
        if not (target := self._target_of(name, reply)):
            table = _table(name, reply)
        else:
            table = _table(name, reply := self._followed(reply))
            # The names in a view's SQL are those of the target's catalog and database.
            table.sql, table.reads = "", []
            if self._is_here(target, name.database):
                table.alias_of = TableName(target["DatabaseName"], "", target["Name"])
            elif not table.location:
                table.unknown.add("lineage")
        if reply.get("IsRegisteredWithLakeFormation") and self._hides_columns(name, reply, target):
            table.unknown.add("columns")
            self.ctx.warn(f"some columns of {name} are hidden; grant the account DESCRIBE with no column filter")
        return table

    def _target_of(self, name: TableName, reply: dict[str, Any]) -> dict[str, str] | None:
        """What a resource link stands for, or a table in a database that is one."""
        if target := reply.get("TargetTable"):
            return dict(target)
        # Listing the databases again for each part would be slow. A link that has its target's name leads to another
        # catalog, and that matters only for a view.
        if reply.get("DatabaseName") == name.database and reply.get("StorageDescriptor", {}).get("Location"):
            return None
        target = self._databases.get(name.database, {}).get("TargetDatabase")
        return {**target, "Name": name.table} if target else None

    def _followed(self, reply: dict[str, Any]) -> dict[str, Any]:
        """Glue follows a link itself, but not one that lies in a linked database."""
        target = reply.get("TargetTable")
        if not target or reply.get("StorageDescriptor", {}).get("Columns") or not self._in_this_region(target):
            return reply
        try:
            return dict(self._call("get_table", **_without_region(target))["Table"])
        except Inaccessible:
            self.ctx.warn_count("resource links have unknown columns; grant the account DESCRIBE on their targets")
            return reply

    def _hides_columns(self, name: TableName, reply: dict[str, Any], target: dict[str, str] | None) -> bool:
        own = {"CatalogId": reply.get("CatalogId"), "DatabaseName": name.database, "Name": name.table}
        request = own | _without_region(target or {})
        if not request["CatalogId"] or not self._in_this_region(target or {}):
            return False
        try:
            whole = self._call("get_unfiltered_table_metadata", SupportedPermissionTypes=_FILTERS, **request)["Table"]
        except GaveUp:
            raise
        except Permanent:  # Glue refuses an account without SELECT, and one that may not act as an external engine.
            return False
        return not _typed_names(whole) <= _typed_names(reply)

    def _is_here(self, target: dict[str, str], database: str) -> bool:
        """Whether the target of a link in `database` lies in the catalog that is being read."""
        own = self.config.get("catalog_id") or self._databases.get(database, {}).get("CatalogId")
        return target.get("CatalogId", own) == own and self._in_this_region(target)

    def _in_this_region(self, target: dict[str, str]) -> bool:
        return target.get("Region") in (None, "", self._client.meta.region_name)

    def _items(self, operation: str, key: str, **request: Any) -> Iterator[Any]:
        def fetch(token: str | None) -> Any:
            return self._call(operation, MaxResults=100, **request, **present(NextToken=token))

        return (
            item for page in pages_by_token(fetch, "NextToken", f"Glue's {operation}") for item in page.get(key, ())
        )

    def _call(self, operation: str, **request: Any) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError

        if "catalog_id" in self.config:
            request.setdefault("CatalogId", self.config["catalog_id"])

        def attempt() -> Any:
            try:
                with self.ctx.deadline(self.config["connect_timeout"] + self.config["timeout"], "Glue"):
                    return getattr(self._client, operation)(**request)
            except (BotoCoreError, ClientError) as error:
                kind = _ERRORS.get(aws_code(error))
                raise (kind(str(error)) if kind else aws_error(error)) from None

        return self.ctx.retry(attempt)


def _without_region(target: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in target.items() if key != "Region"}


def _typed_names(reply: dict[str, Any]) -> set[tuple[str, str]]:
    """With the types, since a filter can also hide a struct's fields."""
    return {column[:2] for column in _columns(reply.get("StorageDescriptor", {}).get("Columns", ()))}


def _table(name: TableName, reply: dict[str, Any]) -> LakeTable:
    storage = reply.get("StorageDescriptor", {})
    serde = storage.get("SerdeInfo", {})
    # A view for several engines has a text for each. Redshift's would need another dialect.
    texts = [it for it in reply.get("ViewDefinition", {}).get("Representations", ()) if it["Dialect"] != "REDSHIFT"]
    text = min(texts, key=lambda it: (it.get("IsStale", False), it["Dialect"]), default=reply)
    return lake_table(
        Stored(
            name=name,
            table_type=reply.get("TableType", ""),
            description=reply.get("Description", ""),
            owner=reply.get("Owner", ""),
            columns=_columns(storage.get("Columns", ())),
            partition_keys=_columns(reply.get("PartitionKeys", ())),
            location=storage.get("Location", ""),
            classes=f"{serde.get('SerializationLibrary', '')} {storage.get('InputFormat', '')}",
            parameters=storage.get("Parameters", {}) | reply.get("Parameters", {}),
            serde_parameters=serde.get("Parameters", {}),
            original_text=text.get("ViewOriginalText", ""),
            expanded_text=text.get("ViewExpandedText", ""),
            engine=text.get("Dialect", ""),
        )
    )


def _columns(listed: Any) -> list[tuple[str, str, str]]:
    # Iceberg also lists the columns that a table once had.
    current = (it for it in listed if it.get("Parameters", {}).get("iceberg.field.current") != "false")
    return [(column["Name"], column.get("Type", ""), column.get("Comment", "")) for column in current]
