# One blob a run in Azure Blob Storage.
name: postgres-to-azure-blob
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: azure_blob
    config:
      storage_account_url: "{{ .azure_url }}"
      account_key: "{{ .azure_key }}"
      container_name: metadata
      object_prefix: daily/warehouse
