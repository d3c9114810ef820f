"""One row for each plugin. Each module is a case."""
