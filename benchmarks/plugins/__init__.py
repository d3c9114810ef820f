"""One row for each plugin, and for each command."""

_MODULES = [
    *("apis", "bigquery", "dagster", "databases", "databricks", "dbt", "fivetran", "kafka_connect", "lakes", "looker"),
    *("local_files", "openlineage", "powerbi", "redshift", "snowflake", "stores", "tableau", "sinks", "commands"),
]
#: Each case, as `module:function`.
CASES = [f"{name}:{name}" for name in _MODULES]
CASES += ["sinks:processors", "sinks:file_formats", "databases:database_ratios"]
