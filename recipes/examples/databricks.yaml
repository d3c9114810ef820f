name: databricks
version: v1beta1
source:
  name: databricks
  scope: production
  config:
    host: https://example.cloud.databricks.com
    token: "{{ .databricks_token }}"
    include:
      databases: [main]
sinks:
  - name: console
