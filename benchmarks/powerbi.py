"""The `powerbi` extractor on a project, and on one that is ten times as large in one respect."""

import time

from benchmarks.rig import Row
from meteor_tasks.extractors.powerbi import PowerBi
from meteor_tasks.pipeline import heap
from meteor_tasks.testing import run_extractor
from tests.extractors.powerbi_project import column, measure, postgres_query, tmdl_table, write_model, write_report


def write_star(folder, size):
    """A star: each table has 20 columns, five measures and a visual, and is joined to the first."""
    files, columns = {"relationships": "model Model\n"}, {f"C{n}": f"c{n}" for n in range(20)}
    for n in range(size):
        measures = {f"M{n}_{m}": f"SUM(T{n}[C{m}])" for m in range(5)}
        files[f"tables/T{n}"] = tmdl_table(f"T{n}", postgres_query("d", "s", f"t{n}"), columns, measures)
        files["relationships"] += f"relationship R{n}\n\tfromColumn: T{n}.C0\n\ttoColumn: T0.C0\n" if n else ""
    write_model(folder, files)
    write_report(folder, {f"V{n}": [column("T0", "C1"), measure(f"T{n}", f"M{n}_0")] for n in range(size)})


def _columns(folder, size):
    names = range(size * 20)
    pairs = ", ".join(f'{{"c{n}", "C{n}"}}' for n in names)
    query = postgres_query("d", "s", "t", f"Table.RenameColumns({{}}, {{{pairs}}})")
    measures = {"All": " + ".join(f"SUM(T[C{n}])" for n in names)}
    write_model(folder, {"T": tmdl_table("T", query, {f"C{n}": f"C{n}" for n in names}, measures)})


def _steps(folder, size):
    steps = [f"Table.SelectRows({{}}, each [c{n % 20}] > {n})" for n in range(size * 10)]
    measures = {f"M{n}": f"[M{n - 1}] + 1" if n else "SUM(T[C])" for n in range(size * 10)}
    write_model(folder, {"T": tmdl_table("T", postgres_query("d", "s", "t", *steps), {"C": "c0"}, measures)})


def _added_columns(folder, size):
    steps = [f'Table.AddColumn({{}}, "C{n}", each [c{n}] + 1)' for n in range(size // 2)]
    columns = {f"C{n}": f"C{n}" for n in range(size // 2)}
    write_model(folder, {"T": tmdl_table("T", postgres_query("d", "s", "t", *steps), columns)})


_SHAPES = {
    "100 tables with their measures and visuals": write_star,
    "2,000 columns in one table and one formula": _columns,
    "1,000 steps in one query, and a chain of 1,000 measures": _steps,
    "50 steps that each add a column": _added_columns,
}


def powerbi(rig):
    heap.tune()  # As the commands and the workers do.
    for work, write in _SHAPES.items():
        folders = [rig.folder / f"powerbi{write.__name__}{size}" for size in (100, 1000)]
        for folder, size in zip(folders, (100, 1000), strict=True):
            write(folder, size)
        small, large = map(min, zip(*([_seconds(it) for it in folders] for _ in range(rig.rounds)), strict=True))
        measured = f"{large:.3f} s against {small:.3f} s of CPU: {large / small:.1f}×"
        yield Row(f"`powerbi` on ten times {work}", measured, "at most 12×", large <= 12 * small)


def _seconds(folder):
    start = time.process_time()
    run = run_extractor(PowerBi, {"path": folder, "warehouses": [{"service": "postgres", "scope": "p"}]})
    assert not run.errors and not run.warnings
    return time.process_time() - start
