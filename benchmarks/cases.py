"""Each case yields rows of the table. Whatever it compares takes turns within the case."""

import time
from contextlib import ExitStack
from functools import partial

from benchmarks import scripts
from benchmarks.catalogs import catalogs
from benchmarks.lake import lake
from benchmarks.powerbi import powerbi
from benchmarks.query_log import query_log
from benchmarks.questions import catalog_growth, questions
from benchmarks.rig import HERE, Row, ratio, redis_peak, workers_peak
from benchmarks.rules import rules
from benchmarks.services import services
from benchmarks.site import site
from tests.support import mariadb
from tests.support.project import BIN, FILE, plugin
from tests.support.servers import ROOT
from tests.support.web import web_server

DECORATE = [plugin("labels", labels={"env": "bench"}), plugin("enrich", attributes={"team": "data", "tier": 1})]
DISCARD = plugin("tape", path="/dev/null")


def local(rig):
    plain = rig.user.recipe(rig.source(10_000, column_lineage=False), [FILE], name="plain")
    recipe = rig.user.recipe(rig.source(10_000), [FILE])
    sides = rig.meteor(plain), rig.meteor(recipe), partial(rig.through, "python", rig.meteor(recipe)), rig.floor(10_000)
    without, ours, called, floor = rig.in_turns(*sides)
    rig.expect_lines("out.ndjson", 11_000)
    yield ratio("`meteor run`, 10,000 tables to a file, against `floor.py`", ours, floor, 1.8)
    yield ratio("The same without `column_lineage`", without, floor, 1.5)
    each = ours.seconds - without.seconds
    yield Row("`column_lineage` of their 1,000 views", f"{each:.2f} ms a view", "at most 1.3 ms", each <= 1.3)
    yield ratio("`meteor_tasks.run` from Python, against `meteor run`", called, ours, 1.2)


def cores(rig):
    recipe = rig.user.recipe(rig.source(10_000), [FILE], [plugin("classify")])
    sides = [partial(rig.time, BIN / "meteor", "run", recipe, METEOR_TASKS_PROCESSES=most) for most in ("", "1")]
    shared, alone = rig.in_turns(*sides, rounds=3)
    rig.expect_lines("out.ndjson", 11_000)
    yield ratio("10,000 tables through `classify`, on all cores against one process", shared, alone, 1)


def dispatch(rig):
    recipe = rig.user.recipe(rig.source(10_000, column_lineage=False), [FILE], DECORATE)
    with rig.fleet(workers=2, slots=2) as fleet:
        ours, floor = rig.in_turns(rig.meteor(recipe, fleet=fleet), rig.floor(10_000))
    rig.expect_lines("out.ndjson", 11_000)
    work = "`meteor-dispatch`, 10,000 tables without `column_lineage` through labels and enrich, against `floor.py`"
    yield ratio(work, ours, floor, 1.5)


def growth(rig):
    recipes = [rig.user.recipe(rig.source(tables), [FILE], name=f"t{tables}") for tables in (1000, 10_000, 50_000)]
    small, medium, large = rig.in_turns(*map(rig.meteor, recipes), rounds=3)
    rig.expect_lines("out.ndjson", 55_000)
    yield ratio("`meteor run`, 10,000 tables against 1,000", medium, small, 10)
    yield ratio("`meteor run`, 50,000 tables against 10,000", large, medium, 5)
    yield _peaks(
        "Peak memory of `meteor run` at 1,000, 10,000 and 50,000 tables", [t.megabytes for t in (small, medium, large)]
    )
    with rig.fleet(workers=2, slots=2) as fleet:
        peaks = [max(rig.meteor(recipe, fleet=fleet)().megabytes, workers_peak(fleet)) for recipe in recipes]
    yield _peaks("The same for the largest process of a fleet", peaks)


def latency(rig):
    with ExitStack() as stack, rig.fleet(workers=2, slots=4) as fleet:
        sides = []
        for delay in (20, 0):
            port = stack.enter_context(rig.delayed(rig.postgres.port, delay))
            sides.append(rig.meteor(rig.user.recipe(rig.source(10_000, port), [FILE], name=f"d{delay}"), fleet=fleet))
        yield ratio("10,000 tables 20 ms away on 8 slots, against no delay", *rig.in_turns(*sides), 1.5)


def slow_sink(rig):
    took = []
    with web_server(lambda request: time.sleep(0.2) or 200) as server:
        source = rig.source(10_000, include={"tables": ["t_00[0-3]*"]})
        recipe = rig.user.recipe(source, [plugin("http", url=server.url)])
        for slots in (8, 1):
            with rig.fleet(workers=1, slots=slots) as fleet:
                rig.meteor(recipe, "--dry-run", fleet=fleet)()
                took.append(rig.meteor(recipe, fleet=fleet)())
        assert len(server.requests) == 2 * 3999
    times = took[1].seconds / took[0].seconds
    work = "3,999 tables to an HTTP sink that takes 200 ms, on 8 slots against 1"
    yield Row(work, f"{took[0]} against {took[1]}: {times:.2f}× as fast", "at least 7×", times >= 7)


def many_slots(rig):
    """One run of 320 batches to a sink that takes 5 s a batch, on four workers, next to Redis and 20 ms from it."""
    sink = plugin("tape", path="tape", seconds=5)
    for slots, pool, parts in ((64, "prefork", 320), (64, "threads", 1), (256, "threads", 320)):
        took, faults = [], 0
        recipe = rig.user.recipe(plugin("numbers", parts=parts, per_part=160_000 // parts), [sink])
        for delay in (20, 0):
            (rig.folder / "tape").unlink(missing_ok=True)
            with rig.fleet(workers=4, slots=slots // 4, pool=pool, delay=delay) as fleet:
                fleet.settings["METEOR_TASKS_WINDOW"] = str(2 * slots)
                rig.meteor(rig.user.recipe(plugin("numbers", parts=2 * slots), [DISCARD], name="warm"), fleet=fleet)()
                took.append(rig.meteor(recipe, fleet=fleet)())
                faults += fleet.logs().count("lost its worker") + abs(len(rig.user.taped()) - 160_000)
        speed = took[1].seconds / took[0].seconds
        yield Row(
            f"320 batches of 5 s from {parts} parts on {slots} slots ({pool}), 20 ms from Redis against next to it",
            f"{took[0]} against {took[1]}: {speed:.0%} of the speed; {faults} leases lost or records repeated",
            "at least 85%; 0" if slots == 64 else "0",
            not faults and (speed >= 0.85 or slots > 64),
        )


def million(rig):
    """From one part, the hardest case for back-pressure."""
    for name, sink in (("a streaming sink", DISCARD), ("a file", FILE)):
        with rig.fleet(workers=2, slots=2) as fleet:
            processes, redis = [], []
            for count in (100_000, 1_000_000):
                recipe = rig.user.recipe(plugin("numbers", per_part=count, padding=1870), [sink])
                with redis_peak(fleet) as peak:
                    took = rig.meteor(recipe, fleet=fleet)()
                processes.append(max(took.megabytes, workers_peak(fleet)))
                redis += peak
        yield _peaks(f"100,000 and 1,000,000 records of 2 kB to {name}: largest process", processes)
        yield Row("The same: Redis's peak, and the million's time", f"{redis[0]:.0f} and {redis[1]:.0f} MB; {took}")
    rig.expect_lines("out.ndjson", 1_000_000)
    (rig.folder / "out.ndjson").unlink()


def many(rig):
    (rig.folder / "outputs").mkdir()
    for n in range(500):
        sink = plugin("file", path=f"outputs/{n}.ndjson")
        rig.user.recipe(plugin("csv", path=str(ROOT / "recipes/data")), [sink], name=f"r{n}", file=f"many/{n}.yaml")
    with rig.fleet(workers=2, slots=2) as fleet:
        (took,) = rig.in_turns(rig.meteor("many", fleet=fleet), rounds=3)
    rig.expect_lines("outputs/499.ndjson", 2)
    each = took.seconds / 500 * 1000
    yield Row("500 small recipes on two workers", f"{took}: {each:.1f} ms a recipe", "at most 20 ms", each <= 20)


def startup(rig):
    recipe = rig.user.recipe(plugin("csv", path=str(ROOT / "recipes/data/orders.csv")), [FILE])
    commands = [(BIN / "python", "-c", "import psycopg"), (BIN / "meteor", "--help"), (BIN / "meteor", "run", recipe)]
    psycopg, *ours = rig.in_turns(*(lambda command=command: rig.time(*command) for command in commands), rounds=15)
    for times, work, took in zip((1, 2), ("`meteor --help`", "`meteor run` of one CSV"), ours, strict=True):
        most = times * psycopg.seconds + 0.1
        yield Row(
            f"{work}, against importing psycopg",
            f"{took} against {psycopg}",
            f"at most {times}× plus 0.1 s",
            took.seconds <= most,
        )


def unchanged(rig):
    with web_server() as server:
        to_http = rig.user.recipe(
            rig.source(10_000), [plugin("http", url=server.url)], name="changes", incremental=True
        )
        ours, to_file = rig.in_turns(rig.meteor(to_http), rig.meteor(rig.user.recipe(rig.source(10_000), [FILE])))
        later = len(server.requests) - 11_000
    yield ratio("An incremental run over 10,000 unchanged tables, against a run to a file", ours, to_file, 1.3)
    yield Row("The same: requests after the first run", str(later), "0", later == 0)


def mysql(rig):
    with mariadb.server() as server:
        database = server.create_catalog(10_000)
        source = plugin("mariadb", connection_url=server.url(), include={"databases": [database]}, column_lineage=False)
        floor = (BIN / "python", HERE / "mysql_floor.py", server.url(database), "floor.out")
        took = rig.in_turns(rig.meteor(rig.user.recipe(source, [FILE])), lambda: rig.time(*floor), rounds=3)
    rig.expect_lines("out.ndjson", 11_000)
    yield ratio("`meteor run`, 10,000 MariaDB tables without `column_lineage`, against `mysql_floor.py`", *took, 2)


def bigquery(rig):
    from tests.extractors.fake_bigquery import fake_bigquery

    with fake_bigquery(2000, 0.1) as config:
        (took,) = rig.in_turns(rig.meteor(rig.user.recipe(plugin("bigquery", **config), [FILE])), rounds=3)
    rig.expect_lines("out.ndjson", 2000)
    yield Row(
        "2,000 BigQuery tables from a fake that answers in 100 ms, with no quota",
        f"{took}, where one at a time is 200 s",
    )


def tengo(rig):
    for (name, go), took in zip((("A rename", 240), ("A PII loop", 275)), scripts.measure().values(), strict=True):
        measured = f"{took['script']:.0f} µs a record, {took['script'] / took['python']:.1f}× plain Python"
        yield Row(f"{name} in Tengo, 20 columns", measured, f"under Go's {go} µs", took["script"] < go)


def redis_cost(rig):
    """What Redis does for one batch, from which docs/performance.md sizes a fleet."""
    with rig.fleet(workers=2, slots=2) as fleet:
        run = rig.meteor(rig.user.recipe(rig.source(10_000), [DISCARD], DECORATE), fleet=fleet)
        run()
        before = fleet.redis.db.info()
        for _ in range(5):
            run()
        after = fleet.redis.db.info()

    def each(*names):
        return sum(after[name] - before[name] for name in names) / (5 * 22)

    traffic = f"{each('total_net_input_bytes') / 1e3:.0f} kB in, {each('total_net_output_bytes') / 1e3:.0f} kB out"
    cpu = each("used_cpu_sys_main_thread", "used_cpu_user_main_thread") * 1000
    work = "Redis, for a batch of 500 tables through processors to one sink, with AOF"
    yield Row(work, f"{each('total_commands_processed'):.0f} commands, {traffic}, {cpu:.1f} ms of CPU")


def _peaks(work, megabytes):
    return Row(work, ", ".join(f"{each:.0f}" for each in megabytes) + " MB", "under 150 MB", max(megabytes) < 150)


CASES = [local, cores, dispatch, growth, latency, slow_sink, many_slots, million, many, startup, unchanged]
CASES += [mysql, bigquery, tengo, redis_cost, query_log, lake, services, catalogs, powerbi]
CASES += [questions, catalog_growth, rules, site]
