from meteor_tasks.extractors.snowflake.extractor import Snowflake

__all__ = ["Snowflake"]
