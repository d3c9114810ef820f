name: superset
version: v1beta1
source:
  name: superset
  scope: bi
  config:
    host: "{{ .superset_url }}"
    username: meteor
    password: "{{ .superset_password }}"
    warehouses:
      - connection: Shop
        service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: superset.ndjson
      format: ndjson
