name: mongodb
version: v1beta1
source:
  name: mongodb
  scope: production
  config:
    connection_url: "{{ .mongodb_url }}"
    exclude:
      collections: ["tmp_*"]
sinks:
  - name: console
