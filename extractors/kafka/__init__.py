from meteor_tasks.extractors.kafka.extractor import Kafka

__all__ = ["Kafka"]
