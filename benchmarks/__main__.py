"""Prints the table of docs/performance.md, and exits 1 if a target is missed."""

import argparse
import os
import platform
import sys
from pkgutil import resolve_name

from benchmarks import plugins
from benchmarks.cases import CASES
from benchmarks.peers import peers
from benchmarks.rig import Rig

by_name = {case.__name__: case for case in CASES}
by_name |= {f"plugins.{it.partition(':')[2]}": resolve_name(f"benchmarks.plugins.{it}") for it in plugins.CASES}
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(by_name)}; plugins; or none")
parser.add_argument(
    "--peers", action="store_true", help="also run DataHub, Amundsen and dbt-colibri, and redraw the chart"
)
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()
if unknown := set(options.cases) - {*by_name, "plugins", "none"}:
    parser.error(f"no such case: {', '.join(unknown)}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
print("| Work | Measured | Target | Met |\n|---|---|---|---|", flush=True)
missed = False
with Rig(options.rounds) as rig:
    chosen = [case for name, case in by_name.items() if {name, name.split(".")[0]} & {*(options.cases or [name])}]
    for case in chosen + [peers] * options.peers:
        for row in case(rig):
            missed = missed or row.is_met is False
            met = {True: "yes", False: "NO", None: ""}[row.is_met]
            print(f"| {row.work} | {row.measured} | {row.target} | {met} |", flush=True)
sys.exit(missed)
