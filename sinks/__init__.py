"""The built-in sinks. Import them as `meteor_tasks.sinks`."""
