# Datasets with their schemas, keys, containers and lineage, written to DataHub.
name: postgres-to-datahub
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: datahub
    config:
      server: "{{ .datahub_url }}"
      token: "{{ .datahub_token }}"
      env: PROD
