"""`powerbi` on a project. Its floor parses each JSON file with orjson, and cuts each TMDL file into words."""

from contextlib import contextmanager

from benchmarks.plugins.rows import plugin_row, script, to_file
from benchmarks.powerbi import write_star
from tests.support.project import plugin

_FLOOR = r"""
import orjson, pathlib, re, sys

for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    if path.suffix == ".json":
        orjson.loads(path.read_bytes())
    elif path.suffix == ".tmdl":
        re.findall(r"\w+|\S", path.read_text())
"""


def powerbi(rig):
    @contextmanager
    def sides(tables):
        write_star(folder := rig.folder / f"powerbi{tables}", tables)
        source = plugin("powerbi", path=str(folder), warehouses=[{"service": "postgres", "scope": "prod"}])
        yield to_file(rig, source, 6 * tables + 2), script(rig, _FLOOR, folder)

    yield plugin_row(rig, "`powerbi`, {:,} tables with their measures and visuals", 60, sides)
