"""`looker` on a LookML project. Its floor parses the files with `lkml`, and each piece of SQL with sqlglot."""

from contextlib import contextmanager

from benchmarks.plugins.rows import plugin_row, script, to_file
from tests.extractors.fake_looker import write_project
from tests.support.project import plugin

_FLOOR = r"""
import lkml, pathlib, re, sqlglot, sys

for path in pathlib.Path(sys.argv[1]).rglob("*.lkml"):
    lkml.load(text := path.read_text())
    for sql in re.findall(r"sql\w*:(.*?);;", text, re.S):
        sqlglot.parse_one(re.sub(r"\$\{(.*?)\}", r'"\1"', sql), "postgres")
"""


def _view(n):
    """Every fourth is a derived table, and every fifth has a refinement."""
    names = [f"c{c}" for c in range(8 + n % 25)]
    derived = f"derived_table: {{ sql: SELECT {', '.join(names)} FROM ${{v{n - 1}.SQL_TABLE_NAME}} WHERE c1 > {n} ;; }}"
    lines = [derived if n % 4 == 3 else f"sql_table_name: public.t{n} ;;"]
    lines += [f'dimension: {it} {{\n type: number\n label: "{it}"\n sql: ${{TABLE}}.{it} ;;\n}}' for it in names]
    lines += [f"dimension: band {{ sql: CASE WHEN ${{c1}} > {n} THEN 'high' ELSE ${{TABLE}}.c2 END ;; }}"]
    lines += [f"measure: m{m} {{ type: sum sql: ${{c{m}}} * ${{c{m + 1}}} ;; }}" for m in range(n % 6)]
    refinement = f"view: +v{n} {{ dimension: c3 {{ hidden: yes }} }}\n" * (n % 5 == 0)
    return f"view: v{n} {{\n" + "\n".join(lines) + "\n}\n" + refinement


def _explore(n):
    joins = (f"join: v{it} {{ sql_on: ${{v{n}.c0}} = ${{v{it}.c0}} ;; }}" for it in range(n + 1, n + 5))
    return f"explore: v{n} {{ {' '.join(joins)} }}\n"


def looker(rig):
    @contextmanager
    def sides(views):
        model = 'connection: "dwh"\ninclude: "/views/*.view"\n' + "".join(map(_explore, range(0, views, 5)))
        files = {f"views/v{n}.view.lkml": _view(n) for n in range(views)} | {"shop.model.lkml": model}
        write_project(folder := rig.folder / f"lookml{views}", files)
        entry = {"connection": "dwh", "service": "postgres", "scope": "prod", "database": "shop"}
        source = plugin("looker", path=str(folder), warehouses=[entry])
        yield to_file(rig, source, views + views // 5), script(rig, _FLOOR, folder)

    yield plugin_row(rig, "`looker`, {:,} views", 20, sides)
