from typing import Any

from marshmallow import ValidationError, fields, validates, validates_schema

from meteor_tasks.plugin import HttpConfig, LocalPath, Secret, Sink, TextMap, Url, tuning_field
from meteor_tasks.sinks.openlineage.endpoint import OpenLineageEndpoint
from meteor_tasks.sinks.openlineage.events import ROLES
from meteor_tasks.sinks.openlineage.file import OpenLineageFile
from meteor_tasks.sinks.openlineage.names import UNSAFE_IN_NAMESPACE


class OpenLineage(Sink):
    """Sends datasets and their lineage as OpenLineage events, to an endpoint such as Marquez's or to a file.

    Our datasets join those of Spark, Airflow and dbt only if their namespaces are equal. A URN holds a scope and no
    host, so give `namespaces` an entry for each scope that the recipe collects or points at, in the form of
    OpenLineage's naming rules: `postgres://HOST:PORT`, `snowflake://ORGANIZATION-ACCOUNT`, `kafka://HOST:PORT`.
    BigQuery and `files` need none. Any other scope gets `SERVICE://SCOPE`, and its datasets are counted in a warning.

    | Record | In OpenLineage |
    |---|---|
    | Table, view, collection, index, topic, file | A dataset with its schema, description, owners, tags and size. |
    | View, query, procedure, dbt model, job, application | A job, and a COMPLETE run with column lineage. |
    | Dashboard, dbt exposure, consumer group | A job and a run that only read. |
    | dbt's test results and freshness | The `dataQualityAssertions` of the table, in a run of the job `NODE.tests`. |

    Other records and edges, such as users and foreign keys, are counted in a warning. So are labels, charts, tasks and
    counts of use. A source's other properties are not sent. Nested fields have dotted names.

    A run stands for one collection, not for one execution of the job. Its id comes from the id of the recipe's run, so
    a retry makes no second one. With `incremental`, a job gets a run only when it has changed. An Airflow DAG is
    therefore kept apart from the job that Airflow itself reports, unless `namespaces` maps its scope.

    ### With `url`

    Runs are sent after all of the recipe's datasets. With `removals: true`, a dataset that is gone gets the state DROP.
    Where a record marks its columns as `unknown`, its event leaves the schema alone.

    Marquez overwrites a dataset with whatever the latest event says about it, so the sink reads from it before it
    writes. It needs Marquez 0.43 or later, and a `token` that may read. In Marquez:

    - A description that a person or another tool wrote stays, and a run that names a dataset does not blank it.
    - Nothing is sent for a table or view that has not changed. The sink sees that in the namespace's list, which gives
      ten datasets with each request.
    - Other tools' facets and dbt's assertions are repeated in each new version of a dataset. Other tools' owners and
      tags stay beside ours.
    - A description, owner or tag that was removed from the source is removed.
    - A record with a NUL character, or with a field whose dotted name is over 255 characters, is refused at once.
    - A job whose lineage is `unknown` keeps the inputs and outputs that it has.
    - Column lineage to a table whose recipe has not run yet is counted in a warning, and each later run sends it again,
      even an incremental one.
    - With `removals: true`, a job that is gone is deleted.

    Any other consumer gets only what the records say. OpenLineage has no event that removes a job, so one that is gone
    is counted in a warning. OpenMetadata's receiver takes only runs: give it `dataset_events: false`.

    ### With `path`

    The file has one event per line: the datasets, and then the runs, which repeat those datasets' descriptions. It is
    written whole or not at all; an incomplete run writes `PATH.partial`. A file cannot know what its reader holds, so
    feed Marquez through `url`.
    """

    supports = ROLES
    tags = ("catalog", "lineage", "http", "file")
    tested_against = "OpenLineage's JSON Schemas and Python models, and a fake written from the source of Marquez 0.51"

    class Config(HttpConfig):
        url = Url(
            schemes=("http", "https"),
            metadata={"doc": "The endpoint for events.", "example": "https://marquez.example.com/api/v1/lineage"},
        )
        token = Secret(metadata={"doc": "A bearer token for `url`.", "example": "change-me"})
        path = LocalPath(metadata={"doc": "A file to write, in place of `url`. Its folder must exist."})
        namespaces = TextMap(
            load_default=dict,
            metadata={
                "doc": "The namespace for one `service:scope`, or for all scopes of a `service`.",
                "example": {"postgres:production": "postgres://db.example.com:5432"},
            },
        )
        dataset_events = fields.Boolean(load_default=True, metadata={"doc": "False sends only the runs."})
        concurrency = tuning_field("How many requests one batch sends at a time.", 8, 100)

        @validates("namespaces")
        def _plain_namespaces(self, namespaces: dict[str, str], **_: Any) -> None:
            for key, namespace in namespaces.items():
                if not namespace or UNSAFE_IN_NAMESPACE.search(namespace):
                    raise ValidationError({key: ["must be made of ASCII letters, digits and :/-_.@+"]})
                if ":" in namespace.partition("://")[2].rpartition("@")[0]:
                    raise ValidationError({key: ["must hold no user and password: it is a name, not a login"]})

        @validates_schema
        def _one_destination(self, data: dict[str, Any], **_: Any) -> None:
            if ("url" in data) == ("path" in data):
                raise ValidationError("give one of url and path", "url")

    @classmethod
    def create(cls, config: dict[str, Any]) -> Sink:
        return _File(config) if "path" in config else _Endpoint(config)


class _File(OpenLineageFile, OpenLineage):
    pass


class _Endpoint(OpenLineageEndpoint, OpenLineage):
    pass
