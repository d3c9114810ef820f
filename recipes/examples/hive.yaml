name: hive
version: v1beta1
source:
  name: hive
  scope: production
  config:
    uri: thrift://metastore:9083
    # What Trino and Spark call this metastore in the views that they store there.
    catalog_names: [lake, spark_catalog]
sinks:
  - name: console
