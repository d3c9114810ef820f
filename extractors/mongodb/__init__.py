from meteor_tasks.extractors.mongodb.extractor import MongoDb

__all__ = ["MongoDb"]
