name: csv
version: v1beta1
source:
  name: csv
  scope: exports
  config:
    path: ./data
sinks:
  - name: console
