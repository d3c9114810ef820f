# An Avro schema for each table, in a Stencil namespace.
name: postgres-to-stencil
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: stencil
    config:
      host: "{{ .stencil_url }}"
      namespace_id: warehouse
      format: avro
