"""What each type of entity is to a catalog. Sinks and questions go by the role, so a new source edits none of them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

Role = Literal[
    "dataset", "semantic_model", "table_model", "table_source", "query", "procedure", "job", "consumer", "dashboard",
    "chart", "person", "team", "document", "other",
]  # fmt: skip

MEANINGS: dict[Role, str] = {
    "dataset": "Holds data, and may have columns: a table, view, topic, index or file.",
    "semantic_model": "Offers fields and measures to dashboards, and holds no data. Sinks write it as a dataset.",
    "table_model": "Builds one table, which it `generates`, and describes it, as a dbt model does.",
    "table_source": "Describes one table, which it is `derived_from`, as a dbt source does.",
    "query": "A logged statement that fills tables.",
    "procedure": "A routine that is stored in a database.",
    "job": "A scheduled job or an application, which reads and fills datasets.",
    "consumer": "Reads a stream all the time.",
    "dashboard": "Shows data to people, and may have `charts`.",
    "chart": "One chart. Those on a dashboard are in its `charts`, and have no record of their own.",
    "person": "A user, who may own things.",
    "team": "A group of users, which may own things.",
    "document": "A page that people wrote.",
    "other": "Anything else. It can be searched, and the catalog sinks skip it.",
}
#: Those that every catalog sink writes. People and teams reach a catalog as the owners of these.
CATALOG_ROLES: frozenset[Role] = frozenset(
    ("dataset", "semantic_model", "table_model", "table_source", "query", "procedure", "job", "dashboard")
)

#: The role of a type that has one of these names, unless its extractor declares another.
USUAL_ROLES: dict[str, Role] = {
    **dict.fromkeys(("table", "collection", "index", "topic", "file"), "dataset"),
    **dict.fromkeys(("dashboard", "workbook", "exposure"), "dashboard"),
    **dict.fromkeys(("job", "application"), "job"),
    **dict.fromkeys(("team", "group"), "team"),
    "query": "query",
    "procedure": "procedure",
    "consumer_group": "consumer",
    "chart": "chart",
    "user": "person",
    "document": "document",
}

_KIND_IN_A_PATTERN = re.compile(r"urn:[^:]+:[^:]+:(\w+):")
_adopted: dict[str, dict[str, Role]] = {}


def declared_roles(entities: Mapping[str, str], roles: Mapping[str, Role]) -> dict[str, Role]:
    """From an extractor's `entities` and `roles`: by each type, and by the word that stands for it in URNs."""
    declared: dict[str, Role] = dict(roles)
    for type, pattern in entities.items():
        kind = found[1] if (found := _KIND_IN_A_PATTERN.match(pattern)) else type
        if type != "*":
            declared[type] = declared[kind] = roles.get(type) or USUAL_ROLES.get(type) or USUAL_ROLES.get(kind, "other")
    return declared


def adopt_roles(service: str, roles: Mapping[str, Role]) -> None:
    """Take a service's roles from a run, since a worker that runs its sink may lack its extractor.

    They are added to those that are known, since extractors such as `sql` and `postgres` share a service.
    """
    _adopted.setdefault(service, {}).update(roles)


def roles_of(service: str) -> Mapping[str, Role]:
    return {**_installed_roles(service), **_adopted.get(service, {})}


def role_of(service: str, type: str) -> Role:
    """`type` is an entity's type, or the word for it in its URN."""
    # A run's own types come first, so that its sinks need not import an extractor.
    return _adopted.get(service, {}).get(type) or _installed_roles(service).get(type) or USUAL_ROLES.get(type, "other")


@cache
def _installed_roles(service: str) -> Mapping[str, Role]:
    """Those of the extractor that is named as the service."""
    # `meteor lint` reports a plugin that cannot be imported. Here it only leaves the usual roles.
    with suppress(Exception):
        extractor = _extractors()[service].load()
        return declared_roles(extractor.entities, extractor.roles)
    return {}


@cache
def _extractors() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow to import, and a catalog has its records' roles

    return entry_points(group="meteor_tasks.extractors")
