"""URNs: the one way to name a table, and the one way to take any URN apart."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from meteor_tasks.model.record import Entity
from meteor_tasks.model.roles import USUAL_ROLES, Role, role_of, roles_of
from meteor_tasks.model.services import service_named

_NAME = re.compile(r'"((?:[^"]|"")*)"|([^."]+)')


class Urn(NamedTuple):
    """A catalog must name an edge's other end from its URN alone."""

    service: str
    scope: str
    #: The entity's type, or another word for it, as `workbook` for Tableau's dashboards.
    kind: str
    id: str

    def __str__(self) -> str:
        return "urn:" + ":".join(self)

    @property
    def role(self) -> Role:
        return role_of(self.service, self.kind)

    @property
    def is_dataset(self) -> bool:
        return self.role in ("dataset", "semantic_model") and bool(self.path)

    @property
    def describes_table(self) -> bool:
        return self.role in ("table_model", "table_source")

    @property
    def path(self) -> tuple[str, ...]:
        """The names of a dataset or a procedure, outermost first. Empty for anything else."""
        if self.role not in ("dataset", "semantic_model", "procedure"):
            return ()
        if self.kind in ("trigger", "rule"):
            return self._path_under_a_table()
        service = service_named(self.service)
        if service.id_form == "path" or self.kind not in ("table", "collection", "procedure"):
            return (self.id,)
        if service.id_form == "pair" or self.kind == "collection":
            return (*([self.scope] if service.scope_is == "database" else []), *self.id.split(".", 1))
        if service.scope_is == "cluster" and len(names := self._split(self.id.removeprefix(f"{self.scope}."))) == 3:
            return names
        names = self._split(self.id)
        # In MySQL, `()` tells a function from a procedure of its name. In PostgreSQL it is only a lack of arguments.
        is_routine = (self.service, self.kind) == ("postgres", "procedure")
        return (*names[:-1], names[-1].removesuffix("()")) if is_routine and names else names

    def _path_under_a_table(self) -> tuple[str, ...]:
        """A trigger's id is its table's and then its own name. It is filed in the table's schema, as `table.name`."""
        *table, name = _names_in(self.id) or [""]
        *outer, last = self._replace(kind="table", id=dotted(*table)).path or ("",)
        return *outer, f"{last}.{name}"

    def _split(self, id: str) -> tuple[str, ...]:
        return split_table_urn(self.service, self.scope, str(self._replace(id=id)), self.kind) or ()


def parse_urn(urn: str) -> Urn | None:
    """None for what is not `urn:service:scope:kind:id`.

    A scope and an id may hold colons. So the kind is the first word that is one of the service's kinds, or else one
    of the usual kinds. Of two such words in a row, as after the scope `data:team`, it is the second.
    """
    words = urn.split(":")
    if len(words) < 5 or words[0] != "urn" or not words[1]:
        return None
    at = 3
    if len(words) > 5:
        for kinds in (roles_of(words[1]), USUAL_ROLES):
            if places := [place for place in range(3, len(words) - 1) if words[place] in kinds]:
                at = next(place for place in places if place + 1 not in places)
                break
    id = ":".join(words[at + 1 :])
    return Urn(words[1], ":".join(words[2:at]), words[at], id) if id else None


def urn_of(entity: Entity, scope: str) -> Urn | None:
    """`scope` is the recipe's. Meteor's URN for a chart of Metabase, `metabase::LABEL/card/ID`, does not hold it."""
    if (urn := parse_urn(entity.urn)) or role_of(entity.source, entity.type) != "chart":
        return urn
    return Urn(entity.source, scope, entity.type, entity.urn.rpartition("/")[2])


def for_scope(setting: Mapping[str, str], service: str, scope: str) -> str | None:
    """From a config key that maps `service:scope`, or `service` for all its scopes, to a name."""
    return setting.get(f"{service}:{scope}") or setting.get(service) or None


def table_urn(
    service: str, scope: str, database: str | None, schema: str | None, table: str, kind: str = "table"
) -> str:
    """Names are exact, as the server stores them. Give None for a level that the service lacks.

    For BigQuery the database is the project and the schema the dataset, and the scope plays no part.
    """
    if service == "bigquery":
        return f"urn:bigquery:{database}:table:{database}:{schema}.{table}"
    id = dotted(database, None if schema == _omitted_schema(service) else schema, table)
    return f"urn:{service}:{scope}:{kind}:{id}"


@lru_cache(4096)
def split_table_urn(service: str, scope: str, urn: str, kind: str = "table") -> tuple[str, ...] | None:
    """The names that `table_urn` joined, with the default schema put back; None for any other URN."""
    if service == "bigquery":
        match = re.fullmatch(r"urn:bigquery:(.+?):table:\1:([^.]+)\.(.+)", urn, re.S)
        return match.groups() if match else None
    prefix = f"urn:{service}:{scope}:{kind}:"
    if not urn.startswith(prefix):
        return None
    names = _names_in(urn.removeprefix(prefix))
    if len(names) == 2 and (schema := _omitted_schema(service)):
        names.insert(1, schema)
    return tuple(names)


def dotted(*names: str | None) -> str:
    """Names joined with dots. One that holds `.` or `"` is quoted as in SQL, so that no two paths collide."""
    return ".".join(_quoted(name) for name in names if name)


def _names_in(id: str) -> list[str]:
    return [bare or quoted.replace('""', '"') for quoted, bare in _NAME.findall(id)]


def _omitted_schema(service: str) -> str | None:
    known = service_named(service)
    return known.default_schema if known.urn_omits_default_schema else None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if "." in name or '"' in name else name
