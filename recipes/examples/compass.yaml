# Tables, views and the edges between them, written to Compass.
name: postgres-to-compass
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: compass
    config:
      host: "{{ .compass_url }}"
      headers:
        x-namespace: default
