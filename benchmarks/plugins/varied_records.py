"""Seeded records for the sinks and processors: tables of many widths, with keys, owners, and views with lineage."""

import random

from meteor_tasks.plugin import Edge, Entity, Record, present

SCHEMAS = ("sales", "sales_eu", "billing", "people", "Staging", "marts")
_WORDS = """order customer invoice payment product store event session employee contract shipment refund account
campaign ticket vendor email phone address name status amount total price city country created updated größe note"""
_TYPES = """bigint|integer|text|text|boolean|date|uuid|jsonb|text[]|double precision|timestamp with time zone
character varying({})|character({})|numeric({},2)"""
_COMMENTS = ("Who placed it", "In euros, before tax: see #12", "Don't use; it's being replaced", "Two\nlines", "注文")


def varied_records(count):
    """Every eighth is a view."""
    pick, words, types = random.Random(count), _WORDS.split(), _TYPES.replace("\n", "|").split("|")
    tables = []

    def column(name):
        type = pick.choice(types).format(pick.randint(3, 38))
        about = {"name": name, "data_type": type.partition("(")[0], "full_type": type}
        comment = pick.random() < 0.2 and f"{pick.choice(_COMMENTS)} ({pick.choice(words)})"
        return about | {"is_nullable": pick.random() < 0.7} | present(description=comment)

    def table(urn):
        names = ("_".join(pick.sample(words, pick.randint(1, 3))) for _ in range(int(pick.lognormvariate(2.5, 0.8))))
        columns = [column(name) for name in dict.fromkeys(["id", "parent_id", *names])]
        key = {"name": "parent_fkey", "columns": ["parent_id"], "target_columns": ["id"]}
        has_key = tables and pick.random() < 0.5
        edges = [Edge("references", urn, pick.choice(tables)[0], {"foreign_keys": [key]})] if has_key else []
        tables.append((urn, columns))
        return {"kind": "table", "columns": columns, "primary_key": ["id"]}, edges

    def view(urn):
        columns, edges = [], []
        for number, (source, offered) in enumerate(pick.sample(tables, pick.randint(1, 3))):
            flows = [{"name": f"{it['name']}_{number}", "from": [it["name"]]} for it in offered[:6]]
            columns += [it | {"name": flow["name"]} for it, flow in zip(offered, flows, strict=False)]
            edges.append(Edge("derived_from", urn, source, {"columns": flows}))
        sql = "SELECT " + ",\n    ".join(it["name"] for it in columns) + "\n  FROM somewhere"
        return {"kind": "view", "columns": columns, "sql": sql}, edges

    # As a source lists them: schema by schema, and by name.
    places = sorted((pick.choice(SCHEMAS), f"{pick.choice(words)}_{pick.choice(words)}_{n}") for n in range(count))
    for number, (schema, name) in enumerate(places, 1):
        urn = f"urn:postgres:s:table:dwh.{schema}.{name}"
        properties, edges = (table if number % 8 else view)(urn)
        if pick.random() < 0.3:
            edges.append(Edge("owned_by", urn, f"urn:user:{pick.choice(words)}@example.com"))
        about = {"database": "dwh", "schema": schema, **properties}
        yield Record(Entity(urn, "table", name, "postgres", pick.choice(("", *_COMMENTS)), about), edges)
