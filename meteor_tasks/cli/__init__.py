"""The commands `meteor` and `meteor-dispatch`.

Each command imports what it needs when it runs, so that `--help` and small runs start quickly.
"""

from meteor_tasks.cli import about, authoring, catalog, fleet, questions  # noqa: F401 - Each adds its commands.
from meteor_tasks.cli.common import meteor
from meteor_tasks.cli.running import dispatch

__all__ = ["dispatch", "meteor"]
