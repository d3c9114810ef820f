name: clickhouse
version: v1beta1
source:
  name: clickhouse
  scope: production
  config:
    connection_url: "{{ .clickhouse_url }}"
    exclude:
      databases: [scratch]
sinks:
  - name: console
