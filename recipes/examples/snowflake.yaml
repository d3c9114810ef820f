name: snowflake
version: v1beta1
source:
  name: snowflake
  scope: production
  config:
    connection_url: "{{ .snowflake_url }}"
    include:
      databases: [ANALYTICS]
sinks:
  - name: console
