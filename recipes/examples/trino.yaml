name: trino
version: v1beta1
source:
  name: trino
  scope: production
  config:
    connection_url: https://catalog@localhost:8443
    password: "{{ .trino_password }}"
    exclude:
      catalogs: [tpch, tpcds]
    warehouses:
      - connection: lake
        service: glue
        scope: production
sinks:
  - name: console
