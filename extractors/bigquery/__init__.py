from meteor_tasks.extractors.bigquery.extractor import BigQuery

__all__ = ["BigQuery"]
