"""The kit of connections that extractors and sinks share."""

from meteor_tasks.plugin.clients.aws import AwsConfig, aws_client, aws_code, aws_error
from meteor_tasks.plugin.clients.google import (
    DelegatedAuth,
    GoogleAuth,
    GoogleConfig,
    credentials,
    credentials_for,
    google_errors,
    project_field,
)
from meteor_tasks.plugin.clients.kafka import KafkaClient, KafkaConfig, brokers_field
from meteor_tasks.plugin.clients.rds import RdsConfig, RdsLogin
from meteor_tasks.plugin.clients.urls import mask_urls

__all__ = [
    "AwsConfig",
    "DelegatedAuth",
    "GoogleAuth",
    "GoogleConfig",
    "KafkaClient",
    "KafkaConfig",
    "RdsConfig",
    "RdsLogin",
    "aws_client",
    "aws_code",
    "aws_error",
    "brokers_field",
    "credentials",
    "credentials_for",
    "google_errors",
    "mask_urls",
    "project_field",
]
