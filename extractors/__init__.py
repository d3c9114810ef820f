"""The built-in extractors. Import them as `meteor_tasks.extractors`."""
