from meteor_tasks.extractors.lake.iceberg.client import IcebergReader
from meteor_tasks.extractors.lake.iceberg.properties import ADDRESS, Properties
from meteor_tasks.extractors.lake.tables import (
    FILES_MANUAL,
    LakeConfig,
    LakeExtractor,
    catalog_names_field,
    concurrency_field,
)
from meteor_tasks.plugin import Context, SecretUrl, selection_fields
from meteor_tasks.plugin.tables import column_stats_field


class Iceberg(LakeExtractor):
    __doc__ = f"""Tables and views of an Apache Iceberg catalog: REST, SQL, Glue or Hive.

    `catalog` holds [PyIceberg's properties](https://py.iceberg.apache.org/configuration/), such as `type`, `uri`,
    `warehouse`, `credential` and `s3.endpoint`. A SQL catalog also needs the `name` under which its tables were made,
    and its database's driver. The worker's `.pyiceberg.yaml` is not read, and properties that name Python code, such as
    `py-io-impl`, are refused.

    A table has `columns` with their comments, `primary_key` from its identifier fields, `partitioning` such as
    `day(at)`, `partition_keys`, `sort_order`, `format_version` and `location`. The fields of a struct are its column's
    own `columns`. `profile` has the current snapshot's `total_rows`, `file_count`, `size_bytes`, `snapshot_id` and
    `last_modified`. A table with delete files has no `total_rows`, since Iceberg does not keep that count. A compaction
    does not move `last_modified`. It is left out if the snapshot before the compaction has expired, or a REST catalog
    does not send it.

    Manifests are read only with `column_stats`, which gives a column's `profile` its `null_fraction`. No partition
    value, minimum or maximum in them is kept. There is none for a table with delete files or over 1,000 manifests, or
    for a column that some data file has no count of. `distinct_count` is the `ndv` of a Puffin file, such as Trino's
    `ANALYZE` writes, if the data has not changed since.

    A view has its `sql`, and is `derived_from` what it reads. PyIceberg reads views only from a REST catalog.

    A nested namespace is named with dots, as in `sales.eu`, and `sales*` selects it with its parent.
    {FILES_MANUAL}
    ### Privileges

    | Catalog | Needs |
    |---|---|
    | REST | To list namespaces, tables and views, and to read their properties. No access to the data is asked for. |
    | SQL | `SELECT` on `iceberg_tables` and `iceberg_namespace_properties` |
    | Glue | `glue:GetDatabases`, `glue:GetTables` and `glue:GetTable` |
    | Hive | To reach the metastore |

    `column_stats` needs credentials for the tables' `metadata` folders in `catalog`, and warns without them.
    All but REST also read each table's metadata file. What a catalog refuses draws a warning. `removals` takes away
    only the tables that the catalog says do not exist, and keeps those of a namespace that vanished whole. Lakekeeper
    gives one answer for a hidden table and a dropped one, so there both are kept until `--allow-removals`.
    """

    service = "iceberg"
    tags = ("lake",)
    drivers = {"pyiceberg": "meteor-tasks[iceberg]"}
    tested_against = (
        "a real SQL catalog, also with its data on a real MinIO, and a real Hive metastore; Glue on the emulator moto; "
        "REST on a fake, whose replies Iceberg's own API description judges"
    )
    entities = {"table": "urn:iceberg:{scope}:table:{namespace}.{table}"}

    class Config(LakeConfig):
        catalog = Properties(
            required=True,
            metadata={
                "doc": "PyIceberg's properties of the catalog.",
                "example": {"type": "rest", "uri": "https://catalog.example.com", "warehouse": "lake"},
            },
        )
        include, exclude = selection_fields("namespaces", "tables")  # type: ignore[assignment]
        catalog_names = catalog_names_field("iceberg")
        column_stats = column_stats_field()
        concurrency = concurrency_field()

    def address(self) -> object:
        given = {key: self.config["catalog"][key] for key in ADDRESS if key in self.config["catalog"]}
        return {key: value.address() if isinstance(value, SecretUrl) else value for key, value in given.items()}

    def reader(self, ctx: Context) -> IcebergReader:
        return IcebergReader(ctx, self.config)

    def may_list(self, database: str, schema: str = "") -> bool:
        """Only the listing of a namespace says how it spells the table that a view reads."""
        return True
