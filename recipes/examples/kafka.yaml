name: kafka
version: v1beta1
source:
  name: kafka
  scope: production
  config:
    broker: kafka-1.example.com:9093, kafka-2.example.com:9093
    auth_config:
      tls:
        enabled: true
      sasl:
        enabled: true
        mechanism: SCRAM-SHA-512
        username: metadata-reader
        password: "{{ .kafka_password }}"
    schema_registry:
      url: https://schemas.example.com
    exclude:
      topics: ["*-changelog", "*-repartition"]
sinks:
  - name: console
