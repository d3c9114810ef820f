name: sql
version: v1beta1
source:
  name: sql
  scope: production
  config:
    connection_url: mssql+pymssql://catalog@localhost:1433/shop
    password: "{{ .sql_password }}"
    include:
      schemas: [dbo, sales]
sinks:
  - name: file
    config:
      path: sql.ndjson
      format: ndjson
