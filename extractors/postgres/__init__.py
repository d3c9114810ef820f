from meteor_tasks.extractors.postgres.extractor import Postgres

__all__ = ["Postgres"]
