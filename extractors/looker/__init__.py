from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from marshmallow import fields

from meteor_tasks.extractors.looker.content import Content, path_of
from meteor_tasks.extractors.looker.files import ModelFiles, Projects
from meteor_tasks.extractors.looker.model import Connections, Model, urn_starts
from meteor_tasks.extractors.looker.records import model_records
from meteor_tasks.plugin import (
    Context,
    LocalPath,
    Missing,
    Part,
    Permanent,
    Record,
    Rejected,
    Secret,
    TextMap,
    Url,
)
from meteor_tasks.plugin.dashboards import (
    Ask,
    Chart,
    ChartsConfig,
    ChartsExtractor,
    Dashboard,
    Listed,
    Reading,
    known_form,
)
from meteor_tasks.plugin.http import Auth, HttpClient, JsonObject, Login, Offset, dig

_LOOKML = ("lookml_view", "explore")
_CONNECTION_FIELDS = "name,dialect_name,host,database,schema,bq_storage_project_id,user_attribute_fields"
_LOOK_FIELDS = "id,title,description,user_id,query_id,folder,created_at,updated_at,view_count,last_viewed_at"


class Looker(ChartsExtractor):
    """The views and explores of a LookML project and, with `host`, Looker's dashboards and looks.

    `path` is a checkout of the project's production branch, and needs no login. It must be on the worker that reads it.
    A model's connection and refinements decide what a view reads, so a view has one record for each model that uses it,
    and none if no explore does.

    The id of a view is `MODEL.VIEW`, and that of an explore is `MODEL::EXPLORE`.

    | Type | Properties | Is `derived_from` |
    |---|---|---|
    | `lookml_view` | `model`, `connection`, `label`, `explores`, `primary_key`, `columns`, and `kind` if it is a `derived_table` | Its tables, and the views that its SQL or its fields refer to. |
    | `explore` | `model`, `connection`, `label`, `tags`, and `views` by alias | The views that every query of it reads. |
    | `dashboard` | `folder`, `url`, `created_at`, `updated_at`, `profile`, and a tile in `charts` for each that shows data | What its tiles and filters use. |
    | `chart` | A look: as a dashboard, with `model` and `explore` | Its explore, and the views that its query joins. |

    A view's `columns` are its fields. A dimension group is one column. A column that a join or a derived table names
    directly, as in `orders.user_id`, is listed as `sql:user_id`. No SQL and no filter's value is emitted.

    With `column_lineage`, a view's edges say which columns each field is made from. A tile's `uses` has the fields that
    it shows or filters by, those behind its custom fields and the dashboard's filters, and the keys of the joins that
    it needs. So `meteor impact` on a column names the tiles that use it. Merged results and SQL Runner queries are
    followed too.

    In `warehouses`, `connection` is the name in the model's file. Without `host`, or if the user may not list
    connections, each connection needs an entry with that name and its `database`.

    ### What is followed

    Includes, refinements, `extends`, constants, `-- if prod --`, `${view.SQL_TABLE_NAME}`, `explore_source` and joins
    that unnest an array. Liquid is not run. A field or a filter counts as using every branch of an `if`, and every
    allowed value of an unquoted parameter, up to 64 versions of one piece of SQL. If a user attribute is part of a
    table's name, give its value in `user_attributes`.

    | Marked as unknown | When |
    |---|---|
    | A view's `lineage` | Liquid decides its table; only the tables that every branch reads are linked. It has `sql_create` or `create_process`, or builds on a view that was not found. |
    | A view's `column_lineage` | A field's SQL holds other Liquid outside a string, cannot be parsed, or names a column that could belong to two tables. |
    | An explore's `lineage` | A join or a filter reads a table of its own, or names a column without its view. |
    | A dashboard's or a look's `lineage` | It uses a model, a field or a query that was not found. |

    A file that is not valid LookML, or is larger than 16 MiB, fails the run with its name and line. The rest is
    delivered, and nothing is removed from the models that include it. LookML dashboards come from `host`, and their
    files are not read.

    ### Privileges

    The API key's user needs `access_data`, `see_looks`, `see_user_dashboards` and `see_lookml_dashboards` on the
    models, and **View** on the folders. `see_users` gives the owners' names, and `use_sql_runner` the SQL of a SQL
    Runner tile. No query is run. These privileges have not been tried on a real Looker.

    Looker may answer alike for what is hidden and what is purged. So `removals` removes a dashboard or a look only while
    it is in the trash, and a user who is disabled.
    """  # noqa: E501

    tested_against = "public LookML projects, and a fake whose replies fit the models of `looker-sdk`"
    drivers = {"lkml": "meteor-tasks[looker]"}
    entities = {
        "lookml_view": "urn:looker:{scope}:lookml_view:{id}",
        "explore": "urn:looker:{scope}:explore:{id}",
        "dashboard": "urn:looker:{scope}:dashboard:{id}",
        "chart": "urn:looker:{scope}:chart:look-{id}",
        "user": "urn:looker:{scope}:user:{id}",
    }
    roles = {"lookml_view": "semantic_model", "explore": "semantic_model"}
    edges = {
        "derived_from": "lookml_view → table or lookml_view; explore, dashboard or chart → what it reads",
        "owned_by": "dashboard or chart → user",
    }

    class Config(ChartsConfig):
        path = LocalPath(required=True, metadata={"doc": "The folder of the LookML project.", "example": "lookml"})
        other_projects = fields.Dict(
            fields.String(),
            LocalPath(),
            load_default=dict,
            metadata={"doc": "Further projects' folders, by name: for `//name/` in includes, and for their models."},
        )
        constants = TextMap(load_default=dict, metadata={"doc": "Values that replace those of the manifests."})
        user_attributes = TextMap(
            load_default=dict,
            metadata={"doc": "Values for Liquid's `_user_attributes`, such as the schema that production reads."},
        )
        host = Url(schemes=("http", "https"), metadata={"doc": "Looker's URL, to read dashboards and looks."})
        client_id = fields.String(metadata={"doc": "The client ID of an API key."})
        client_secret = Secret(metadata={"doc": "Its secret."})
        logins = [("host", "client_id", "client_secret"), ("path",)]

    #: Set by `extract`, of which a run has only one.
    _content: Content

    def base_url(self) -> str:
        return f"{self.config['host'].reveal().rstrip('/').removesuffix('/api/4.0')}/api/4.0"

    def auth(self) -> Auth:
        return Login(self._log_in)

    def _log_in(self, api: HttpClient) -> dict[str, str]:
        form = urlencode(
            {"client_id": self.config["client_id"], "client_secret": self.config["client_secret"].reveal()}
        )
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = api.request("POST", "/login", data=form.encode(), headers=headers, ok=(200, 401, 403, 404))
        if reply.status != 200 or not (token := dig(reply.json(), "access_token")):
            raise Permanent(f"Looker answered {reply.status}; check `host`, `client_id` and `client_secret`")
        return {"Authorization": f"token {token}"}

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if "host" not in self.config:
            yield from self._lookml(ctx, Connections(ctx, self.config, []), {})
            return
        with self.connect(ctx) as api:
            described: Any = []
            with api.unless_hidden("the connections could not be listed, so `warehouses` must describe each"):
                described = api.get_list(f"/connections?fields={_CONNECTION_FIELDS}")
            site = self.config["host"].public().removesuffix("/api/4.0")
            self._content = Content(site, {}, Connections(ctx, self.config, described))
            yield from self._lookml(ctx, self._content.connections, self._content.models)
            yield from self.records(ctx, api, part)

    def _lookml(self, ctx: Context, connections: Connections, models: dict[str, Model]) -> Iterator[Record]:
        """Adds each model that could be read to `models`."""
        for files in Projects(ctx, self.config).models():
            _spare_unseen(ctx, files)
            try:
                with known_form("its LookML"):
                    model = Model(ctx, files, connections)
                    with_columns = self.config["column_lineage"]
                    records = [*model_records(ctx, model, connections.warehouses, with_columns)]
            except Rejected as error:
                ctx.skip(f"the model {files.name}", error)
            else:
                if not (model.explores or files.absent or files.is_damaged):
                    ctx.warn(f"the model {model.name} has no explore, so none of its views is collected")
                models[model.name] = model
                yield from records

    def list(self, api: HttpClient) -> Iterator[Listed]:
        # This list is not paged. Unlike the search, it has the LookML dashboards too.
        return map(Listed, {it["id"] for it in api.get_list("/dashboards?fields=id")})

    def read(self, reading: Reading, listed: Listed) -> Dashboard | None:
        return self._content.dashboard(reading, str(listed.id))

    def list_charts(self, api: HttpClient) -> Iterator[Listed]:
        wanted = {"fields": _LOOK_FIELDS, "deleted": "false", "sorts": "id"}
        return (Listed(it["id"], it) for it in api.items_twice("/looks/search", Offset(size=500), wanted, key="id"))

    def read_chart(self, reading: Reading, listed: Listed) -> Chart:
        return self._content.look(reading, listed.data)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        if "host" in self.config:
            super().confirm_removals(ctx, missing)
        else:
            missing.keep_each(lambda urn: None if ctx.split_urn(urn)[0] in _LOOKML else "the recipe has no `host`")

    def why_keep(self, ask: Ask, type: str, id: str) -> str | None:
        return None if type in _LOOKML else super().why_keep(ask, type, id)

    def why_keep_dashboard(self, ask: Ask, id: str) -> str | None:
        return None if _has(ask, "dashboards", id, "deleted") else "Looker does not show these dashboards in its trash"

    def why_keep_chart(self, ask: Ask, id: str) -> str | None:
        return None if _has(ask, "looks", id, "deleted") else "Looker does not show these looks in its trash"

    def why_keep_user(self, ask: Ask, id: str) -> str | None:
        return None if _has(ask, "users", id, "is_disabled") else "Looker does not say that these users are disabled"


def _has(ask: Ask, kind: str, id: str, flag: str) -> bool:
    found: JsonObject | None = ask.api.find(path_of(kind, id), {"fields": flag})
    return bool(dig(found, flag))


def _spare_unseen(ctx: Context, files: ModelFiles) -> None:
    """A file that was not read may hold any of the model's explores."""
    spare = urn_starts(ctx, files.name)
    for what in sorted(files.absent) + ["a file that could not be read"] * files.is_damaged:
        ctx.warn(f"the model {files.name} includes {what}", spare=spare)
