"""The kit for dashboard tools. A tool subclasses `DashboardExtractor`, and defines `list` and `read`.

One whose charts also exist outside its dashboards subclasses `ChartsExtractor`.
"""

from meteor_tasks.plugin.dashboards.charts import ChartsConfig, ChartsExtractor
from meteor_tasks.plugin.dashboards.extractor import (
    Ask,
    DashboardConfig,
    DashboardExtractor,
    dashboards_per_part_field,
    known_form,
)
from meteor_tasks.plugin.dashboards.inputs import Inputs, SqlColumns, Use, Used, by_urn
from meteor_tasks.plugin.dashboards.model import Chart, Dashboard, Listed, Owner
from meteor_tasks.plugin.dashboards.reading import SUBQUERY, Describe, Reading, Uncertain, only

__all__ = [
    "SUBQUERY",
    "Ask",
    "Chart",
    "ChartsConfig",
    "ChartsExtractor",
    "Dashboard",
    "DashboardConfig",
    "DashboardExtractor",
    "Describe",
    "Inputs",
    "Listed",
    "Owner",
    "Reading",
    "SqlColumns",
    "Uncertain",
    "Use",
    "Used",
    "by_urn",
    "dashboards_per_part_field",
    "known_form",
    "only",
]
