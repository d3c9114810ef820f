"""The built-in processors. Import them as `meteor_tasks.processors`."""
