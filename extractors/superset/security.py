"""Row-level security: Superset adds a rule's clause to each query of the rule's datasets."""

import re

from meteor_tasks.extractors.superset.datasets import Dataset
from meteor_tasks.extractors.superset.paging import all_items
from meteor_tasks.plugin.dashboards import Reading
from meteor_tasks.plugin.http import JsonObject

_RULES = "/api/v1/rowlevelsecurity/"
_HIDDEN = "no edge has `uses`, since rules may use any column; give the account `can read on Row Level Security`"


def security_clauses(reading: Reading, dataset: Dataset) -> list[str] | None:
    """The clauses of a dataset's rules, whichever roles they are for. None unless they are all known."""
    if (rules := reading.memo.get(_RULES, lambda: _rules(reading))) is None:
        return None
    return reading.memo.get((_RULES, dataset.id), lambda: _clauses(rules, dataset))


def _clauses(rules: list[JsonObject], dataset: Dataset) -> list[str] | None:
    clauses, sql = [], (dataset.sql or "").lower()
    for rule in rules:
        for table in rule["tables"]:
            if table["id"] == dataset.id:
                clauses.append(rule["clause"])
            elif (name := table["table_name"].lower()) in sql and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql):
                return None  # Superset also puts a table's rules inside the SQL of a virtual dataset that reads it.
    return clauses


def _rules(reading: Reading) -> list[JsonObject] | None:
    with reading.api.or_skip("the rules of row-level security"), reading.api.unless_hidden(_HIDDEN):
        return all_items(reading.api, _RULES, "name")
    return None
