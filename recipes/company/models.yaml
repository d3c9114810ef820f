name: models
version: v1beta1
source:
  name: dbt
  scope: sample
  config:
    manifest: recipes/company/data/manifest.json
    catalog: recipes/company/data/catalog.json
    run_results: recipes/company/data/run_results.json
    warehouses:
      - service: duckdb
        scope: sample
sinks:
  - name: catalog
    config:
      path: sample/catalog.db
