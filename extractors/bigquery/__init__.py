from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from marshmallow import fields, validate

from meteor_tasks.extractors.bigquery import edges, shards, usage
from meteor_tasks.extractors.bigquery.api import Api
from meteor_tasks.extractors.bigquery.reader import BigQueryReader, BigQueryTable, ProjectSelection
from meteor_tasks.plugin import (
    NOTHING_FOUND,
    Context,
    Duration,
    Ignored,
    Part,
    Record,
    SecretUrl,
    TextMap,
    Url,
    selection_field,
    tuning_field,
)
from meteor_tasks.plugin.clients import GoogleConfig, credentials_for, project_field
from meteor_tasks.plugin.lineage import TableRef, column_lineage_field
from meteor_tasks.plugin.tables import (
    Inaccessible,
    Lookup,
    NoLog,
    Span,
    Table,
    TableName,
    TablesExtractor,
    query_log_days_field,
    query_log_field,
    query_records,
    service_named,
    usage_field,
)

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

_USAGE_DAYS = 7
#: The tables of a part are held until all are read, so a part has at most this many rows of previews.
_PREVIEW_ROWS = 400_000


def _flag(default: bool, doc: str) -> fields.Boolean:
    return fields.Boolean(load_default=default, metadata={"doc": doc})


def _page_size(doc: str) -> fields.Integer:
    return fields.Integer(validate=validate.Range(0, 2**31 - 1), metadata={"doc": doc, "tuning": True})


class BigQuery(TablesExtractor):
    """Tables and views from one BigQuery project, or from several.

    A table has its nested `columns` with their policy tags, `partition_data`, `clustering_fields`,
    `primary_key`, `labels`, `location`, its times and `profile.total_rows`; a view also has its `sql`. Foreign
    keys give `references` edges, and a view's SQL gives `derived_from` edges. A wildcard table stands for each
    table that it matches, and a `/* @ignoreupstream */` comment before a name leaves that name out. Views in
    legacy SQL get no column lineage.

    A snapshot or a clone is `derived_from` its base table, with `is_copy`. An external table on Cloud Storage or S3 is
    `derived_from` the [files](files.md) table at each of its paths, without its patterns and partitions.

    By default no query is run, so nothing is billed, and no row is read. Each table takes one request, and for
    `column_lineage` one more from each other part whose views read it. BigQuery allows a user about 100 of those a
    second; when it says so, the extractor waits and goes on. Where a key asks for queries, each is one job, whose id
    starts with `meteor_tasks_`. A retry finds that job and is not billed again.

    The account needs `roles/bigquery.metadataViewer`, and `datacatalog.taxonomies.get` for the names of policy
    tags. Previews need `bigquery.tables.getData`, and profiles `bigquery.jobs.create` as well. A dataset whose
    tables may not be listed is a warning, unless `include.datasets` names it. So is a view's source whose columns
    cannot be read: that view's column lineage is unknown. With `removals`, a table is removed only if
    its dataset can be listed without it, or if BigQuery answers that the dataset is not found.

    A table that BigQuery stores also has `profile.last_modified`: its `update_time`, or the time of the oldest row in
    its streaming buffer if that is later. BigQuery moves `update_time` at any change, even of a description.

    ### Several projects

    `project_ids` lists the projects to read, and `project_id` is then only where queries run and are billed. `include`
    and `exclude` apply in each project. One whose datasets cannot be listed fails the run, and the others still arrive.

    ### Date shards

    With `group_shards: true`, the tables of a dataset whose names end with a date, such as `events_20260101`, are one
    table `events_*`, which takes one request.

    - It is described by its newest shard. Its `profile` has `shard_count`, `first_shard` and `last_shard`, and no size.
    - `include` and `exclude` must let through both a shard's own name and `events_*`.
    - The edges of this recipe's views and queries go to the group. So do those of dbt or a BI tool, if its
      [`warehouses`](../../lineage.md#warehouses) entry has `group_shards: true`.
    - Turning it on changes URNs, so `removals` takes away the shards.

    ### The query log and usage

    Both keys read `INFORMATION_SCHEMA.JOBS`, which keeps 180 days, in each location that has a selected dataset. Those
    queries are billed, to `project_id`: in each location and project, one a run for `query_log` and two for `usage`.
    The account needs `roles/bigquery.jobUser` on `project_id`, and `roles/bigquery.resourceViewer` on each of
    `usage_project_ids`. Without them `query_log` fails, and `usage` warns and gives only the sizes.

    `query_log` reports the [queries](../../lineage.md#queries-and-procedures) that fill the recipe's tables: each
    `INSERT`, `MERGE`, `UPDATE` and `CREATE TABLE ... AS` that succeeded, also in a procedure, and each `SELECT` with a
    destination table. A table that is built aside and then renamed has its final name. A script that makes temporary
    tables is one query, unless it has a `CALL` or dynamic SQL. A name without a dataset is linked only if one table of
    the job's project fits, and no dataset is excluded or closed.

    `usage` adds these to a table's `profile`:

    | Key | Holds |
    |---|---|
    | `size_bytes` | The table's logical size. |
    | `usage_count`, `last_used` | The jobs that read it, also through a view or a wildcard. BigQuery names no tables for a job that it answered from its cache. |
    | `common_joins` | The 10 tables that it is most often joined with: `urn`, `count` and `conditions`. |
    | `filters` | Its 10 most frequent `WHERE` and `HAVING` clauses. |

    Joins and filters come from the 1,000 most frequent queries of each log, and have `?` in place of each value.

    ### From Meteor

    - `max_preview_rows` defaults to 0, not 30, and `build_view_lineage` to true. Pages hold 1,000 items.
    - Previews and profiles leave out columns that have a policy tag or a data policy.
    - `include_column_profile` scans a table once, not once a column. It skips views and tables that
      require a partition filter, and leaves out a statistic that has no value instead of giving 0.
    - `mix_values` orders each column by a hash of its values. It still shows every value.
    - `collect_table_usage` reads the jobs, not the audit logs, so it needs other roles. Joins and filters hold no
      values, and a table has only those that are about its own columns.
    - `table_pattern` has no effect, as in Meteor, and draws a lint warning.
    - Lineage comes from a parser, so `dataset.table` counts, and comments and strings do not.
    - A table or policy tag that cannot be read fails the run. Such a tag is given by its resource name alone.
    - An empty value under `exclude.labels` matches only tables that have the label with no value.
    """  # noqa: E501

    service, levels = "bigquery", ("projects", "datasets", "tables")
    drivers = {"google.cloud.bigquery": "meteor-tasks[bigquery]", "sqlglot": "meteor-tasks[bigquery]"}
    tags = ("gcp", "table")
    tested_against = (
        "Google's client against a fake that is held to the API's discovery document; not BigQuery itself."
        " The profile query has been parsed, but never run. The queries on the jobs have run only in DuckDB, on a table"
        " made after that view's documentation. Snapshots, clones and external tables follow the discovery document"
    )
    entities = {
        "table": "urn:bigquery:{project}:table:{project}:{dataset}.{table}",
        "query": "urn:bigquery:{project}:query:{fingerprint}",
    }
    edges = {
        "derived_from": "view, copy, external table or query → table",
        "generates": "query → table",
        "references": "table → table",
    }

    class Config(GoogleConfig):
        project_id = project_field(
            required=True,
            metadata={"doc": "The project to read.", "example": "my-project", "address": True},
        )
        project_ids = fields.List(project_field(), metadata={"doc": "The projects to read, in place of `project_id`."})
        # A default would change the fingerprint of every stored recipe's config.
        group_shards = fields.Boolean(metadata={"doc": "Report tables named by date as one table. Off by default."})
        link_files = fields.Boolean(
            metadata={"doc": "Link each external table to the `files` table at its location. On by default."}
        )
        include = selection_field("include", "datasets", "tables")
        exclude = selection_field(  # type: ignore[assignment]
            "exclude",
            "datasets",
            "tables",
            labels=TextMap(metadata={"doc": "Leave out tables that have any of these labels with this value."}),
        )
        build_view_lineage = _flag(True, "Give views their `derived_from` edges.")
        column_lineage = column_lineage_field()
        policy_tag_names = _flag(True, "Look up the display names of policy tags in Data Catalog.")
        max_preview_rows = fields.Integer(
            load_default=0,
            validate=validate.Range(max=10_000),
            metadata={"doc": "Copy this many real rows of each table into its record."},
        )
        mix_values = _flag(False, "Reorder each column of a preview, so that its rows are not real ones.")
        include_column_profile = _flag(False, "Give columns a `profile`, with real values, by a billed scan.")
        query_log = query_log_field("Report the statements in `INFORMATION_SCHEMA.JOBS` that fill tables.")
        query_log_days = query_log_days_field()
        usage = usage_field()
        collect_table_usage = fields.Boolean(metadata={"doc": "Meteor's name for `usage`.", "tuning": True})
        usage_period_in_day = fields.Integer(
            validate=validate.Range(min=0),
            metadata={"doc": f"How many days of jobs `usage` counts. {_USAGE_DAYS} by default.", "tuning": True},
        )
        usage_project_ids = fields.List(
            project_field(),
            metadata={
                "doc": "The projects whose jobs `usage` and `query_log` read. By default, those that are read.",
                "tuning": True,
            },
        )
        table_pattern = Ignored("Meteor never applied it either; remove it, or use include.tables")
        max_page_size = _page_size("Datasets, tables or preview rows in one reply.")
        dataset_page_size = _page_size("Datasets in one reply, in place of `max_page_size`.")
        table_page_size = _page_size("Tables in one reply, in place of `max_page_size`.")
        concurrency = tuning_field("Requests at a time for one part.", 10, 300)
        part_size = tuning_field("Tables that one worker reads at a time.", 250, 10_000)
        timeout = Duration(load_default=60.0, metadata={"doc": "Longest wait for a reply.", "tuning": True})
        profile_timeout = Duration(
            load_default=3600.0,
            metadata={"doc": "How long a query may run, for a profile or on the jobs.", "tuning": True},
        )
        endpoint = Url(
            schemes=("http", "https"),
            metadata={"doc": "A private endpoint or an emulator. Default credentials are never sent to `http://`."},
        )
        catalog_endpoint = Url(
            schemes=("http", "https"),
            load_default=SecretUrl("https://datacatalog.googleapis.com"),
            metadata={"doc": "The same for Data Catalog.", "address": False, "tuning": True},
        )

    def __init__(self, config: dict[str, Any]) -> None:
        most = _PREVIEW_ROWS // max(config["max_preview_rows"], 1)
        super().__init__(config | {"part_size": min(config["part_size"], most)})
        self._project: str = config["project_id"]
        self._projects = shards.projects_of(config)
        self.selection = ProjectSelection(config)
        self._locations: set[str] = set()
        self._credentials: Credentials | None = None

    def reader(self, ctx: Context) -> BigQueryReader:
        return BigQueryReader(ctx, self.config, self._api(ctx), self.selection, self._locations)

    def enters(self, database: str, schema: str = "") -> bool:
        return database in self._projects and super().enters(database, schema)

    def urn_prefixes(self, ctx: Context, place: TableName) -> list[str]:
        return [self.urn(ctx, place)]

    def parts(self, ctx: Context) -> list[Part]:
        """BigQuery's usage also has joins and filters, so each part gets its own `used`."""
        parts = super().parts(ctx)
        spans = [(part, Span.of(part).names or []) for part in parts if "start" in part]
        if usage.collects_usage(self.config):
            with self.reader(ctx) as reader, _without_usage(ctx):
                days = self.config.get("usage_period_in_day") or _USAGE_DAYS
                tables = [name for _, names in spans for name in names]
                used = usage.profiles(ctx, reader.jobs(), days, tables, partial(shards.group_of, self.config))
                for part, names in spans:
                    part["used"] = {self.urn(ctx, name): used[name] for name in names if name in used}
        return parts

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        records = self._queries(ctx, part) if "queries" in part else self._tables(ctx, part)
        return map(partial(shards.regrouped, self.config), records) if self.config.get("group_shards") else records

    def _tables(self, ctx: Context, part: Part) -> Iterator[Record]:
        for record in super().extract(ctx, part):
            properties = record.entity.properties
            if "used" in part:
                # The log need not name a view that was read.
                unread = {} if properties["type"] == "VIEW" else {"usage_count": 0}
                properties["profile"] |= part["used"].get(record.entity.urn, unread)
            if properties.get("profile") == {}:
                del properties["profile"]
            yield record

    def record(self, ctx: Context, table: Table) -> Record:
        assert isinstance(table, BigQueryTable)
        usual = super().record(ctx, table)
        links = usual.edges + table.derivations
        record = ctx.record(usual.entity.urn, "table", table.name.table, table.extra, links, table.description)
        return record.mark_unknown(*usual.unknown)

    def check(self, ctx: Context) -> None:
        """Reads one table's metadata, and no row of a table or of a log: a lint must not be billed."""
        names = list(self.names(ctx))
        self.selection.require_matches()
        with self.reader(ctx) as reader:
            if names:
                reader.api.table(reader.meant_by(TableRef(*names[0]))[-1])
            else:
                ctx.warn(NOTHING_FOUND)
            if self.config.get("query_log"):
                reader.jobs().check()
            elif usage.collects_usage(self.config):
                with _without_usage(ctx):
                    reader.jobs().check()

    def covers(self, ctx: Context, urn: str) -> bool:
        """The labels of a table that is gone are unknown, so with `exclude.labels` it cannot say yes."""
        return super().covers(ctx, urn) and not (self.config["exclude"].get("labels") and self.name_in(ctx, urn).table)

    def keeps_unseen_for(self, ctx: Context, urn: str) -> timedelta | None:
        return super().keeps_unseen_for(replace(ctx, scope=self._project), urn)

    def _queries(self, ctx: Context, part: Part) -> Iterator[Record]:
        """An edge from a wildcard becomes one from each table that it matches."""

        def collects(name: TableName) -> bool:
            with suppress(Inaccessible):
                is_collected = self.collects(shards.group_of(self.config, name))
                return is_collected and not edges.is_metadata(TableRef(*name)) and reader.may_touch(name)
            return False

        with self.reader(ctx) as reader:
            # As in a table's URN, the project takes the place of the scope.
            own, lookup = replace(ctx, scope=self._project), Lookup(reader.find_tables, collects)
            for record in query_records(own, service_named("bigquery"), lookup, part):
                reads = [
                    (table, edge.properties)
                    for edge in record.edges
                    if edge.type == "derived_from"
                    for table in reader.meant_by(TableRef(*self.name_in(ctx, edge.target_urn)))
                ]
                fills = [edge for edge in record.edges if edge.type == "generates"]
                record.edges[:] = edges.derived_from(record.entity.urn, reads) + fills
                yield record

    def _api(self, ctx: Context) -> Api:
        if self._credentials is None:  # Kept, so that the parts on one worker share a token.
            self._credentials = credentials_for(
                ctx, self.config, *map(self.config.get, ("endpoint", "catalog_endpoint"))
            )
        return Api(ctx, self.config, self._credentials)


@contextmanager
def _without_usage(ctx: Context) -> Iterator[None]:
    try:
        yield
    except NoLog as error:
        ctx.warn(f"usage: tables have no usage_count or last_used, since {error}")
