name: grafana
version: v1beta1
source:
  name: grafana
  scope: bi
  config:
    base_url: "{{ .grafana_url }}"
    api_key: "{{ .grafana_token }}"
    extract: [dashboards, datasources, users]
    warehouses:
      - connection: Shop
        service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: grafana.ndjson
      format: ndjson
