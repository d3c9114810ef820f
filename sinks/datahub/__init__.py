from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.plugin import HttpConfig, LocalPath, Secret, Sink, TextMap, Url
from meteor_tasks.sinks.datahub.file import DataHubFile
from meteor_tasks.sinks.datahub.rest import DataHubRest

_ENVIRONMENTS = "PROD DEV TEST QA UAT EI PRE STG NON_PROD CORP RVW PRD TST SIT SBX SANDBOX CERT"


class DataHub(Sink):
    """Writes datasets and dashboards to DataHub, through its REST API or as a file for its `file` source.

    Entities get the URNs that DataHub's own sources give them, so this sink can replace such a source. Set `env` and
    `platform_instances` as that source had them. A recipe's scope is no part of a DataHub URN: give two servers
    that have a database of the same name an instance each, or they overwrite each other.

    | Record | In DataHub |
    |---|---|
    | Table, view, collection, index, topic, CSV file | A dataset with its schema, keys, view SQL and containers. |
    | dbt model, source, seed, snapshot | A dataset of the platform `dbt`, upstream of the table that it builds. |
    | Dashboard, dbt exposure | A dashboard. Its `charts` are charts, which point straight at their tables. |
    | `derived_from`, `generates` | Lineage, with columns where the source has `column_lineage`. |
    | `references` | Foreign keys. |
    | `owned_by` | An owner, by e-mail address or dbt's name for them. Users themselves are not written. |
    | Labels and plain properties | Custom properties. |

    Other records and edges are counted in a warning, and so is a dashboard's owner whose address is not known.
    Nested fields have dotted paths, not DataHub's `[version=2.0]` ones. BigQuery's date shards are not folded into
    one dataset. DataHub joins names with bare dots, so the tables `a.b`.`c` and `a`.`b.c` are one dataset there.

    ### With `server`

    It needs a DataHub that serves `/openapi/v3`, and a token that may read and edit entities. A record counts as
    delivered when DataHub has stored it. A URN may be 512 bytes long.

    Lineage and owners are read first. The entries that this sink wrote are replaced, and those of people and
    other sources stay. So an upstream that a record no longer names goes, with or without `removals`, and also
    when its SQL could not be parsed. An edit made in the instant between the read and the write is lost.

    With `removals: true`, a dataset or dashboard that is gone gets the status `removed`. Containers and charts
    stay, and so does a dbt node that has no edge to a table, since its URN is then not known.

    ### With `path`

    The file is one JSON array of change proposals. It is written whole or not at all; an incomplete run writes
    `PATH.partial`. A file cannot read what DataHub holds, so:

    - It replaces all the lineage of views, dbt nodes, dashboards, charts and whatever else names an upstream, as
      DataHub's own sources do. The lineage of other tables is only added to.
    - Owners are added and never taken away, and nothing is marked as removed.
    """

    tags = ("catalog", "http", "file")
    tested_against = "DataHub's own package and its postgres source; the REST API against a fake only"

    class Config(HttpConfig):
        server = Url(
            schemes=("http", "https"),
            metadata={"doc": "DataHub's metadata service (GMS).", "example": "https://datahub.example.com/api/gms"},
        )
        token = Secret(metadata={"doc": "An access token for `server`.", "example": "change-me"})
        path = LocalPath(metadata={"doc": "A file to write, in place of `server`. Its folder must exist."})
        env = fields.String(
            load_default="PROD",
            validate=validate.OneOf(_ENVIRONMENTS.split()),
            metadata={"doc": "The environment in dataset URNs.", "example": "PROD"},
        )
        platform_instances = TextMap(
            load_default=dict,
            metadata={"doc": "DataHub's `platform_instance` for a `platform`, or for one `platform:scope`."},
        )
        lowercase_platforms = fields.List(
            fields.String(),
            load_default=lambda: ["snowflake", "dbt"],
            metadata={"doc": "The platforms whose source had `convert_urns_to_lowercase`."},
        )
        concurrency = fields.Integer(
            load_default=4,
            validate=validate.Range(1, 100),
            metadata={"doc": "Requests at a time for one batch.", "tuning": True},
        )

        @validates_schema
        def _one_destination(self, data: dict[str, Any], **_: Any) -> None:
            if ("server" in data) == ("path" in data):
                raise ValidationError("give one of server and path", "server")

    @classmethod
    def create(cls, config: dict[str, Any]) -> Sink:
        return _File(config) if "path" in config else _Rest(config)


class _File(DataHubFile, DataHub):
    pass


class _Rest(DataHubRest, DataHub):
    pass
