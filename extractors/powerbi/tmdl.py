"""Reads TMDL files into the JSON form that a `.bim` file has, as far as lineage needs it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import dedent

from meteor_tasks.plugin import Rejected
from meteor_tasks.plugin.http import JsonObject

_NAME = r"'(?:[^']|'')*'"
_LINE = re.compile(rf"(\w+)\s*+(?::(.*)|({_NAME}|[^=']*+)\s*(?:=(.*))?)")
_COLUMN = re.compile(rf"({_NAME}|[^.']+)\.(.+)")
_TAB, _FENCE = 4, "```"
#: For each kind of object that is read: the key of its list, and the key of what follows its `=`.
_OBJECTS = {
    "table": ("tables", ""),
    "column": ("columns", "expression"),
    "measure": ("measures", "expression"),
    "partition": ("partitions", "type"),
    "hierarchy": ("hierarchies", ""),
    "level": ("levels", ""),
    "calculationitem": ("calculationItems", "expression"),
    "relationship": ("relationships", ""),
    "expression": ("expressions", "expression"),
    "datasource": ("dataSources", "type"),
    "function": ("functions", "expression"),
    "role": ("roles", ""),
    "tablepermission": ("tablePermissions", "filterExpression"),
}
#: TMDL takes its keywords in any case.
_PROPERTIES = {
    key.lower(): key
    for key in (
        *("dataType", "sourceColumn", "sortByColumn", "column", "source", "expression", "entityName", "schemaName"),
        *("expressionSource", "refreshPolicy", "sourceExpression", "calculationGroup", "formatStringDefinition"),
        *("fromColumn", "toColumn", "isActive", "crossFilteringBehavior"),
        *("query", "dataSource", "connectionString", "provider"),
    )
}
_NAMES_AN_OBJECT = ("sortByColumn", "column", "expressionSource", "dataSource")


@dataclass(slots=True)
class _Node:
    keyword: str
    name: str = ""
    #: None for a flag, and for an object without `=`.
    value: str | None = None
    description: str = ""
    children: list["_Node"] = field(default_factory=list)


def read_tmdl(files: Iterable[tuple[str, str]]) -> JsonObject:
    """The model that these files declare. Each is a name for messages, and its text."""
    model = _as_json([node for name, text in files for node in _nodes(name, text)])
    tables: dict[str, JsonObject] = {}
    for piece in model.get("tables", ()):  # A table may be declared in several files.
        table = tables.setdefault(piece["name"].casefold(), {})
        for key, value in piece.items():
            table[key] = table.get(key, []) + value if isinstance(value, list) else table.get(key) or value
    for table in tables.values():
        for partition in table.get("partitions", ()):
            source = partition.get("source", {})
            source = source if isinstance(source, dict) else {"expression": source}
            partition["source"] = source | {"type": partition.get("type", "")}
    for relationship in model.get("relationships", ()):
        for end in ("from", "to"):
            if match := _COLUMN.fullmatch(relationship.get(f"{end}Column", "")):
                relationship[f"{end}Table"], relationship[f"{end}Column"] = map(_unquoted, match.groups())
    return model | {"tables": list(tables.values())}


def _as_json(nodes: list[_Node]) -> JsonObject:
    found: JsonObject = {}
    for node in _flattened(nodes):
        if node.keyword == "model":
            found["description"] = node.description
        elif node.name and node.keyword in _OBJECTS:
            plural, default = _OBJECTS[node.keyword]
            item = {"name": node.name, "description": node.description} | _as_json(node.children)
            found.setdefault(plural, []).append(item | ({default: node.value} if node.value is not None else {}))
        elif key := _PROPERTIES.get(node.keyword):
            value = _unquoted(node.value) if node.value and key in _NAMES_AN_OBJECT else node.value
            found[key] = _as_json(node.children) if value is None else value
    return found


def _flattened(nodes: list[_Node]) -> Iterator[_Node]:
    """A table may stand at the top of a file, or inside its model."""
    for node in nodes:
        yield node
        if node.keyword in ("database", "model"):
            yield from _flattened(node.children)


def _nodes(file: str, text: str) -> list[_Node]:
    if not text.strip():
        raise Rejected(f"{file} is empty, so what it declared is not known; restore it or delete it")
    lines, at = re.split(r"\r\n|\r|\n", text), 0
    open_nodes, description = [(-1, _Node(""))], list[str]()
    while at < len(lines):
        line, indent, at = lines[at].strip(), _indent(lines[at]), at + 1
        if line.startswith("///"):
            description.append(line[3:].strip())
        if not line or line.startswith(("//", "ref ")):
            continue
        if not (match := _LINE.fullmatch(line)):
            raise Rejected(f"{file}:{at}: this line is neither an object nor a property of TMDL")
        keyword, value, name, expression = match.groups()
        node = _Node(keyword.lower(), _unquoted((name or "").strip()), None, "\n".join(description))
        while open_nodes[-1][0] >= indent:
            open_nodes.pop()
        if len(open_nodes) == 1 and (value is not None or node.keyword in ("column", "measure", "partition")):
            raise Rejected(f"{file}:{at}: this line belongs to no object; check its indentation")
        if value is not None:
            node.value = _unquoted(value.strip(), '"')
        elif expression is not None and expression.strip() == _FENCE:
            end = next((n for n in range(at, len(lines)) if lines[n].strip() == _FENCE), None)
            if end is None:
                raise Rejected(f"{file}:{at}: the expression has no closing {_FENCE}")
            node.value, at = dedent("\n".join(lines[at:end])).strip(), end + 1
        elif expression is not None:
            end = _end_of_expression(lines, at, indent, bool(node.name), has_begun=bool(expression.strip()))
            node.value, at = (expression + "\n" + dedent("\n".join(lines[at:end]))).strip(), end
        open_nodes[-1][1].children.append(node)
        if value is None:
            open_nodes.append((indent, node))
        description = []
    return open_nodes[0][1].children


def _end_of_expression(lines: list[str], at: int, indent: int, has_properties: bool, *, has_begun: bool) -> int:
    """An expression lies deeper than the properties that follow it. Its first line shows how deep a level is."""
    first = next((_indent(lines[n]) for n in range(at, len(lines)) if lines[n].strip()), 0)
    least = indent + 2 * _TAB if has_properties else indent + 1
    if not has_begun and indent < first < least:
        least = first
    while at < len(lines) and (not lines[at].strip() or _indent(lines[at]) >= least):
        at += 1
    return at


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(_TAB))


def _unquoted(text: str, quote: str = "'") -> str:
    return text[1:-1].replace(quote * 2, quote) if len(text) > 1 and text[0] == text[-1] == quote else text
