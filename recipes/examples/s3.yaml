# One object a run in S3, written with the worker's default AWS credentials.
name: postgres-to-s3
version: v1beta1
source:
  name: postgres
  scope: warehouse
  config:
    connection_url: "{{ .postgres_url }}"
sinks:
  - name: s3
    config:
      bucket_url: s3://metadata/daily
      region: us-east-1
      object_prefix: warehouse
