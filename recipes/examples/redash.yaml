name: redash
version: v1beta1
source:
  name: redash
  scope: bi
  config:
    base_url: "{{ .redash_url }}"
    api_key: "{{ .redash_api_key }}"
    warehouses:
      - connection: Shop
        database: shop
        service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: redash.ndjson
      format: ndjson
