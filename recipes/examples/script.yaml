# Marks the columns whose names suggest personal data.
name: mark-personal-data
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
processors:
  - name: script
    config:
      engine: tengo
      script: |
        text := import("text")
        for column in entity.properties.columns {
          if text.re_match(`(?i)email|phone|address`, column.name) {
            column.pii = true
          }
        }
sinks:
  - name: console
