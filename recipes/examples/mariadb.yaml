name: mariadb
version: v1beta1
source:
  name: mariadb
  scope: production
  config:
    connection_url: "{{ .mariadb_url }}"
    exclude:
      tables: [shop.tmp_*]
sinks:
  - name: file
    config:
      path: mariadb.ndjson
      format: ndjson
