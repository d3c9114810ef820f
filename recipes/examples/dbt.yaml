name: dbt
version: v1beta1
source:
  name: dbt
  scope: analytics
  config:
    manifest: target/manifest.json
    catalog: target/catalog.json
    column_lineage: true
    warehouses:
      - service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: dbt.ndjson
      format: ndjson
