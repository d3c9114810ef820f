"""What BigQuery is asked about some projects. A table's name is its project, its dataset and its own."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from meteor_tasks.extractors.bigquery import edges, shards, values
from meteor_tasks.extractors.bigquery.api import Api, Resource
from meteor_tasks.extractors.bigquery.jobs import Jobs
from meteor_tasks.extractors.bigquery.properties import (
    Path,
    columns,
    fields_of,
    foreign_keys,
    sizes,
    sql_of,
    table_properties,
)
from meteor_tasks.extractors.bigquery.usage import collects_usage
from meteor_tasks.plugin import Context, Edge, Permanent, Selection, parallel_map, present
from meteor_tasks.plugin.http import Memo
from meteor_tasks.plugin.lineage import TableRef
from meteor_tasks.plugin.tables import (
    Denied,
    Found,
    Gone,
    Inaccessible,
    Logged,
    Reader,
    Table,
    TableName,
    query_log_days,
)


class ProjectSelection(Selection):
    """`include` and `exclude` name no project, and say nothing of the other projects that views read."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config, "datasets", "tables")
        self._projects = shards.projects_of(config)

    def allows(self, *path: str) -> bool:
        return path[0] not in self._projects or super().allows(*path[1:])

    def names(self, *path: str) -> bool:
        return len(path) > 1 and super().names(*path[1:])


@dataclass(slots=True)
class BigQueryTable(Table):
    """`extra` has all its properties, in Meteor's form."""

    #: Its `derived_from` edges. One name in a view's SQL may stand for many tables.
    derivations: list[Edge] = field(default_factory=list)


class BigQueryReader(Reader):
    """It lists each dataset once, and adds to `locations` those of the datasets in which `names` finds a table."""

    places_at_once = 1000
    knows_what_views_read = True
    why_no_sql = "BigQuery does not show its SQL"

    def __init__(
        self, ctx: Context, config: Mapping[str, Any], api: Api, selection: Selection, locations: set[str]
    ) -> None:
        super().__init__(ctx, config)
        self.api, self._selection, self._locations = self.resources.enter_context(closing(api)), selection, locations
        self._projects, self.concurrency = shards.projects_of(config), config["concurrency"]
        self._labels: Mapping[str, str] = config["exclude"].get("labels", {})
        self._memo, self._found = Memo(), cache(self._find)

    # The tables.

    def databases(self) -> list[str]:
        return self._projects

    def schemas(self, database: str) -> list[str]:
        if not self._datasets(database):
            start = edges.urn_of(TableRef(database, "", "")).removesuffix(".")
            self.ctx.warn(f"project {database} has no dataset that this account may see", spare=start)
        return list(self._datasets(database))

    def names(self, places: list[TableName]) -> list[TableName]:
        list(parallel_map(lambda place: self._listing(*place[:2]), places, self.concurrency))
        names = [name for place in places for name in self._groups_in(*place[:2])]
        # An emulator may give no location. BigQuery's default is the US.
        self._locations.update(self._datasets(name.database)[name.schema] or "US" for name in names)
        return names

    def tables_in(self, project: str, dataset: str) -> dict[str, int]:
        """When each table that the recipe lets us touch was made, by its name, in order."""
        if isinstance(listed := self._listing(project, dataset), Inaccessible):
            raise listed
        return listed

    def describe(self, names: list[TableName]) -> dict[TableName, Table | Inaccessible]:
        return dict(zip(names, parallel_map(self._table_or_group, names, self.concurrency), strict=True))

    def why_keep(self, name: TableName) -> str | None:
        """BigQuery hides a dataset that the account may not read, but answers 403 for it, and 404 for a dropped one."""
        if name.database not in self._projects:
            return f"it is not a table of the project {' or '.join(self._projects)}"
        if isinstance(listed := self._listing(*name[:2]), Gone):
            return None
        if isinstance(listed, Inaccessible):
            return f"the dataset {name.schema} could not be listed: {self.ctx.mask(str(listed))}"
        return "BigQuery still lists the table" if name in self._groups_in(*name[:2]) else None

    def _datasets(self, project: str) -> dict[str, str]:
        try:
            return self._memo.get(("datasets", project, ""), lambda: self.api.datasets(project))
        except Inaccessible as error:
            # Where there are other projects, those are still read.
            kind = Inaccessible if len(self._projects) > 1 else Permanent
            raise kind(f"cannot list the datasets of {project}: {error}") from None

    def _groups_in(self, project: str, dataset: str) -> dict[TableName, list[str]]:
        """The tables that get a record, each with its shards in order of date."""

        def grouped() -> dict[TableName, list[str]]:
            groups: dict[TableName, list[str]] = {}
            for table in self.tables_in(project, dataset):
                groups.setdefault(shards.group_of(self.config, TableName(project, dataset, table)), []).append(table)
            return groups

        return self._memo.get(("groups", project, dataset), grouped)

    def _listing(self, project: str, dataset: str) -> dict[str, int] | Inaccessible:
        def ask() -> dict[str, int] | Inaccessible:
            try:
                listed = self.api.tables(project, dataset) if self._selection.allows(project, dataset) else {}
            except Inaccessible as error:
                return error
            return {
                name: int(table.get("creationTime", 0))
                for name, table in listed.items()
                if self._selection.allows(project, dataset, name)
                and self._labels.items().isdisjoint(table.get("labels", {}).items())
            }

        return self._memo.get((project, dataset), ask)

    def _table_or_group(self, name: TableName) -> Table | Inaccessible:
        if not name.table.endswith("*"):
            return self._table(name)
        try:
            own = self._groups_in(*name[:2]).get(name)
        except Inaccessible as error:
            return error
        newest = self._table(name._replace(table=own[-1])) if own else Gone("it has no shard left")
        if own and isinstance(newest, Table):
            newest.name, newest.extra = name, shards.as_group(newest.extra, name, own)
        return newest

    def _table(self, name: TableName) -> Table | Inaccessible:
        try:
            resource = self._resource(ref := TableRef(*name))
        except Denied as error:  # The account may list it, so this is no hidden table, and fails the run.
            return Inaccessible(str(error))
        except Inaccessible as error:
            return error
        properties = table_properties(resource)
        if collects_usage(self.config):
            properties["profile"] = properties.get("profile", {}) | sizes(resource)
        preview, profiles = self._row_data(ref, resource, properties["partition_data"]["require_partition_filter"])
        table = BigQueryTable(name, resource.get("type", "TABLE").lower(), resource.get("description", ""), reads=[])
        table.columns = columns(fields_of(resource), self._spell_tag, profiles)
        table.foreign_keys, table.extra = foreign_keys(resource), properties | present(columns=table.columns) | preview
        columns_of = self._columns_of if self.config["column_lineage"] else None
        if not sql_of(resource):
            table.derivations = edges.copied_from(ref, resource, columns_of)
            table.derivations += edges.files_under(ref, resource) if self.config.get("link_files", True) else []
        if self.config["build_view_lineage"] and sql_of(resource):
            table.derivations, table.unknown = edges.derivations(self.ctx, ref, resource, self.tables_in, columns_of)
        elif self.config["build_view_lineage"]:
            table.reads = None
        return table

    def _resource(self, name: TableRef) -> Resource:
        """A view's source may be in the same part."""
        return self._memo.get(("table", *name), lambda: self.api.table(name))

    def _row_data(self, name: TableRef, table: Resource, needs_filter: bool) -> tuple[dict[str, Any], dict[Path, Any]]:
        preview: dict[str, Any] = {}
        profiles: dict[Path, Any] = {}
        if table.get("type") == "TABLE":
            try:
                if (most := self.config["max_preview_rows"]) > 0:
                    preview = values.preview(self.api, name, table, most, self.config["mix_values"])
                if self.config["include_column_profile"] and not needs_filter:
                    profiles = values.profiles(self.api, name, table)
            except Gone:
                self.ctx.warn(f"{name.schema}.{name.name} was dropped during the run", spare=edges.urn_of(name))
            except Inaccessible as error:
                self.ctx.skip(f"the rows of {name.schema}.{name.name}", error)
        return preview, profiles

    def _spell_tag(self, tag: str) -> str:
        if not self.config["policy_tag_names"]:
            return tag
        taxonomy = self._display_name(tag.partition("/policyTags/")[0])
        own = taxonomy and self._display_name(tag)
        return f"{taxonomy}:{own}:{tag}" if own else tag

    def _display_name(self, resource: str) -> str:
        def ask() -> str:
            try:
                return self.api.display_name(resource)
            except Inaccessible as error:
                self.ctx.skip(f"the name of {resource}", f"{error} (policy_tag_names: false does without it)")
                return ""

        return self._memo.get(resource, ask)

    # What views and logged statements read.

    def jobs(self) -> Jobs:
        return Jobs(self.api, self.config, sorted(self._locations))

    def logged(self, concerns: Callable[[str], bool]) -> Iterator[Logged]:
        return self.jobs().statements(query_log_days(self.config))

    def find_tables(self, names: list[TableName]) -> Iterator[Found]:
        places = {name for name in names if name.schema}
        for project in self._projects:
            places |= self._named(project, {name.table for name in names if name[:2] == (project, "")})
        yield from filter(None, parallel_map(self._found, sorted(places), self.concurrency))

    def meant_by(self, read: TableRef) -> list[TableRef]:
        return [] if edges.is_metadata(read) else edges.matching(read, self.tables_in)

    def may_touch(self, name: TableName) -> bool:
        """Only a listing shows the labels of a table."""
        return self._selection.allows(*name) and (not self._labels or name.table in self.tables_in(*name[:2]))

    def _named(self, project: str, bare: set[str]) -> set[TableName]:
        """The project's tables of these names; or none if it has a dataset that may not be looked into."""

        def named_in(dataset: str) -> set[TableName]:
            every = self._memo.get(("every table", project, dataset), lambda: set(self.api.tables(project, dataset)))
            return {TableName(project, dataset, table) for table in bare & every}

        with suppress(Inaccessible):
            datasets = list(self._datasets(project)) if bare else []
            if all(self._selection.allows(project, dataset) for dataset in datasets):
                return set().union(*parallel_map(named_in, datasets, self.concurrency))
        return set()

    def _find(self, name: TableName) -> Found | None:
        """None if it is gone. A table that may not be looked at has no columns."""
        if edges.is_metadata(TableRef(*name)):
            return Found(name, ())
        try:
            *_, newest = (name._replace(table=it.name) for it in self.meant_by(TableRef(*name)))
        except (Inaccessible, ValueError):  # A wildcard's dataset is closed, or it matches nothing.
            return None
        try:
            fields = fields_of(self._resource(TableRef(*newest))) if self.may_touch(newest) else []
            return Found(name, [it["name"] for it in fields])
        except Gone:
            return None
        except Inaccessible as error:
            if not isinstance(error, Denied):
                self.ctx.warn(f"the columns of {newest}, which a view or query reads, are unknown: {error}")
            return Found(name, ())

    def _columns_of(self, table: TableRef) -> list[str]:
        """Empty for a table that is out of reach. Lineage then keeps only what the SQL itself makes sure."""
        return list(found.columns) if (found := self._found(TableName(*map(str, table)))) else []
