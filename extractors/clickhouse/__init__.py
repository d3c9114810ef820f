from meteor_tasks.extractors.clickhouse.extractor import ClickHouse

__all__ = ["ClickHouse"]
