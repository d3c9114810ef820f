"""The properties and owners of a node's entity."""

import re
from datetime import datetime
from typing import Any

from meteor_tasks.extractors.dbt.artifacts import SEMANTIC_KINDS, Node, Project, kind_of, section, setting
from meteor_tasks.extractors.dbt.results import Outcomes
from meteor_tasks.plugin import is_credential, present, stamp

_JINJA = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
#: `name = 'value'`, `'name': 'value'`, or the default of `env_var('name', 'value')`.
_GIVEN = re.compile(
    r"""((?:(?<=var\()\s*['"](\w+)['"]\s*,(?:\s*default\s*=)?|\b(\w+)['"]?\s*[=:])\s*)('[^']*'|"[^"]*")"""
)


def properties(project: Project, outcomes: Outcomes, id: str) -> dict[str, Any]:
    node = project.nodes[id]
    if kind_of(id) == "exposure":
        always, optional = {"exposure_type": node.get("type")}, ["label", "maturity", "url"]
    elif kind_of(id) in SEMANTIC_KINDS:
        always, optional = {}, ["label", "group"]
    else:
        always = {"database": node.get("database"), "schema": node.get("schema")}
        if kind_of(id) == "source":
            always["source_name"], optional = node.get("source_name"), ["identifier", "loader"]
        else:
            always |= {"materialization": section(node, "config").get("materialized"), "sql_path": node.get("path")}
            optional = ["alias", "language", "version", "access", "group"]
    return {key: value or "" for key, value in always.items()} | present(
        adapter="database" in always and project.adapter,
        sql=_sql(node),
        **{key: setting(node, key) for key in optional},
        tags=_tags(node),
        meta=_meta(node),
        columns=_columns(project, id),
        tests=[_test(project.nodes[test], outcomes.tests.of(test)) for test in project.tests.get(id, ())],
        freshness=outcomes.freshness.of(id).get("status"),
        profile=_profile(project, outcomes, id),
    )


def owners(project: Project, id: str) -> dict[str, Node]:
    """Each owner's id, with what else is known of them. `meta.owner` takes priority over the owner of the
    node's group.
    """
    node = project.nodes[id]
    owner = _meta(node).get("owner") or section(node, "source_meta").get("owner") or node.get("owner")
    owner = owner or project.groups.get(setting(node, "group"), {}).get("owner")
    found: dict[str, Node] = {}
    for one in _listed(owner):
        person = one if isinstance(one, dict) else {"email" if "@" in str(one)[1:] else "name": one}
        for key in _listed(person.get("email") or person.get("name")):
            if isinstance(key, str) and key.strip():
                found[key] = present(name=person.get("name"), email=person.get("email") and key)
    return found


def _sql(node: Node) -> str:
    """As it was written. Compiled SQL holds values of variables and results of queries, and changes with them."""

    def masked(given: re.Match[str]) -> str:
        name = (given[2] or given[3]).lower()
        is_secret = "secret" in name or (is_credential(name) and name not in ("key", "code"))
        return f"{given[1]}'***'" if is_secret else given[0]

    sql = node.get("raw_code") or "" if node.get("language", "sql") == "sql" else ""
    return _JINJA.sub(lambda jinja: _GIVEN.sub(masked, jinja[0]), sql.replace("\r\n", "\n").strip())


def _profile(project: Project, outcomes: Outcomes, id: str) -> Node:
    """Values that change after each dbt command, even when the project has not changed."""
    ran = {test: result for test in project.tests.get(id, ()) if (result := outcomes.tests.of(test))}
    failures = {project.nodes[test].get("name") or test: result.get("failures") for test, result in ran.items()}
    checked, stats = outcomes.freshness.of(id), section(project.catalog.get(id, {}), "stats")
    return present(
        manifest_generated_at=_time(project.generated_at),
        tested_at=ran and _time(outcomes.tests.generated_at),
        test_failures={name: count for name, count in failures.items() if count},
        freshness_checked_at=checked and _time(outcomes.freshness.generated_at),
        max_loaded_at=_time(checked.get("max_loaded_at")),
        stats={key: stat.get("value") for key, stat in stats.items() if stat.get("include")},
    )


def _time(text: str | None) -> str | None:
    """Returns None for the year 1, which dbt gives as the load time of an empty table."""
    return stamp(moment) if text and (moment := datetime.fromisoformat(text)).year > 1 else None


def _tags(node: Node) -> list[Any]:
    """Tags from all places are combined. A single tag may be written without a list."""
    own, configured = node.get("tags") or [], section(node, "config").get("tags") or []
    return list(dict.fromkeys(_listed(own) + _listed(configured))) if own or configured else []


def _meta(node: Node) -> Node:
    return section(section(node, "config"), "meta") | section(node, "meta")


def _columns(project: Project, id: str) -> list[Node]:
    """The table's columns in order, followed by the columns that exist only in the docs."""
    documented = {name: {"name": name, **column} for name, column in section(project.nodes[id], "columns").items()}
    stored = project.stored_columns(id)
    exact = {column["name"] for column in stored}
    loosely = {name.strip('"`').lower(): name for name in documented if name not in exact}
    columns = []
    for column in stored:
        name = column["name"]
        docs = documented.pop(name if name in documented else loosely.get(name.lower(), ""), {})
        columns.append(_column(docs, column))
    return columns + [_column(docs, {}) for docs in documented.values()]


def _column(docs: Node, stored: Node) -> Node:
    return present(
        name=stored.get("name") or docs["name"],
        description=docs.get("description") or stored.get("comment"),
        data_type=stored.get("type") or docs.get("data_type"),
        tags=_tags(docs),
        meta=_meta(docs),
    )


def _test(test: Node, result: Node) -> Node:
    return present(
        name=test.get("name"),
        type=section(test, "test_metadata").get("name", "singular"),
        column=test.get("column_name"),
        severity=str(section(test, "config").get("severity") or "").lower(),
        status=result.get("status"),
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
