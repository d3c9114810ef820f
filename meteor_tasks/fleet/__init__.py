"""Runs recipes on Celery workers: all that knows Celery or Redis."""
