from meteor_tasks.extractors.sql.extractor import Sql

__all__ = ["Sql"]
