name: shop
version: v1beta1
schedule: "* * * * *"
source:
  name: postgres
  scope: sample
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: catalog
    config:
      path: output/catalog.db
      keep_days: 30
