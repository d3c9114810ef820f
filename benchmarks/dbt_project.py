"""The manifest and the catalog of a made-up dbt project, in the form that `dbt docs generate` writes.

Its models follow dbt's style guide: staging models rename and cast a source's columns, and the others join, aggregate,
rank and stack earlier models in CTEs. The same size always gives the same project.
"""

import json
import random
import re

_NOUNS = """account address balance batch campaign carrier channel claim contract coupon currency customer device
discount event invoice item ledger margin member order partner payment plan product refund region session shipment
store subscription supplier tax ticket user vendor visit warehouse""".split()  # noqa: SIM905
#: A column's type, by the last word of its name.
_TYPES = {"id": "bigint", "key": "text", "name": "text", "status": "text", "at": "timestamp", "amount": "numeric"}
#: What dbt writes in every node, and neither tool needs.
_SETTINGS = """alias schema database group incremental_strategy batch_size begin full_refresh unique_key event_time
concurrent_batches freshness persist_docs quoting column_types grants packages pre-hook post-hook""".split()  # noqa: SIM905
_REFERENCE = re.compile(r"\{\{ (?:ref\(|source\('raw', )'(\w+)'\) \}\}")


def write_project(folder, models):
    """Returns the number of nodes that become records."""
    project = _Project()
    for number in range(models):
        project.add_model(number, is_staging=number < models * 0.35)
    (folder / "manifest.json").write_text(json.dumps(project.manifest()))
    (folder / "catalog.json").write_text(json.dumps(project.catalog()))
    return len(project.columns)


class _Project:
    def __init__(self):
        self.chance, self.nodes, self.sources = random.Random(0), {}, {}
        #: The columns of each model and source, by its name. The first is always `id`.
        self.columns = {}
        self.models = []

    def add_model(self, number, is_staging):
        chance = self.chance
        if is_staging:
            name, (sql, columns) = f"stg_{chance.choice(_NOUNS)}_{number}", self._staging(number)
        else:
            shape = chance.choice([self._joined, self._joined, self._summed, self._latest, self._stacked])
            name, (sql, columns) = f"{chance.choice(['int', 'fct', 'dim'])}_{chance.choice(_NOUNS)}_{number}", shape()
        self.columns[name] = columns
        self.models.append(name)
        model = self._node("model", name, sql, materialized=chance.choice(["view", "view", "table"]))
        for test in ("unique", "not_null"):
            check = self._node("test", f"{test}_{name}_id", f"select id from {_ref(name)} where id is null")
            check |= {"attached_node": model["unique_id"], "column_name": "id", "test_metadata": {"name": test}}

    def _staging(self, number):
        source = f"raw_{self.chance.choice(_NOUNS)}_{number}"
        names = (f"{self.chance.choice(_NOUNS)}_{self.chance.choice([*_TYPES])}" for _ in range(40))
        self.columns[source] = stored = ["id", *dict.fromkeys(["created_at", "net_amount", *names])]
        del stored[self.chance.randint(8, 36) :]
        self._node("source", source, "")
        items = {name: self._cleaned(name) for name in stored if name == "id" or self.chance.random() < 0.85}
        ctes = {"source": f"select * from {{{{ source('raw', '{source}') }}}}", "renamed": _select(items, "source")}
        return _model(ctes), list(items)

    def _cleaned(self, name):
        forms = {
            "text": [f"lower(trim({name}))", f"nullif({name}, '')", f"coalesce({name}, 'unknown')"],
            "numeric": [f"({name} / 100.0)::numeric(16, 2)", f"coalesce({name}, 0)"],
            "timestamp": [f"cast({name} as timestamp)", f"date_trunc('day', {name})"],
            "bigint": [f"cast({name} as bigint)"],
        }
        return self.chance.choice(forms[_type(name)]) if self.chance.random() < 0.4 else name

    def _joined(self):
        first, *others = parents = self.chance.sample(self.models, self.chance.randint(2, 5))
        items = {name: f"{first}.{name}" for name in self.columns[first][:30]}
        clauses = first
        for other in others:
            for name in self._some(other, 6):
                tested = f"case when {other}.id is not null then {other}.{name} else null end"
                items.setdefault(name, self.chance.choice([f"{other}.{name}", f"{other}.{name}", tested]))
            key = self.chance.choice([it for it in self.columns[first] if _type(it) == "bigint"])
            clauses += f"\n    left join {other}\n        on {first}.{key} = {other}.id"
        return _model(_imports(parents) | {"joined": _select(items, clauses)}), list(items)

    def _summed(self):
        parent, other = self.chance.sample(self.models, 2)
        sums = {"id": "id", "row_amount": "count(*)"}
        for name in self._some(other, 8):
            forms = [f"sum({name})", f"sum(case when {name} > 0 then {name} else 0 end)", f"avg({name})"]
            sums[name] = self.chance.choice(forms if _type(name) == "numeric" else [f"max({name})", f"min({name})"])
        added = {name: f"summed.{name}" for name in sums if name not in self.columns[parent]}
        joined = _select({"*": f"{parent}.*"} | added, f"{parent}\n    left join summed on summed.id = {parent}.id")
        ctes = _imports([parent, other]) | {"summed": _select(sums, f"{other}\n    group by 1"), "final": joined}
        return _model(ctes), [*self.columns[parent], *added]

    def _latest(self):
        parent = self.chance.choice(self.models)
        order = ", ".join(f"{name} desc" for name in self._some(parent, 2))
        ranked = _select({"*": "*", "place": f"row_number() over (partition by id order by {order})"}, parent)
        kept = {name: name for name in ["id", *self._some(parent, 25)]}
        ctes = _imports([parent]) | {"ranked": ranked, "latest": _select(kept, "ranked\n    where place = 1")}
        return _model(ctes), list(kept)

    def _stacked(self):
        parents = self.chance.sample(self.models, self.chance.randint(2, 4))
        names = list(dict.fromkeys(["id", *(name for parent in parents for name in self._some(parent, 4))]))
        branches = (
            _select({it: it if it in self.columns[parent] else f"cast(null as {_type(it)})" for it in names}, parent)
            for parent in parents
        )
        return _model(_imports(parents) | {"unioned": "\n\n    union all\n\n    ".join(branches)}), names

    def _some(self, model, most):
        return self.chance.sample(self.columns[model][1:], min(most, len(self.columns[model]) - 1))

    def _node(self, kind, name, sql, **config):
        parents = list(dict.fromkeys(_REFERENCE.findall(sql)))
        documented = [it for it in self.columns.get(name, ()) if self.chance.random() < 0.6]
        id = _id(name) if kind != "test" else f"test.shop.{name}"
        node = {
            "unique_id": id,
            "resource_type": kind,
            "package_name": "shop",
            "name": name,
            "fqn": ["shop", name],
            "database": "shop",
            "schema": _schema(name),
            "alias": name,
            "relation_name": _relation(name),
            "path": f"{name}.sql",
            "original_file_path": f"models/{name}.sql",
            "tags": [],
            "meta": {},
            "description": f"One row for each {name.replace('_', ' ')}.",
            "config": {"enabled": True, "tags": [], "meta": {}, **dict.fromkeys(_SETTINGS), **config},
            "columns": {it: _documented(it) for it in documented},
        }
        if kind == "source":
            self.sources[id] = node | {"source_name": "raw", "identifier": name}
            return self.sources[id]
        compiled = _REFERENCE.sub(lambda found: _relation(found[1]), sql)
        self.nodes[id] = node | {"language": "sql", "raw_code": sql, "compiled": True, "compiled_code": compiled}
        self.nodes[id] |= {"depends_on": {"macros": [], "nodes": list(map(_id, parents))}, "extra_ctes": []}
        return self.nodes[id]

    def manifest(self):
        parents = {id: it.get("depends_on", {}).get("nodes", []) for id, it in (self.nodes | self.sources).items()}
        children = {id: [] for id in parents}
        for id, own in parents.items():
            for parent in own:
                children[parent].append(id)
        # dbt's own macros take about this much room.
        macros = {f"macro.dbt.m{n}": {"name": f"m{n}", "macro_sql": "{{ return(x) }}\n" * 100} for n in range(480)}
        sections = {"nodes": self.nodes, "sources": self.sources, "macros": macros, "exposures": {}}
        return _artifact("manifest", 12, **sections, parent_map=parents, child_map=children)

    def catalog(self):
        sections = {"nodes": {}, "sources": {}}
        for name, columns in self.columns.items():
            sections["sources" if name.startswith("raw_") else "nodes"][_id(name)] = {
                "metadata": {"type": "BASE TABLE", "database": "shop", "schema": _schema(name), "name": name},
                "columns": {
                    it: {"type": _type(it), "index": n, "name": it, "comment": None} for n, it in enumerate(columns, 1)
                },
                "stats": {},
                "unique_id": _id(name),
            }
        return _artifact("catalog", 1, **sections, errors=None)


def _artifact(kind, version, **sections):
    metadata = {"dbt_schema_version": f"https://schemas.getdbt.com/dbt/{kind}/v{version}.json", "dbt_version": "1.11.0"}
    metadata |= {"generated_at": "2026-01-01T00:00:00Z", "project_name": "shop", "adapter_type": "postgres"}
    return {"metadata": metadata, **sections}


def _documented(name):
    blank = {"meta": {}, "data_type": None, "constraints": [], "quote": None, "config": {"meta": {}, "tags": []}}
    return {"name": name, "description": f"The {name.replace('_', ' ')} of this row.", "tags": [], **blank}


def _select(items, rest):
    listed = (sql if name == "*" or sql.split(".")[-1] == name else f"{sql} as {name}" for name, sql in items.items())
    return "select\n        " + ",\n        ".join(listed) + f"\n\n    from {rest}"


def _imports(parents):
    return {parent: f"select * from {_ref(parent)}" for parent in parents}


def _model(ctes):
    listed = ",\n\n".join(f"{name} as (\n\n    {sql}\n\n)" for name, sql in ctes.items())
    return f"with {listed}\n\nselect * from {[*ctes][-1]}"


def _type(column):
    return _TYPES[column.rpartition("_")[2]]


def _ref(name):
    return f"{{{{ ref('{name}') }}}}"


def _id(name):
    return f"source.shop.raw.{name}" if name.startswith("raw_") else f"model.shop.{name}"


def _schema(name):
    return "raw" if name.startswith("raw_") else "analytics"


def _relation(name):
    return f'"shop"."{_schema(name)}"."{name}"'
