# One object a run in Cloud Storage, written with the worker's default Google credentials.
name: postgres-to-gcs
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: gcs
    config:
      url: gcs://metadata/daily
      object_prefix: warehouse
