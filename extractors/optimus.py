import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any
from urllib.parse import quote

from meteor_tasks.plugin import (
    Context,
    Edge,
    HttpConfig,
    HttpError,
    Ignored,
    Missing,
    Part,
    Permanent,
    Record,
    SecretUrl,
    Selection,
    Url,
    chunks,
    present,
    selection_fields,
    table_urn,
    tuning_field,
)
from meteor_tasks.plugin.http import HttpClient, JsonObject, RestExtractor, as_email, dig, pick, warn_of_unknown_owners

#: The names of a project and of one of its namespaces.
Namespace = tuple[str, str]

_LEVELS = ("projects", "namespaces", "jobs")
_NEEDS_GATEWAY = "check that `host` is Optimus's HTTP port, and that no proxy in front of it passes gRPC alone"


class _Host(Url):
    """A URL, or Meteor's `host:port`."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> SecretUrl:
        if isinstance(value, str) and value.strip() and "://" not in value:
            value = f"{'https' if value.strip().endswith(':443') else 'http'}://{value.strip()}"
        return super()._deserialize(value, *args, **kwargs)


class Optimus(RestExtractor):
    """Jobs from Optimus, with their schedules, their owners and the tables that they read and fill.

    A job has `project`, `project_id`, `namespace`, `version`, `owner`, `interval`, `start_date`, `end_date`,
    `depends_on_past`, `window_size`, `window_offset`, `window_truncate_to`, `window_preset`, `sql`, `task_name`, and
    `task`, with the `name`, `description` and `image` of the plugin that runs it. No project's or job's `config` is
    collected.

    BigQuery and MaxCompute tables get edges. A wildcard, and any other source or destination, marks the job's lineage
    unknown.

    Optimus has no login and hides nothing, so `removals` removes any job that its lists leave out. It removes no user,
    since other sources may use the same URN. Where a proxy in front of it wants a credential, give that in `headers`.

    ### From Meteor

    - It calls the JSON gateway under `/api`, which both raystack/optimus and goto/optimus serve. A server that has one
      port for HTTP and another for gRPC needs the HTTP one in `host`.
    - `host` may be a URL. A plain `host:port` uses TLS only on port 443.
    - Owners are emitted as `user` entities.
    - A job is kept when its destination is of another kind, or when its plugin is no longer installed.
    - A project or namespace that cannot be read fails the run, but the others are still delivered.
    """

    tags = ("orchestration", "lineage")
    tested_against = "a fake, judged by Optimus's API descriptions and by Meteor's expected output"
    entities = {"job": "urn:optimus:{scope}:job:{project}.{namespace}.{job}", "user": "urn:user:{owner}"}
    edges = {"derived_from": "job → table", "generates": "job → table", "owned_by": "job → user"}
    emits_once = ("user",)

    class Config(HttpConfig):
        host = _Host(
            schemes=("http", "https"),
            required=True,
            metadata={"doc": "The server's URL, or its `host:port`.", "example": "optimus.example.com:80"},
        )
        include, exclude = selection_fields(*_LEVELS)  # type: ignore[assignment]
        concurrency = tuning_field("How many namespaces one part reads at a time.", 4, 64)
        namespaces_per_part = tuning_field("How many namespaces make one part, which one worker reads.", 8)
        max_size_in_mb = Ignored("it limits gRPC messages, and Optimus is read over HTTP")

    def parts(self, ctx: Context) -> Iterable[Part]:
        def namespaces_of(project: str) -> list[Namespace]:
            return [(project, each["name"]) for each in _list(api, f"{_path(project)}/namespace", "namespaces")]

        selection = Selection(self.config, *_LEVELS)
        with self.connect(ctx) as api:
            projects = [each["name"] for each in _list(api, _path(), "projects") if selection.allows(each["name"])]
            found = list(api.read_each(namespaces_of, projects, "the project {}".format, self.config["concurrency"]))
            namespaces = [namespace for each in found for namespace in each if selection.allows(*namespace)]
            is_whole = len(found) == len(projects)
            if self.config["include"].get("jobs"):  # A single part cannot tell that a name matches nothing.
                has_jobs = {namespace: bool(jobs) for namespace, jobs in self._jobs(api, selection, namespaces)}
                is_whole &= len(has_jobs) == len(namespaces)
                namespaces = list(filter(has_jobs.get, namespaces))
        if is_whole:  # Otherwise the name may be in something unreadable, which has already failed the run.
            selection.require_matches()
        return chunks(namespaces, self.config["namespaces_per_part"])

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        tasks = _Tasks(ctx, api)
        for namespace, jobs in self._jobs(api, Selection(self.config, *_LEVELS), part):
            for job in jobs:
                yield _record(ctx, namespace, job, tasks.of(namespace, job))
                if owner := job.get("owner", "").strip():
                    user = ctx.record(f"urn:user:{owner}", "user", owner, present(email=as_email(owner)))
                    yield user.mark_unknown("name")  # Another source may know the person behind this URN better.

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        missing.keep_each(lambda urn: "other sources may use these URNs" if urn.startswith("urn:user:") else None)

    def _jobs(self, api: HttpClient, selection: Selection, some: list[Namespace]) -> Iterator[tuple[Namespace, Any]]:
        def jobs_of(namespace: Namespace) -> tuple[Namespace, list[JsonObject]]:
            jobs = _list(api, f"{_path(*namespace)}/job", "jobs")
            return namespace, [job for job in jobs if selection.allows(*namespace, job["name"])]

        return api.read_each(jobs_of, some, "the namespace {0[0]}.{0[1]}".format, self.config["concurrency"])

    def covers(self, ctx: Context, urn: str) -> bool:
        kind, id = ctx.split_urn(urn)
        if kind == "job":
            # Any of the three names may hold a dot, so every way to read the URN must be selected.
            selection = Selection(self.config, *_LEVELS)
            cuts = combinations([at for at, char in enumerate(id) if char == "."], 2)
            return all(selection.allows(id[:i], id[i + 1 : j], id[j + 1 :]) for i, j in cuts)
        return not self.config["include"] and not self.config["exclude"]


def _path(*names: str) -> str:
    """The API path of the project list, or of one project, namespace or job."""
    steps = (
        f"/{level}/{quote(name, safe='')}" for level, name in zip(("project", "namespace", "job"), names, strict=False)
    )
    return "/api/v1beta1" + ("".join(steps) or "/project")


def _list(api: HttpClient, path: str, key: str) -> list[JsonObject]:
    reply = api.request("GET", path, ok=(200, 404, 415))
    if reply.status != 200 or not isinstance(items := dig(reply.json(), key), list):
        said = reply.find("message") or _NEEDS_GATEWAY
        raise Permanent(f"{reply.asked} answered {reply.status} with no {key}; {said}")
    return sorted(items, key=lambda item: item["name"])


class _Tasks:
    """Jobs with the same plugin have the same task, so it is fetched for one job only. If that fails, a few more are
    tried.
    """

    def __init__(self, ctx: Context, api: HttpClient) -> None:
        self._ctx, self._api = ctx, api
        self._found: dict[object, JsonObject] = {}
        self._failures: Counter[object] = Counter()

    def of(self, namespace: Namespace, job: JsonObject) -> JsonObject | None:
        plugin = job.get("taskName"), dig(job, "task.version")
        if plugin not in self._found and self._failures[plugin] < 3:
            try:
                task = self._api.get(f"{_path(*namespace, job['name'])}/task")["task"]
                self._found[plugin] = {key: task.get(key, "") for key in ("name", "description", "image")}
            except (HttpError, Permanent) as error:
                self._failures[plugin] += 1
                self._ctx.warn(f"jobs that '{plugin[0]}' runs have no `task`: {error}")
        return self._found.get(plugin)


def _record(ctx: Context, namespace: Namespace, job: JsonObject, task: JsonObject | None) -> Record:
    urn, owner = ctx.urn("job", ".".join([*namespace, job["name"]])), job.get("owner", "").strip()
    window = job.get("window") or {}  # goto/optimus has it, from version 3 of a job's specification.
    properties = {
        "version": job.get("version", 0),
        "project": namespace[0],
        "project_id": namespace[0],
        "namespace": namespace[1],
        "owner": owner,
        "interval": job.get("interval", ""),
        "depends_on_past": job.get("dependsOnPast", False),
        "task_name": job.get("taskName", ""),
        "window_size": job.get("windowSize") or window.get("size", ""),
        "window_offset": job.get("windowOffset", ""),
        "window_truncate_to": job.get("windowTruncateTo") or window.get("truncateTo", ""),
    } | present(window_preset=job.get("windowPreset") or window.get("preset"), task=task)
    properties |= pick(job, start_date="startDate", end_date="endDate")
    properties |= present(sql=(job.get("assets") or {}).get("query.sql"))
    flows = {("derived_from", source) for source in job.get("sources") or ()} | {("generates", job.get("destination"))}
    tables = [(type, _table(ctx, resource)) for type, resource in sorted(flows) if resource]
    edges = [Edge(type, urn, table) for type, table in dict.fromkeys(tables) if table]
    edges += [Edge("owned_by", urn, f"urn:user:{owner}")] if owner else []
    record = ctx.record(urn, "job", job["name"], properties, edges, job.get("description"))
    record = record if task else record.mark_unknown("properties")
    if "owner" not in job:
        warn_of_unknown_owners(ctx)
        record.mark_unknown("owners")
    if not (is_told := "sources" in job and "destination" in job):
        ctx.warn_count("jobs have unknown lineage: the server's reply lacks their `sources` or their `destination`")
    return record if is_told and all(table for _, table in tables) else record.mark_unknown("lineage")


def _table(ctx: Context, resource: str) -> str | None:
    if resource.endswith("*"):
        ctx.warn_count("sources were left unlinked: a wildcard stands for tables that are not known here")
        return None
    if names := re.fullmatch(r"bigquery://(.+)[:.]([^.:]+)\.([^.:$]+)(?:\$\w+)?", resource):
        return table_urn("bigquery", "", names[1], names[2], names[3])
    if names := re.fullmatch(r"maxcompute://([^.]+)\.([^.]+)\.([^.]+)", resource):
        return table_urn("maxcompute", names[1], names[1], names[2], names[3])
    ctx.warn_count("sources and destinations were left unlinked: they are no BigQuery or MaxCompute table")
    return None
