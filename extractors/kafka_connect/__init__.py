from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from marshmallow import fields

from meteor_tasks.extractors.kafka_connect.routes import Plan, Route, connector_of, route_record
from meteor_tasks.extractors.kafka_connect.settings import PUBLIC_KEYS, Settings, Unclear
from meteor_tasks.extractors.kafka_connect.sinks import sink_plan
from meteor_tasks.extractors.kafka_connect.sources import source_plan
from meteor_tasks.plugin import Context, Missing, Part, Permanent, Record, Secret, Selection, present, selection_fields
from meteor_tasks.plugin.catalogs import map_in, maps_in, texts_in
from meteor_tasks.plugin.http import Auth, Basic, HttpClient, JsonObject, RestConfig, RestExtractor, dig
from meteor_tasks.plugin.lineage import ToolConnection, Warehouses, warehouses_field


class _Connector(NamedTuple):
    settings: Settings
    status: JsonObject
    is_source: bool
    plan: Plan


class KafkaConnect(RestExtractor):
    """Connectors from Kafka Connect, with lineage from table to topic to table.

    A **connector** has `class`, `direction` (`source` or `sink`), `topics`, `transforms`, and `profile.state`, which is
    `FAILED` if any of its tasks has failed. Connect's API returns passwords in clear text, so `config` holds only a
    fixed list of keys, such as `topic.prefix` and `table.include.list`. No URL, query or stack trace is collected.

    A **route** is what one connector does with one topic. The edges are the routes', so that a topic depends only on
    its own table. A source's route is `derived_from` its table and `generates` its topic, and a sink's is the reverse.

    | Connector | The other end of a topic |
    |---|---|
    | Debezium for PostgreSQL, MySQL, MariaDB, SQL Server, Oracle | The table that the topic is named after. |
    | Confluent's JDBC source | The same, or the tables of its `query`. |
    | Confluent's and Debezium's JDBC sinks | The table of `table.name.format` or `collection.name.format`. |
    | Confluent's S3 sink | The `files` table at `s3.bucket.name/topics.dir/TOPIC`. |
    | Snowflake's sink | The table of `snowflake.topic2table.map`, or the one that it names after the topic. |
    | BigQuery's sink | The table of `topic2TableMap`, or the one that it names after the topic. |

    `warehouses` needs an entry for the service `kafka`, with the `kafka` recipe's scope, and one for each database.
    An entry's `connection` is a connector's name, the database's `host:port` as the connector has it, or the id of the
    Kafka cluster. Where a config provider such as `${env:URL}` hides a URL, name the connector and give `database`.
    A JDBC table that is named without a schema is taken to be in the entry's `schema`, or else in the default one.

    ### What is left unknown

    Columns keep their names, inside `after` while they are in Debezium's envelope. `ExtractNewRecordState`,
    `RegexRouter`, `ByLogicalTableRouter`, `Filter`, `TopicNameMatches`, and transforms that only add or cast fields are
    followed. A route's column lineage is unknown if its connector drops, renames or masks columns, as with
    `column.exclude.list` or `ReplaceField`, or puts each message into one column.

    A connector's lineage is unknown, and a warning says why, if:

    - its class or one of its transforms is any other. Its routes then have only their topics;
    - it has `topics.regex`, or its `table.include.list` is missing or has a wildcard. Connect shows only the topics
      that were used, so those are linked and there may be more. Behind a router, only listed tables are linked;
    - a pattern needs more than RE2 supports, such as a look-ahead.

    `removals` keeps the routes of such a connector until the connector is deleted.

    ### Access

    It calls `GET /`, `GET /connectors` and `GET /connectors/NAME/topics`, and needs Kafka 2.5 or later. Connect has no
    login by default; give `username` and `password`, or `headers`, if yours has one. Confluent Cloud's managed
    connectors have another API, and are not supported.
    """

    tags = ("kafka", "stream", "lineage")
    tested_against = (
        "a real Kafka Connect 4.3 with Debezium 3.6's PostgreSQL source, and a stand-in for Debezium's JDBC sink that"
        " uses its naming code. For the other connectors, a fake, with rules taken from their source code or manuals"
    )
    entities = {
        "connector": "urn:kafka_connect:{scope}:connector:{name}",
        "route": "urn:kafka_connect:{scope}:route:{connector}/{topic}",
    }
    roles = {"connector": "job", "route": "job"}
    edges = {"derived_from": "route → table or topic", "generates": "route → topic or table"}

    class Config(RestConfig):
        username = fields.String(metadata={"doc": "For basic authentication."})
        password = Secret(metadata={"doc": "Its password."})
        include, exclude = selection_fields("connectors")  # type: ignore[assignment]
        warehouses = warehouses_field()
        logins = [("username", "password"), ("host",)]  # Most need no login.

    def auth(self) -> Auth | None:
        return Basic(self.config["username"], self.config["password"]) if self.config.get("username") else None

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        if not (cluster := dig(api.get("/"), "kafka_cluster_id")):
            raise Permanent("`host` did not name its Kafka cluster; check that it is the REST API of Kafka Connect")
        kafka, warehouses = ToolConnection(str(cluster), "kafka"), Warehouses(ctx, self.config)
        for name, it in self._connectors(ctx, api).items():
            record = ctx.record(ctx.urn("connector", name), "connector", name, _properties(it))
            if it.plan.doubt:
                ctx.warn(f"the lineage of connector {name} is not fully known: {it.plan.doubt}")
                record.mark_unknown("lineage")
            yield record
            for _, route in sorted(it.plan.routes.items()):
                yield route_record(ctx, warehouses, kafka, name, it.is_source, route)

    def _connectors(self, ctx: Context, api: HttpClient) -> dict[str, _Connector]:
        """The sources come first, since a sink's columns depend on what fills its topics."""
        listed = _list(api)
        names = list(Selection(self.config, "connectors").filter(sorted(listed), str))
        found: dict[str, _Connector] = {}
        filled: dict[str, Route] = {}
        for name in sorted(names, key=lambda name: _is_sink(listed[name])):
            if not (config := map_in(dig(listed[name], "info.config"))):
                ctx.skip(f"connector {name}", "Connect did not give its config")
                continue
            settings, is_source, used = Settings(name, config), not _is_sink(listed[name]), _used_topics(api, name)
            try:
                plan = source_plan(settings, used) if is_source else sink_plan(settings, used, filled)
            except Unclear as error:
                plan = Plan({topic: Route(topic) for topic in used}, str(error))
            filled |= plan.routes if is_source else {}
            found[name] = _Connector(settings, map_in(dig(listed[name], "status")), is_source, plan)
        return found

    def covers(self, ctx: Context, urn: str) -> bool:
        return Selection(self.config, "connectors").allows(connector_of(ctx, urn))

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        with self.connect(ctx) as api:
            connectors = self._connectors(ctx, api)
        for urn in missing:
            if (it := connectors.get(connector_of(ctx, urn))) and it.plan.doubt:
                missing.keep(urn, "Connect does not show all the topics of these routes' connectors")


def _list(api: HttpClient) -> JsonObject:
    """Connect has no paging. It leaves out of the expanded list a connector whose state it cannot tell yet."""
    names = api.get_list("/connectors")
    if not isinstance(expanded := api.get("/connectors?expand=info&expand=status"), dict):
        raise Permanent("this Kafka Connect cannot list its connectors with their configs; it must be 2.5 or later")
    return dict.fromkeys(names) | expanded


def _is_sink(connector: JsonObject | None) -> bool:
    """The type is `unknown` where the worker that answers lacks the class. Only a sink has these keys."""
    type, config = dig(connector, "info.type"), map_in(dig(connector, "info.config"))
    return type == "sink" or (type != "source" and bool(config.get("topics") or config.get("topics.regex")))


def _used_topics(api: HttpClient, name: str) -> list[str]:
    with api.or_skip(f"the topics of connector {name}"), api.unless_hidden(f"connector {name} shows no topics"):
        reply = map_in(api.get(f"/connectors/{quote(name, safe='')}/topics"))
        return sorted(texts_in(map_in(reply.get(name)).get("topics")))
    return []


def _properties(connector: _Connector) -> JsonObject:
    values, status = connector.settings.values, connector.status
    has_failed = any(task.get("state") == "FAILED" for task in maps_in(status.get("tasks")))
    transforms = (values.get(f"transforms.{it.strip()}.type") for it in values.get("transforms", "").split(","))
    return {"class": values.get("connector.class"), "direction": "source" if connector.is_source else "sink"} | present(
        topics=sorted(connector.plan.routes),
        transforms=list(filter(None, transforms)),
        config={key: values[key] for key in PUBLIC_KEYS if key in values},
        profile=present(state="FAILED" if has_failed else dig(status, "connector.state")),
    )
