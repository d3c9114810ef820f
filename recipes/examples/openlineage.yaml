# Datasets and the lineage of views, sent to Marquez under the names that Spark, Airflow and dbt give them.
name: postgres-to-openlineage
version: v1beta1
incremental: true
removals: true
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: openlineage
    config:
      url: "{{ .marquez_url }}/api/v1/lineage"
      namespaces:
        "postgres:warehouse": postgres://db.example.com:5432
