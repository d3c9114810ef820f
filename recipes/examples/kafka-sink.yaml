name: kafka-sink
version: v1beta1
source:
  name: postgres
  scope: production
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: kafka
    config:
      brokers: localhost:9092
      topic: metadata
      key_path: .Urn
