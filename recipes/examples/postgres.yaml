name: postgres
version: v1beta1
source:
  name: postgres
  scope: production
  config:
    connection_url: "{{ .postgres_url }}"
    exclude:
      schemas: [tmp_*]
sinks:
  - name: file
    config:
      path: postgres.ndjson
      format: ndjson
