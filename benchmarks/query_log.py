"""`meteor run` over a real `pg_stat_statements` with 10,000 and with 100,000 distinct statements that fill tables."""

from benchmarks.rig import Row, ratio
from tests.support.postgres import cluster
from tests.support.project import FILE, plugin

TABLES = 400
STATEMENT = """
INSERT INTO t{} (id, name, amount, day)
SELECT a.id, upper(b.name), sum(a.amount * 1.2), a.day FROM t{} a JOIN t{} b ON b.id = a.parent_id
WHERE a.day > current_date - 7 AND b.name <> 'test' GROUP BY a.id, b.name, a.day;"""


def query_log(rig, sizes=(10_000, 100_000)):
    settings = ("shared_preload_libraries=pg_stat_statements", f"pg_stat_statements.max={2 * sizes[-1]}")
    took = []
    with cluster(*settings, "autovacuum=off") as server:
        columns = "id int, parent_id int, name text, amount numeric, day date"
        database = server.create(statements=";".join(f"CREATE TABLE t{n} ({columns})" for n in range(TABLES)))
        server.sql("postgres", "CREATE EXTENSION pg_stat_statements")
        source = plugin(
            "postgres", connection_url=server.url(database), include={"databases": [database]}, query_log=True
        )
        run, script = rig.meteor(rig.user.recipe(source, [FILE])), rig.folder / "statements.sql"
        for start, stop in zip((0, *sizes), sizes, strict=False):
            script.write_text("".join(map(_statement, range(start, stop))))
            server.psql(database, "-f", str(script))
            took.append(run())
            rig.expect_lines("out.ndjson", TABLES + stop)
    small, large = took
    yield ratio(f"`meteor run`, a log of {sizes[1]:,} queries against {sizes[0]:,}", large, small, sizes[1] / sizes[0])
    each = 1000 * (large.seconds - small.seconds) / (sizes[1] - sizes[0])
    yield Row("The same: each further statement", f"{each:.2f} ms", "at most 1.5 ms", each <= 1.5)
    peaks = f"{small.megabytes:.0f} and {large.megabytes:.0f} MB"
    yield Row("The same: peak memory", peaks, "under 150 MB", large.megabytes < 150)


def _statement(number):
    """Each number gives another pair of tables, and no table is filled from itself."""
    distance, target = divmod(number, TABLES)
    source = (target + 1 + distance) % TABLES
    return STATEMENT.format(target, source, (source + 1) % TABLES)
