name: dbt
version: v1beta1
source:
  name: dbt
  scope: analytics
  config:
    manifest: target/manifest.json
    catalog: target/catalog.json
    # `dbt docs generate` overwrites target/run_results.json, so this is a copy made after `dbt build`.
    run_results: build/run_results.json
    sources: target/sources.json
    warehouses:
      - service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: dbt.ndjson
      format: ndjson
