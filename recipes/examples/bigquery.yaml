name: bigquery
version: v1beta1
source:
  name: bigquery
  scope: production
  config:
    project_id: my-project
    service_account_base64: "{{ .google_key_base64 }}"
    column_lineage: true
    exclude:
      datasets: ["tmp_*"]
      labels:
        catalog: hidden
sinks:
  - name: console
