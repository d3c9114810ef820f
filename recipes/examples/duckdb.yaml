name: duckdb
version: v1beta1
source:
  name: duckdb
  scope: analytics
  config:
    path: shop.duckdb
    exclude:
      schemas: [scratch]
sinks:
  - name: console
