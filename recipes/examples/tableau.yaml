name: tableau
version: v1beta1
source:
  name: tableau
  scope: bi
  config:
    host: "{{ .tableau_url }}"
    version: "3.22"
    sitename: shop
    token_name: meteor
    token_secret: "{{ .tableau_token }}"
    warehouses:
      - connection: db.example.com
        service: postgres
        scope: production
sinks:
  - name: file
    config:
      path: tableau.ndjson
      format: ndjson
