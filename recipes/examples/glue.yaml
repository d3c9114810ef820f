name: glue
version: v1beta1
source:
  name: glue
  scope: production
  config:
    region: us-east-1
    exclude:
      databases: ["tmp_*"]
sinks:
  - name: console
