name: openapi
version: v1beta1
source:
  name: openapi
  scope: production
  config:
    source: ./specs/**/*.yaml
sinks:
  - name: console
