from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

from marshmallow import fields, validate

from meteor_tasks.extractors.kafka.admin import describe_topics, list_offsets, may_hide_topics, result
from meteor_tasks.extractors.kafka.registry import RegistryConfig, TopicSchemas, read_schemas
from meteor_tasks.plugin import (
    Context,
    Edge,
    Extractor,
    Gone,
    Missing,
    Part,
    Record,
    Rejected,
    Selection,
    Transient,
    chunks,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.clients import KafkaClient, KafkaConfig, brokers_field

_KINDS = ("topics", "consumer_groups")
_INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state", "__share_group_state", "_schemas")
_NAMED_CONFIGS = ("retention.ms", "cleanup.policy", "min.insync.replicas")
#: The states that librdkafka spells differently from Kafka.
_STATES = {"PREPARING_REBALANCING": "PreparingRebalance", "COMPLETING_REBALANCING": "CompletingRebalance"}
_SETTLED_STATES = ("STABLE", "EMPTY")
_HIDDEN_TOPICS = (
    "consumer groups have unknown lineage, since ACLs may hide some of their topics;"
    " grant Describe on the cluster and on all topics, or name each topic in include.topics"
)


class Kafka(Extractor):
    """Topics and consumer groups from a Kafka cluster, with columns from a Schema Registry.

    No message is read, and no group is joined.

    A **topic** has `number_of_partitions`, `replication_factor`, `retention_ms`, `cleanup_policy` and
    `min_insync_replicas`, and under `configs` every setting made on the topic itself. Kafka's own topics and
    `_schemas` are left out unless `include.topics` names them.

    With `schema_registry.url`, the latest version of the subject `TOPIC-value` gives `schema` (its subject,
    version, id and type) and `columns`, and that of `TOPIC-key` gives `key_schema` and `key_columns`. Avro
    and JSON Schema are read, with nested fields and references to other subjects; a type that contains
    itself is expanded once. Avro's types are spelt as `files` spells them, such as `bigint`, `timestamptz` and
    `array<struct<sku:string>>`. A schema may expand to 20,000 fields. A topic marks its columns as unknown if its
    schema is Protobuf, or if the registry denies its subject, which is also a warning.

    A **consumer group** has `state`, `protocol`, `protocol_type`, `num_members` and `members`. Its record
    holds a `consumed_by` edge from each topic that it is assigned or has committed an offset for. During a
    rebalance, Kafka shows no assignments, so the record marks its lineage as unknown. The client, librdkafka, does
    not list Kafka 4's share groups, or Streams groups that use the `streams` protocol, so they are not collected.

    The account needs `Describe` on topics and groups; without it, Kafka hides them. It needs `DescribeConfigs` on
    topics too, unless `topic_configs` is false. Before a topic or group that is no longer listed is removed, the
    brokers are asked about it by name. It is kept if they deny access. A group is also kept while it still has offsets,
    which is the case for a group that has moved to the `streams` protocol.

    Kafka also hides a group's offsets on a hidden topic. So groups mark their lineage as unknown, and catalogs keep
    their edges, unless the account provably sees every topic that the recipe asks for. To prove that, either grant
    `Describe` on all topics and on the cluster (to read the ACLs), or list only exact names in `include.topics`.

    `auth_config.sasl` logs in with a password (PLAIN or SCRAM), with a token from a file, with OAuth client
    credentials, or with IAM on Amazon MSK. Tokens are renewed during the run. MSK also needs `tls.enabled`.

    ```yaml
    sasl: {enabled: true, mechanism: AWS_MSK_IAM}
    ```

    ```yaml
    sasl:
      enabled: true
      mechanism: OAUTHBEARER
      token_url: https://login.example.com/oauth2/token
      client_id: metadata-reader
      client_secret: "{{ .kafka_client_secret }}"
    ```

    ### From Meteor

    - `consumed_by` runs from the topic to the group. Meteor's ran from the group to the topic; delete those edges from
      a catalog that holds them. Idle groups have edges too.
    - Configs that cannot be read fail the run. The topic is still delivered, with its properties marked unknown.
    - `__transaction_state` and `__share_group_state` are left out, and so are groups that are not consumers,
      such as those of Kafka Connect's workers.
    - `broker` may list several. TLS needs no client certificate, and SASL PLAIN and SCRAM work.
    - A `tls` or `sasl` section that has other keys must say whether it is `enabled`.
    """

    drivers = {"confluent_kafka": "meteor-tasks[kafka]"}
    tags = ("kafka", "stream")
    tested_against = (
        "a real Apache Kafka 2.3, with ACLs, TLS, client certificates, PLAIN, SCRAM and OAuth; Kafka 4's groups"
        " against a stand-in. The Schema Registry and OAuth's token endpoint are fakes. Not Amazon MSK: a stand-in"
        " checks the signature of its token"
    )
    entities = {
        "topic": "urn:kafka:{scope}:topic:{topic}",
        "consumer_group": "urn:kafka:{scope}:consumer_group:{group}",
    }
    edges = {"consumed_by": "topic → consumer_group"}

    class Config(KafkaConfig):
        broker = brokers_field()
        extract = fields.List(
            fields.String(validate=validate.OneOf(_KINDS)),
            metadata={"doc": "A list of what to read. Without it, both are read."},
        )
        include, exclude = selection_fields(*_KINDS)  # type: ignore[assignment]
        topic_configs = fields.Boolean(load_default=True, metadata={"doc": "Read each topic's settings."})
        schema_registry = fields.Nested(RegistryConfig)
        part_size = tuning_field("How many topics or groups one worker reads at a time.", 500, 10_000)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._kinds = [kind for kind in _KINDS if kind in (config.get("extract") or _KINDS)]
        self._selections = {kind: Selection(config, kind) for kind in _KINDS}

    def parts(self, ctx: Context) -> Iterator[Part]:
        with closing(self._connect(ctx)) as connection:
            listed = {
                kind: connection.topic_names() if kind == "topics" else self._group_names(ctx, connection)
                for kind in self._kinds
            }
        size = self.config["part_size"]
        for kind, names in listed.items():
            listed[kind] = [name for name in names if self._wants(kind, name)]
            self._selections[kind].require_matches()
        for kind, names in listed.items():
            yield from ({kind: some} for some in chunks(names, size))

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        with closing(self._connect(ctx)) as connection:
            if "topics" in part:
                yield from self._topics(ctx, connection, part["topics"])
            else:
                yield from self._groups(ctx, connection, part["consumer_groups"])

    def covers(self, ctx: Context, urn: str) -> bool:
        kind, name = ctx.split_urn(urn)
        return f"{kind}s" in self._kinds and self._wants(f"{kind}s", name)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        """Brokers check the ACLs first, so they answer "denied" for a hidden name, and never "unknown"."""
        size = self.config["part_size"]
        with closing(self._connect(ctx)) as connection:
            for kind, ask in (("topic", describe_topics), ("consumer_group", list_offsets)):
                prefix = ctx.urn(kind, "")
                names = [urn.removeprefix(prefix) for urn in missing if urn.startswith(prefix)]
                for some in chunks(names, size):
                    for name, future in ask(connection, some).items():
                        if reason := _reason_to_keep(ctx, connection, kind, future):
                            missing.keep(prefix + name, reason)

    def _wants(self, kind: str, name: str) -> bool:
        selection = self._selections[kind]
        is_internal = kind == "topics" and name in _INTERNAL_TOPICS
        return selection.allows(name) and (not is_internal or selection.names(name))

    def _connect(self, ctx: Context) -> KafkaClient[Any]:
        from confluent_kafka.admin import AdminClient

        return KafkaClient(ctx, AdminClient, self.config["broker"], self.config)

    def _group_names(self, ctx: Context, connection: KafkaClient[Any]) -> list[str]:
        listing = result(ctx, connection, connection.client.list_consumer_groups())
        # Each broker lists the groups that it coordinates, so one failure leaves the list short.
        for cause in listing.errors:
            if isinstance(error := connection.error(cause), Transient):
                raise error
            ctx.skip("the consumer groups of one broker", error)
        return sorted({group.group_id for group in listing.valid if group.group_id})

    def _topics(self, ctx: Context, connection: KafkaClient[Any], names: list[str]) -> Iterator[Record]:
        from confluent_kafka.admin import ConfigResource  # type: ignore[attr-defined]

        descriptions = describe_topics(connection, names)
        resources = {name: ConfigResource("topic", name) for name in names if self.config["topic_configs"]}
        configs = connection.client.describe_configs(list(resources.values())) if resources else {}
        schemas = read_schemas(ctx, self.config["schema_registry"], names) if "schema_registry" in self.config else {}
        for name in names:
            urn, properties = ctx.urn("topic", name), {}
            schema = schemas.get(name, TopicSchemas())
            try:
                properties = _layout(result(ctx, connection, descriptions[name]).partitions)
                if resources:
                    properties |= _settings(result(ctx, connection, configs[resources[name]]))
            except Gone:
                ctx.warn(f"topic {name} was deleted during the run", spare=urn)
                continue
            except Rejected as error:
                ctx.skip(f"the configs of topic {name}" if properties else f"topic {name}", error)
                schema.unknown.add("properties")
            if properties:
                yield ctx.record(urn, "topic", name, properties | schema.properties).mark_unknown(*schema.unknown)

    def _groups(self, ctx: Context, connection: KafkaClient[Any], names: list[str]) -> Iterator[Record]:
        descriptions = connection.client.describe_consumer_groups(names)
        offsets = list_offsets(connection, names)
        # Kafka leaves the offsets of a hidden topic out of its answer, and does not say so.
        sees_all = not may_hide_topics(
            ctx, connection, self.config["include"].get("topics", []), partial(self._wants, "topics")
        )
        for name in names:
            urn = ctx.urn("consumer_group", name)
            try:
                group = result(ctx, connection, descriptions[name])
                if group.state.name == "DEAD":
                    raise Gone
                committed = result(ctx, connection, offsets[name]).topic_partitions
            except Gone:
                ctx.warn(f"consumer group {name} was deleted during the run", spare=urn)
            except Rejected as error:
                ctx.skip(f"consumer group {name}", error)
            else:
                topics = {partition.topic for partition in committed if partition.offset >= 0}
                topics |= {each.topic for member in group.members for each in member.assignment.topic_partitions}
                wanted = [topic for topic in sorted(topics) if self._wants("topics", topic)]
                edges = [Edge("consumed_by", ctx.urn("topic", topic), urn) for topic in wanted]
                record = ctx.record(urn, "consumer_group", name, _group_properties(group), edges)
                is_complete = group.state.name in _SETTLED_STATES and not any(each.error for each in committed)
                ctx.warn_count(_HIDDEN_TOPICS, int(not sees_all))
                yield record if is_complete and sees_all else record.mark_unknown("lineage")


def _reason_to_keep(ctx: Context, connection: KafkaClient[Any], kind: str, future: Future[Any]) -> str | None:
    """`future` gives a topic's description, or a group's offsets."""
    try:
        found = result(ctx, connection, future)
    except Gone:
        return None
    except Rejected as error:
        return f"the {kind.replace('_', ' ')} could not be described: {error}"
    if kind == "topic":
        return "Kafka still describes the topic"
    if any(partition.offset >= 0 or partition.error for partition in found.topic_partitions):
        return "the group still has offsets; the client does not list one that uses Kafka 4's streams protocol"
    return None


def _layout(partitions: list[Any]) -> dict[str, Any]:
    layout = {"number_of_partitions": len(partitions)}
    if partitions and (replicas := min(partitions, key=lambda partition: partition.id).replicas):
        layout["replication_factor"] = len(replicas)
    return layout


def _settings(entries: dict[str, Any]) -> dict[str, Any]:
    from confluent_kafka.admin import ConfigSource  # type: ignore[attr-defined]

    shown = {name: entry for name, entry in sorted(entries.items()) if entry.value and not entry.is_sensitive}
    settings = {name.replace(".", "_"): shown[name].value for name in _NAMED_CONFIGS if name in shown}
    own = {n: e.value for n, e in shown.items() if ConfigSource(e.source) is ConfigSource.DYNAMIC_TOPIC_CONFIG}
    return settings | ({"configs": own} if own else {})


def _group_properties(group: Any) -> dict[str, Any]:
    members = [
        {"member_id": member.member_id, "client_id": member.client_id, "host": member.host}
        for member in sorted(group.members, key=lambda member: member.member_id)
    ]
    return {
        "state": _STATES.get(group.state.name, group.state.name.title()),
        "protocol": group.partition_assignor or "",
        "protocol_type": "" if group.is_simple_consumer_group else "consumer",
        "num_members": len(members),
        **({"members": members} if members else {}),
    }
