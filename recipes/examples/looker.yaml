name: looker
version: v1beta1
source:
  name: looker
  scope: bi
  config:
    path: lookml
    # Without these three, only the project's files are read.
    host: "{{ .looker_url }}"
    client_id: "{{ .looker_client_id }}"
    client_secret: "{{ .looker_client_secret }}"
    warehouses:
      - connection: warehouse
        database: ANALYTICS
        service: snowflake
        scope: warehouse
sinks:
  - name: file
    config:
      path: looker.ndjson
      format: ndjson
