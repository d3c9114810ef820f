"""How soon each command ends on a small input, which is mostly the time of its imports."""

from functools import partial

from benchmarks.rig import Row
from tests.support.project import BIN, FILE, plugin
from tests.support.servers import ROOT

#: Each command needs the first of these, and all that read recipes or records need the others.
_FLOOR = "import click, marshmallow, orjson, sqlite3, yaml"
_ASSET = "catalog.db --urn orders.csv"
_RULES = "rules: [{name: all have columns, sql: select urn from assets except select urn from columns}]"
_COMMANDS = (
    *("version", "completion bash", "record schema", "plugins list", "plugins info postgres", "entities", "edges"),
    *("recipe init shop -e postgres -s file", "recipe schema", "lint demo.yaml", "key"),
    *(f"show {_ASSET}", f"graph {_ASSET}", f"impact {_ASSET}", f"history {_ASSET}", "search orders catalog.db"),
    *("diff out.ndjson catalog.db", "sql catalog.db VALUES(1)", "check catalog.db --rules rules.yaml"),
    *("site catalog.db -o site", "catalog recipes catalog.db", "workers", "runs list", "status"),
)


def commands(rig):
    source = plugin("csv", path=str(ROOT / "recipes/data/orders.csv"))
    rig.meteor(rig.user.recipe(source, [FILE, plugin("catalog", path="catalog.db")]))()
    (rig.folder / "rules.yaml").write_text(_RULES)
    with rig.fleet(workers=1, slots=1) as fleet:
        runs = (partial(rig.time, BIN / "meteor", *command.split(), **fleet.settings) for command in _COMMANDS)
        floor, *ours = rig.in_turns(partial(rig.time, BIN / "python", "-c", _FLOOR), *runs)
    for command, took in zip(_COMMANDS, ours, strict=True):
        measured = f"{took}; {took.seconds / floor.seconds:.1f}× importing its libraries"
        yield Row(f"`meteor {command}` on a small input", measured, "at most 1 s", took.seconds <= 1)
