name: application_yaml
version: v1beta1
source:
  name: application_yaml
  scope: production
  config:
    file: ./application.yaml
    env_prefix: CI
sinks:
  - name: console
