name: mysql
version: v1beta1
source:
  name: mysql
  scope: production
  config:
    connection_url: "{{ .mysql_url }}"
    exclude:
      tables: [shop.tmp_*]
sinks:
  - name: file
    config:
      path: mysql.ndjson
      format: ndjson
