name: elastic
version: v1beta1
source:
  name: elastic
  scope: production
  config:
    host: "{{ .elastic_url }}"
    user: meteor
    password: "{{ .elastic_password }}"
    exclude:
      indices: ["filebeat-*"]
sinks:
  - name: console
