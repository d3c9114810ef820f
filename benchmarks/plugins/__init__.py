"""One row for each plugin, and for each command."""

_MODULES = (
    *("apis", "bigquery", "dagster", "databricks", "dbt", "fivetran", "kafka_connect", "local_files", "looker"),
    *(
        "openlineage",
        "powerbi",
        "redshift",
        "snowflake",
        "stores",
        "tableau",
        "databases",
        "lakes",
        "sinks",
        "commands",
    ),
)
#: Each case, as `module:function`.
CASES = [
    *(f"{name}:{name}" for name in _MODULES),
    "sinks:processors",
    "sinks:file_formats",
    "databases:database_ratios",
]
