name: redshift
version: v1beta1
source:
  name: redshift
  scope: production
  config:
    # Or cluster_id for a provisioned cluster, or connection_url to do without the Data API.
    workgroup_name: analytics
    db_name: dev
    aws_region: us-east-1
    exclude:
      schemas: ["scratch_*"]
sinks:
  - name: console
