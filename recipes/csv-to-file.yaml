name: csv-to-file
version: v1beta1
source:
  name: csv
  scope: samples
  config:
    path: recipes/data
processors:
  - name: enrich
    config:
      attributes:
        team: data-platform
        tier: 1
sinks:
  - name: file
    config:
      path: catalog.ndjson
