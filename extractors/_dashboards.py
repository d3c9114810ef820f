"""What the extractors of dashboard tools share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from marshmallow import fields, validate

from meteor_tasks.extractors._properties import present
from meteor_tasks.plugin import (
    Context,
    Edge,
    Extractor,
    HttpConfig,
    Part,
    Permanent,
    Record,
    Rejected,
    Url,
    parallel_map,
)
from meteor_tasks.plugin.warehouses import Warehouses, warehouses_field

if TYPE_CHECKING:
    from meteor_tasks.plugin.http import HttpClient

Json = dict[str, Any]

#: After this many dashboards in a row have used up their retries, the server is taken to be down.
MAX_FAILURES_IN_A_ROW = 5


class DashboardConfig(HttpConfig):
    host = Url(
        schemes=("http", "https"),
        required=True,
        metadata={"doc": "The server's URL.", "example": "https://dashboards.example.com"},
    )
    warehouses = warehouses_field()
    concurrency = fields.Integer(
        load_default=4, validate=validate.Range(1, 64), metadata={"doc": "Dashboards read at a time.", "tuning": True}
    )


class Site(ABC):
    """One run's view of a server. Its methods are called from several threads."""

    def __init__(self, ctx: Context, config: Json, api: "HttpClient") -> None:
        self.ctx, self.config, self.api = ctx, config, api
        self.warehouses = Warehouses(ctx, config)
        self._shared: dict[str, tuple[int, Any]] = {}

    @abstractmethod
    def dashboards(self) -> list[Json]:
        """Each has an `id`."""

    @abstractmethod
    def urn(self, listed: Json) -> str: ...

    @abstractmethod
    def records(self, listed: Json) -> list[Record]:
        """The dashboard and its owners, or nothing if it is gone."""

    def find(self, path: str, urn: str, *, keep: Callable[[Json], Json] | None = None) -> Json:
        """Something that the dashboard `urn` needs. If it is gone or forbidden, the result says so, and it is `{}`.

        `keep` marks what dashboards share: it is asked for once, and cut down by `keep` to be held.
        """
        if not (answer := self._shared.get(path)):
            reply = self.api.request("GET", path, ok=(200, 403, 404))
            body = reply.json() if reply.status == 200 else {}
            answer = reply.status, keep(body) if keep and body else body
            if keep:
                self._shared[path] = answer
        if answer[0] == 403:
            self.ctx.skip(f"{path}, for {urn}", "this account may not read it")
        elif answer[0] == 404:
            self.ctx.warn(f"{path}, for {urn}, is gone or hidden from this account", spare=urn)
        return answer[1] or {}

    def with_owners(self, dashboard: Record, tables: list[str], owners: list[Json]) -> list[Record]:
        urn = dashboard.entity.urn
        users = [self._user(owner) for owner in sorted(owners, key=lambda owner: owner["id"])]
        dashboard.edges += [Edge("derived_from", urn, table) for table in dict.fromkeys(tables)]
        dashboard.edges += [Edge("owned_by", urn, user.entity.urn, dict(user.entity.properties)) for user in users]
        return [dashboard, *users]

    def _user(self, user: Json) -> Record:
        name = " ".join(filter(None, (user.get("first_name"), user.get("last_name")))) or user.get("email")
        properties = present(email=user.get("email"))
        return self.ctx.record(self.ctx.urn("user", user["id"]), "user", name or f"user {user['id']}", properties)


class DashboardExtractor(Extractor):
    """One part, so that a run logs in once and emits each owner once. Its threads share the waiting."""

    drivers = {"sqlglot": "meteor-tasks[lineage]"}
    tags = ("dashboard", "lineage")
    edges = {"derived_from": "dashboard → table", "owned_by": "dashboard → user"}

    @abstractmethod
    def connect(self, ctx: Context) -> Site: ...

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        site = self.connect(ctx)

        def read(listed: Json) -> list[Record] | Exception:
            try:
                return site.records(listed)
            except (Permanent, Rejected) as error:
                ctx.skip(site.urn(listed), error)
                return error

        with site.api:
            emitted: set[str] = set()
            failures = 0
            for result in parallel_map(
                read, sorted(site.dashboards(), key=lambda d: d["id"]), self.config["concurrency"]
            ):
                failures = failures + 1 if isinstance(result, Permanent) else 0
                if failures == MAX_FAILURES_IN_A_ROW:
                    raise Permanent(f"{failures} dashboards in a row could not be read: {result}")
                for record in result if isinstance(result, list) else ():
                    if record.entity.urn not in emitted:
                        emitted.add(record.entity.urn)
                        yield record


def only(*keys: str) -> Callable[[Json], Json]:
    return lambda body: {key: body.get(key) for key in keys}
