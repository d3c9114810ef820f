"""What Dagster says of an asset, and the record that is made of it."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from meteor_tasks.extractors.dagster.api import Key, key_of, name_of
from meteor_tasks.plugin import Context, Edge, Record, present, stamp
from meteor_tasks.plugin.catalogs import maps_in, parse_urn
from meteor_tasks.plugin.http import JsonObject, dig, pick
from meteor_tasks.plugin.lineage import TableRef, ToolConnection, Warehouses, edge_columns, from_sqlalchemy

_NAME = re.compile(r'"[^"]+"|\[[^]]+\]|[^.]+')
_STATUSES = {"SUCCEEDED": "pass", "FAILED": "fail", "EXECUTION_FAILED": "error"}


class Asset:
    def __init__(self, ctx: Context, warehouses: Warehouses, node: JsonObject) -> None:
        # All assets are held until the last is read, and as objects their nodes would take several times the memory.
        self._ctx, self._packed = ctx, pickle.dumps(node)
        self.key, self.group = key_of(node["assetKey"]), node["groupName"] or ""
        self._needs = sorted({key_of(it) for it in node["dependencyKeys"]} - {self.key})
        defined, seen = _entries(node), _entries(_latest(node))
        # A run on a branch or in a test may have written another table, so the definition's name wins.
        names = (dig(it.get(key), "text") for it in (defined, seen) for key in ("table_name", "relation_identifier"))
        self._table_name: str = next(filter(None, names), "")
        self.table = self._table_name and self._link(warehouses, node["kinds"], defined | seen)
        self.is_external = not node["isMaterializable"]
        self._type = "asset" if not self.table else "source" if self.is_external and not self._needs else "model"
        self.urn = ctx.urn(self._type, name_of(self.key))

    def _link(self, warehouses: Warehouses, kinds: list[str], entries: JsonObject) -> str:
        names = _NAME.findall(self._table_name.replace("`", ""))
        if not 0 < len(names) <= 3:
            self._ctx.warn_count("assets were left unlinked: their dagster/table_name is not the name of a table")
            return ""
        kinds = [kind for kind in kinds if ToolConnection("", kind).holds_tables]
        engine = dig(entries.get("storage_kind"), "text") or (kinds[0] if len(kinds) == 1 else "unnamed")
        # As in dbt, a connection is a database.
        connection = ToolConnection(names[0].strip('"[]') if len(names) > 1 else self.group, engine, self.group)

        def link(service: str) -> str:
            spelt = (it[1:-1] if it[0] in '"[' else from_sqlalchemy(service, it) for it in names)
            database, schema, table = [None, None, *spelt][-3:]
            return warehouses.urn(connection, TableRef(database, schema, table or "")) or ""

        # Where only `warehouses` knows the service, the first answer tells in which case it stores names.
        return link(first.service) if (first := parse_urn(link(engine))) else ""

    def records(self, assets: Mapping[Key, "Asset"], host: str) -> Iterator[Record]:
        """Its own, and then those of its owners."""
        ctx, node, owners = self._ctx, pickle.loads(self._packed), []
        entries = _entries(node) | _entries(_latest(node))
        record = ctx.record(self.urn, self._type, name_of(self.key), self._properties(node, entries, host))
        record.entity.description = node["description"] or ""
        self._add_lineage(record, entries, assets)
        for owner in node["owners"]:
            type, name = ("team", owner["team"]) if "team" in owner else ("user", owner["email"])
            owners.append(ctx.record(ctx.urn(type, name), type, name, pick(owner, "email")))
            record.edges.append(Edge("owned_by", self.urn, ctx.urn(type, name), pick(owner, "email")))
        if "checks" not in node["assetChecksOrError"]:
            ctx.warn_count("assets have unknown checks: Dagster needs a migration or an upgrade to list them")
            record.mark_unknown("properties")
        # A run may record no schema, and the one before it is not asked for.
        yield record if "columns" in record.entity.properties else record.mark_unknown("columns")
        yield from owners

    def _add_lineage(self, record: Record, entries: JsonObject, assets: Mapping[Key, "Asset"]) -> None:
        pairs = defaultdict(list)
        for column in maps_in(dig(entries.get("column_lineage"), "lineage")):
            for source in column["columnDeps"]:
                pairs[key_of(source["assetKey"])].append((column["columnName"], source["columnName"], True))
        reads: dict[str, list[JsonObject]] = defaultdict(list)
        for other in (assets[key] for key in self._needs if key in assets):
            if (target := other.table or other.urn) != self.table:
                reads[target] += edge_columns(sorted(pairs[other.key]))
        record.edges += [Edge("derived_from", self.urn, urn, present(columns=it)) for urn, it in reads.items()]
        if self.table:
            record.edges.append(Edge("derived_from" if self._type == "source" else "generates", self.urn, self.table))
        if (self._table_name and not self.table) or not all(key in assets for key in self._needs):
            record.mark_unknown("lineage")
        if not all(reads.values()):
            record.mark_unknown("column_lineage")

    def _properties(self, node: JsonObject, entries: JsonObject, host: str) -> JsonObject:
        checks = sorted(maps_in(node["assetChecksOrError"].get("checks")), key=lambda check: check["name"])
        ran_at = [at for check in checks if (at := dig(check, "executionForLatestMaterialization.timestamp"))]
        profile = present(
            last_modified=(latest := _latest(node)) and _time(float(latest["timestamp"]) / 1000),
            tested_at=ran_at and _time(max(ran_at)),
        )
        if (rows := dig(entries.get("row_count"), "intRepr") or "").isdecimal():
            profile["total_rows"] = int(rows)
        tags = (it["key"] + (f":{it['value']}" if it["value"] else "") for it in node["tags"])
        columns = maps_in(dig(entries.get("column_schema"), "schema.columns"))
        *outer, alias = (table.path if (table := parse_urn(self.table)) else ()) or [""]
        return dict(zip(("database", "schema"), outer, strict=False)) | present(
            alias=alias,
            group=self.group,
            kinds=sorted(node["kinds"]),
            jobs=sorted(name for name in node["jobNames"] if not name.startswith("__")),
            tags=sorted(tag for tag in tags if not tag.startswith(("dagster/", ".dagster/"))),
            url=f"{host}/assets/{'/'.join(quote(name, safe='') for name in self.key)}",
            columns=[pick(column, "name", "description", data_type="type") for column in columns],
            tests=list(map(_test, checks)),
            profile=profile,
        )


def _latest(node: JsonObject) -> JsonObject:
    return next(iter(node["assetMaterializations"]), {})


def _entries(holder: JsonObject) -> dict[str, JsonObject]:
    """Only Dagster's own metadata. The author's may be a preview of rows, or a query."""
    entries = maps_in(holder.get("metadataEntries"))
    return {it["label"].removeprefix("dagster/"): it for it in entries if it["label"].startswith("dagster/")}


def _test(check: JsonObject) -> JsonObject:
    last = check["executionForLatestMaterialization"]
    status = _STATUSES.get(dig(last, "status"))
    is_mild = status == "fail" and dig(last, "evaluation.severity") == "WARN"
    return {"name": check["name"], "type": "asset_check"} | present(status="warn" if is_mild else status)


def _time(seconds: float) -> str:
    return stamp(datetime.fromtimestamp(seconds, UTC))
