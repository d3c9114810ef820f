# Tables with their columns, keys and lineage, written to the service that OpenMetadata's own connector used to fill.
name: postgres-to-openmetadata
version: v1beta1
incremental: true
removals: true
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: openmetadata
    config:
      host: "{{ .openmetadata_url }}"
      token: "{{ .openmetadata_token }}"
      services:
        "postgres:warehouse": warehouse
