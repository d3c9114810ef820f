name: bigquery
version: v1beta1
source:
  name: bigquery
  scope: production
  config:
    project_id: my-project
    # Without service_account_base64 or service_account_json, the default credentials are used.
    exclude:
      datasets: ["tmp_*"]
      labels:
        catalog: hidden
sinks:
  - name: console
