import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from marshmallow import fields

from meteor_tasks.extractors.airflow.assets import Use, referenced, uses_by_dag
from meteor_tasks.plugin import (
    Context,
    Edge,
    HttpError,
    Missing,
    Offset,
    Permanent,
    PluginError,
    Record,
    Secret,
    Selection,
    present,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.http import (
    Auth,
    Bearer,
    HttpClient,
    Item,
    ItemReader,
    JsonObject,
    ListConfig,
    ListExtractor,
    Login,
    Reply,
    RestConfig,
    as_email,
    dig,
    pick,
    pick_times,
)
from meteor_tasks.plugin.lineage import Warehouses, link_uri, warehouses_field

_PAGES = Offset(items="dags", total="total_entries")
_LAST_RUN = {"state": ["success", "failed"], "order_by": "-run_after", "limit": 1}
_GONE_AFTER = timedelta(days=7)
_NEEDS_AIRFLOW_3 = "check that `host` is the API server of Airflow 3; Airflow 2 is not supported"


class Airflow(ListExtractor):
    """DAGs from Apache Airflow 3, with their tasks, schedules, owners and last outcomes, and the tables that they use.

    A DAG is a `job` with `dag_id`, `schedule`, `timezone`, `start_date`, `end_date`, `paused`, `tags`, `file`, `doc`,
    `url`, `inlets`, `outlets` and `tasks`. Each task has `id`, `name`, `operator`, `downstream`, `inlets` and
    `outlets`. `profile.last_run` has the `state`, `started_at` and `ended_at` of the latest run that has ended.
    Parameters, commands, variables and connections are never collected.

    Each owner is a `user`, with an `email` if the name is an address or has a `mailto:` in the DAG's `owner_links`.
    Airflow's default owner, `airflow`, is not treated as an owner.

    ### Lineage

    Lineage comes from Airflow's assets. A DAG is `derived_from` its tasks' inlets and the assets that schedule it, and
    `generates` its tasks' outlets. An asset is a table if its URI has the form that Airflow's providers define:

    | Scheme | The rest of the URI |
    |---|---|
    | `postgres`, `redshift`, `mssql`, `oracle`, `snowflake` | `host/database/schema/table` |
    | `trino`, `presto`, `databricks` | `host/catalog/schema/table` |
    | `mysql`, `mariadb` | `host/database/table` |
    | `bigquery` | `project/dataset/table` |

    Every service but BigQuery needs an entry in `warehouses`, whose `connection` is the URI's host and port, such as
    `db.internal:5432`. Other assets, such as files, are listed in `inlets` and `outlets` and get no edge. A DAG's
    lineage is marked unknown if an `AssetAlias` schedules it, or if one of its tables cannot be linked. A task that
    writes through an alias is found in the asset's latest 100 events. Airflow's API does not show an alias among a
    task's inlets, or an `Asset.ref` among its inlets and outlets, so name the `Asset` itself there.

    ### Access

    The account needs the role Viewer, or the right to read DAGs, DAG runs, task instances, assets and their aliases.
    Give its `username` and `password`, or a `token` where something else issues Airflow's tokens.

    `removals` removes a DAG that was deleted in Airflow. A DAG whose file is gone is removed a week after it was last
    parsed, because Airflow reports a deleted file and a crashed parser in the same way. A DAG is kept if its file last
    failed to import, or if the account may no longer read it.
    """

    tags = ("orchestration", "lineage")
    tested_against = "a real Airflow 3.3, and replies recorded from it; for rights on single DAGs, a fake"
    entities = {"job": "urn:airflow:{scope}:job:{dag_id}", "user": "urn:airflow:{scope}:user:{owner}"}
    edges = {"derived_from": "job → table", "generates": "job → table", "owned_by": "job → user"}
    emits_once = ("user",)
    part_size_key = "dags_per_part"

    class Config(RestConfig, ListConfig):
        username = fields.String(metadata={"doc": "The account to read as.", "example": "meteor"})
        password = Secret(metadata={"doc": "Its password.", "example": "change-me"})
        token = Secret(metadata={"doc": "A bearer token. It is used instead of `username` and `password`."})
        include, exclude = selection_fields("dags")  # type: ignore[assignment]
        warehouses = warehouses_field()
        dags_per_part = tuning_field("How many DAGs one worker reads at a time.", 100)
        logins = [("token",), ("username", "password")]

    def auth(self) -> Auth:
        return Bearer(self.config["token"]) if self.config.get("token") else Login(self._log_in)

    def _log_in(self, api: HttpClient) -> dict[str, str]:
        account = {"username": self.config["username"], "password": self.config["password"].reveal()}
        reply = api.request("POST", "/auth/token", json=account, ok=(200, 201, 404, 405))
        if reply.status > 201 or not (token := dig(reply.json(), "access_token")):
            raise Permanent(f"{reply.asked} gave no token; {_NEEDS_AIRFLOW_3}")
        return {"Authorization": f"Bearer {token}"}

    def classify(self, reply: Reply) -> PluginError | None:
        if reply.status == 403 and b"JWT" in reply.content:
            return Permanent(f"{reply.asked} was refused: Airflow did not issue this token")
        if reply.status == 403:
            return HttpError(f"{reply.asked} was refused; give the account the role Viewer", 403)
        if reply.status == 404 and reply.asked.endswith("/api/v2/dags"):
            return Permanent(f"{reply.asked} answered 404; {_NEEDS_AIRFLOW_3}")
        return None

    def items(self, ctx: Context, api: HttpClient) -> Iterator[Item]:
        dags = list(Selection(self.config, "dags").filter(_list(api), lambda dag: dag["dag_id"]))
        uses = uses_by_dag(ctx, api)
        if broken := [dag["dag_id"] for dag in dags if dag["is_stale"] and dag["has_import_errors"]]:
            ctx.warn(f"these DAGs were left out, since their files fail to import: {', '.join(broken)}")
        for id in (dag["dag_id"] for dag in dags if not dag["is_stale"]):
            yield Item(ctx.urn("job", id), [id, None if uses is None else [list(use) for use in uses[id]]])

    def reader(self, ctx: Context, api: HttpClient) -> ItemReader:
        return partial(self._read, ctx, api, Warehouses(ctx, self.config))

    def _read(self, ctx: Context, api: HttpClient, warehouses: Warehouses, listed: tuple[str, Any]) -> Iterator[Record]:
        id, known_uses = listed
        urn, dag = ctx.urn("job", id), api.get(f"{_path(id)}/details")
        is_told = known_uses is not None and "asset_expression" in dag
        references = list(referenced(api, dag["asset_expression"])) if is_told else [None]
        uses = [*(Use(*use) for use in known_uses or ()), *(Use(uri) for uri in references if uri)]
        links = {uri: link_uri(ctx, warehouses, uri) for uri in {use.uri for use in uses}}
        uses_by_task: dict[str | None, list[Use]] = {}
        for use in uses:
            uses_by_task.setdefault(use.task, []).append(use)
        tasks = [
            {"id": task["task_id"], "name": task["task_display_name"], "operator": task["operator_name"]}
            | present(downstream=sorted(task["downstream_task_ids"] or ()))
            | _inlets_and_outlets(uses_by_task.get(task["task_id"], []))
            for task in api.get(f"{_path(id)}/tasks")["tasks"]
        ]
        url = f"{self.config['host'].public()}/dags/{quote(id)}"
        properties = {"dag_id": id, "paused": dag["is_paused"], "tasks": tasks, "url": url} | _inlets_and_outlets(uses)
        properties |= pick(dag, "timezone", schedule="timetable_summary", file="relative_fileloc", doc="doc_md")
        properties |= pick_times(dag, "start_date", "end_date") | present(
            tags=sorted(tag["name"] for tag in dag["tags"]), profile=present(last_run=_last_run(ctx, api, id))
        )
        flows = {("generates" if use.is_outlet else "derived_from", to) for use in uses for to in links[use.uri].urns}
        edges = [Edge(type, urn, table) for type, table in sorted(flows)]
        edges += [Edge("owned_by", urn, ctx.urn("user", owner), _email(dag, owner)) for owner in _owners(dag)]
        record = ctx.record(urn, "job", dag["dag_display_name"] or id, properties, edges, dag["description"])
        is_complete = all(references) and all(each.is_complete for each in links.values())
        yield record if is_complete else record.mark_unknown("lineage")
        yield from (ctx.record(ctx.urn("user", owner), "user", owner, _email(dag, owner)) for owner in _owners(dag))

    def covers(self, ctx: Context, urn: str) -> bool:
        kind, id = ctx.split_urn(urn)
        if kind == "job":
            return Selection(self.config, "dags").allows(id)
        return not self.config["include"] and not self.config["exclude"]

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def why_keep(urn: str) -> str | None:
            kind, id = ctx.split_urn(urn)
            if kind != "job" or (id in listed and not _may_exist(ctx, listed[id])):
                return None
            if id in listed:
                return "Airflow parsed these DAGs within the last week, or their files fail to import"
            try:
                api.get(_path(id))
            except HttpError as error:
                return None if error.status == 404 else "the account may not read these DAGs"
            return "Airflow still has these DAGs"

        with self.connect(ctx) as api:
            listed = {dag["dag_id"]: dag for dag in _list(api)}
            missing.keep_each(why_keep, self.config["concurrency"])
        owners = {ctx.urn("user", owner) for dag in listed.values() if _may_exist(ctx, dag) for owner in _owners(dag)}
        some_are_hidden = any(ctx.split_urn(urn)[1] not in listed for urn in missing.kept)
        for urn in missing:
            if urn in owners or (some_are_hidden and urn.startswith(ctx.urn("user", ""))):
                missing.keep(urn, "these users may own a DAG that was not read")


def _list(api: HttpClient) -> list[JsonObject]:
    dags = api.items_twice("/api/v2/dags", _PAGES, {"order_by": "dag_id", "exclude_stale": "false"}, key="dag_id")
    return sorted(dags, key=lambda dag: dag["dag_id"])


def _may_exist(ctx: Context, dag: JsonObject) -> bool:
    """Airflow calls a DAG stale when its file is gone, but also when the file fails to import or its parser crashes."""
    is_recent = (parsed := dag["last_parsed_time"]) and ctx.started_at - datetime.fromisoformat(parsed) < _GONE_AFTER
    return bool(not dag["is_stale"] or dag["has_import_errors"] or is_recent)


def _path(id: str) -> str:
    return f"/api/v2/dags/{quote(id, safe='')}"


def _owners(dag: JsonObject) -> list[str]:
    return sorted(set(dag["owners"]) - {"", "airflow"})


def _email(dag: JsonObject, owner: str) -> JsonObject:
    link = re.match(r"mailto:([^?,]+)", (dag.get("owner_links") or {}).get(owner, ""), re.I)
    return present(email=as_email(owner) or (link and as_email(unquote(link[1]))))


def _inlets_and_outlets(uses: list[Use]) -> JsonObject:
    inlets, outlets = (sorted({use.uri for use in uses if use.is_outlet == side}) for side in (False, True))
    return present(inlets=inlets, outlets=outlets)


def _last_run(ctx: Context, api: HttpClient, id: str) -> JsonObject:
    try:
        run = next(iter(api.get(f"{_path(id)}/dagRuns", _LAST_RUN)["dag_runs"]), None)
    except HttpError as error:
        if error.status != 403:
            raise
        ctx.warn_count("DAGs have no last run: let the account read DAG runs")
        return {}
    return pick(run, "state") | pick_times(run, started_at="start_date", ended_at="end_date")
