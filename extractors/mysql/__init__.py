from meteor_tasks.extractors.mysql.extractor import MariaDb, MySql

__all__ = ["MariaDb", "MySql"]
