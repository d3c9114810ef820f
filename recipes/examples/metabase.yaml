name: metabase
version: v1beta1
source:
  name: metabase
  scope: bi
  config:
    host: "{{ .metabase_url }}"
    api_key: "{{ .metabase_api_key }}"
    warehouses:
      - connection: Shop
        database: shop
        service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: metabase.ndjson
      format: ndjson
