name: shop
version: v1beta1
source:
  name: duckdb
  scope: sample
  config:
    path: sample/shop.duckdb
processors:
  - name: classify
  - name: annotate
    config:
      path: recipes/company/data/annotations.yaml
sinks:
  - name: catalog
    config:
      path: sample/catalog.db
      rules: recipes/company/data/rules.yaml
