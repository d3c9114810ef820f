name: csv-to-console
version: v1beta1
source:
  name: csv
  scope: samples
  config:
    path: recipes/data
processors:
  - name: labels
    config:
      labels:
        environment: "{{ environment | default('demo') }}"
sinks:
  - name: console
