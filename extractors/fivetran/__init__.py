from collections.abc import Iterator
from functools import partial

from marshmallow import fields

from meteor_tasks.extractors.fivetran.connections import Reader, path_of
from meteor_tasks.plugin import Context, Missing, Secret, Selection, selection_fields, tuning_field
from meteor_tasks.plugin.http import (
    Auth,
    Basic,
    Cursor,
    HttpClient,
    Item,
    ItemReader,
    ListConfig,
    ListExtractor,
    Memo,
    url_field,
)
from meteor_tasks.plugin.lineage import warehouses_field

_PAGES = Cursor(items="data.items", cursor="data.next_cursor", size=1000, size_param="limit", omits_last_key=True)


class Fivetran(ListExtractor):
    """Fivetran's connections, and each table that they copy into a warehouse.

    A `connection` has `service`, `destination`, `paused`, `setup_state`, `sync_frequency`, `created_at` and `url`.
    `profile.last_run` has the `state` and `ended_at` of its latest sync. Nothing else of its config is emitted.

    Each enabled table is a `sync`, with `connection`, `service`, `sync_mode`, `hashed_columns` and `blocked_columns`. It
    is `derived_from` the source's table and `generates` the warehouse's. So when the source loses a column,
    `meteor impact` says that the values of the copy change, and of all that reads it. A sync from an application such
    as Salesforce has no source table.

    `warehouses` needs an entry for both ends. For a source, `connection` is the connection's name or id. For a
    destination, it is the destination's name or id. The sources that are linked are PostgreSQL, MySQL, MariaDB, SQL
    Server, Oracle, MongoDB, Snowflake, BigQuery, Databricks, Redshift, and any other that has an entry with its name.

    ### Columns

    By default no call queries your source. Fivetran then lists only the columns that someone has changed.

    | Table | Its columns |
    |---|---|
    | By default | Each goes to the copy's column of the same name, in any case. One that Fivetran renames, such as `Order Date`, is missed. So the connection's `lineage` is marked unknown, unless it uses Source naming. |
    | By default, with a blocked column | Any of them may affect the whole copy. |
    | With `column_lineage` | Exact. This takes one call for each table, which queries the source. Fivetran allows 5,000 of them an hour, or 250 on trial, and the run waits when they are used up. |

    A connection whose tables cannot be listed, as before its setup is complete, has its `lineage` marked unknown and
    keeps its syncs.

    ### Privileges

    Use the API key of a user who has the role View Destination on each destination. It has not been tried on a real
    account. Fivetran may answer alike for what is hidden and what is deleted, so `removals` removes a connection only
    if its destination can still be read.
    """  # noqa: E501

    tested_against = "a fake whose replies fit Fivetran's API description"
    tags = ("job", "lineage")
    entities = {
        "connection": "urn:fivetran:{scope}:connection:{destination_id}.{id}",
        "sync": "urn:fivetran:{scope}:sync:{destination_id}.{id}.{schema}.{table}",
    }
    roles = {"connection": "job", "sync": "job"}
    edges = {"derived_from": "sync → table", "generates": "sync → table"}
    part_size_key = "connections_per_part"

    class Config(ListConfig):
        host = url_field("The API's URL.", default="https://api.fivetran.com")
        api_key = Secret(required=True, metadata={"doc": "An API key.", "example": "my-key"})
        api_secret = Secret(required=True, metadata={"doc": "Its secret.", "example": "change-me"})
        warehouses = warehouses_field()
        column_lineage = fields.Boolean(
            load_default=False, metadata={"doc": "Ask for every table's columns. Fivetran queries the source for them."}
        )
        include, exclude = selection_fields("connections")  # type: ignore[assignment]
        connections_per_part = tuning_field("How many connections one worker reads at a time.", 20)

    def auth(self) -> Auth:
        return Basic(self.config["api_key"].reveal(), self.config["api_secret"])

    def items(self, ctx: Context, api: HttpClient) -> Iterator[Item]:
        found = sorted(api.items("/v1/connections", _PAGES, key="id"), key=lambda it: it["id"])
        for it in Selection(self.config, "connections").filter(found, lambda it: it["schema"]):
            yield Item(f"the connection {it['schema']}", it["id"])

    def reader(self, ctx: Context, api: HttpClient) -> ItemReader:
        return Reader(ctx, api, self.config).read

    def covers(self, ctx: Context, urn: str) -> bool:
        # Connections are selected by name, which a URN does not hold.
        selects = any(self.config[verb].get("connections") for verb in ("include", "exclude"))
        return not selects and ctx.split_urn(urn)[0] in self.entities

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def why_keep(urn: str) -> str | None:
            kind, name = ctx.split_urn(urn)
            if kind not in self.entities or "." not in name:
                return "Fivetran cannot be asked about a URN that a processor has changed"
            group, id, *_ = name.split(".")
            connection = status(path_of("connections", id))
            # The run has listed the tables of a connection that is there, or else has spared its syncs.
            is_gone = (connection == 200 and kind == "sync") or (
                connection == 404 and status(path_of("groups", group)) == 200
            )
            return None if is_gone else "the API key may just have lost sight of these connections"

        def status(path: str) -> int:
            return memo.get(path, partial(api.status, path))

        with self.connect(ctx) as api:
            memo = Memo()
            missing.keep_each(why_keep, self.config["concurrency"])
