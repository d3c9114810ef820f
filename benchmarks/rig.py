"""The servers, the stopwatch and the table that every benchmark uses."""

import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import median

from tests.support.fleet import Fleet
from tests.support.postgres import cluster
from tests.support.project import BIN, Project, plugin
from tests.support.servers import free_port, serving

HERE = Path(__file__).parent
# A child's peak memory starts at its parent's, so a process as small as this one starts it.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss / 1024}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_FROM_PYTHON = """
import meteor_tasks, sys
(result,) = meteor_tasks.run(sys.argv[1])
assert result.status == "succeeded" and result.records, result
"""
#: The ways in which users run a recipe.
COMMANDS = {
    "run": (BIN / "meteor", "run"),
    "python": (BIN / "python", "-c", _FROM_PYTHON),
    "fleet": (BIN / "meteor-dispatch",),
}


@dataclass
class Took:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s"


@dataclass
class Row:
    work: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def ratio(work, ours, theirs, most):
    times = ours.seconds / theirs.seconds
    return Row(work, f"{ours} against {theirs}: {times:.2f}×", f"at most {most:g}×", times <= most)


class Rig(ExitStack):
    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="meteor-bench-")))
        self.sockets = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="meteor-sockets-")))
        self.sockets.chmod(0o777)
        self.user = Project(self.folder)
        # The tests' quick retries are no default.
        del self.user.env["RETRY_INITIAL_INTERVAL_SECONDS"]
        self.catalog = cache(self._catalog)
        self._way, self._standing, self._standing_env = "run", self.enter_context(ExitStack()), None

    @cached_property
    def postgres(self):
        # floor.py locks every view's tables in one transaction.
        settings = ("max_locks_per_transaction=512", "autovacuum=off", f"unix_socket_directories={self.sockets}")
        return self.enter_context(cluster(*settings))

    def _catalog(self, tables):
        name = self.postgres.create_catalog(tables, f"bench{tables}")
        self.postgres.sql(name, "VACUUM ANALYZE")
        self.postgres.sql(name, "CHECKPOINT")
        return name

    def source(self, tables, port=None, **config):
        database = self.catalog(tables)
        url = self.postgres.url(database).replace(str(self.postgres.port), str(port or self.postgres.port))
        return plugin(
            "postgres", connection_url=url, include={"databases": [database], **config.pop("include", {})}, **config
        )

    def floor(self, tables):
        return lambda: self.time(
            BIN / "python", HERE / "floor.py", self.postgres.url(self.catalog(tables)), "floor.out"
        )

    def meteor(self, recipe, *flags, fleet=None, prefix=()):
        """Without `fleet` it is `meteor run`, unless it is called by `through`."""

        def run():
            way = "fleet" if fleet else self._way
            settings = (fleet or self._standing_fleet()).settings if way == "fleet" else {}
            return self.time(*prefix, *COMMANDS[way], recipe, *flags, **settings)

        return run

    def through(self, way, side):
        """Calls `side`, whose recipes are then run in this one of the ways of `COMMANDS`."""
        self._way = way
        try:
            return side()
        finally:
            self._way = "run"

    def _standing_fleet(self):
        """Its workers have the user's environment, and are replaced when that changes."""
        if self._standing_env != self.user.env:
            self._standing.close()
            self._standing_env = dict(self.user.env)
            self._fleet = self._standing.enter_context(self.fleet(workers=2, slots=2, env=self.user.env))
        return self._fleet

    def time(self, *command, **env):
        """The whole process, from its start to its exit."""
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(launch, cwd=self.folder, env=self.user.env | env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        return Took(*map(float, done.stderr.splitlines()[-1].split()))

    def in_turns(self, *sides, rounds=None):
        """Each side's median time and highest peak. A first round warms them all, and does not count."""
        laps = [[side() for side in sides] for _ in range(1 + (rounds or self.rounds))][1:]
        return [
            Took(median(t.seconds for t in side), max(t.megabytes for t in side)) for side in zip(*laps, strict=True)
        ]

    def expect_lines(self, file, count):
        with (self.folder / file).open("rb") as lines:
            if (found := sum(1 for _ in lines)) != count:
                raise RuntimeError(f"{file} has {found} records, not {count}")

    @contextmanager
    def fleet(self, workers, slots, pool="prefork", delay=None, env=None):
        """With `delay`, the workers and the dispatcher reach Redis through a proxy that adds so many milliseconds."""
        with closing(Fleet(tempfile.mkdtemp(dir=self.folder), "--appendonly", "yes")) as fleet, ExitStack() as stack:
            if delay is not None:
                port = stack.enter_context(self.delayed(fleet.redis.port, delay))
                fleet.use(CELERY_BROKER_URL=f"redis://127.0.0.1:{port}/0")
            fleet.add_worker("-l", "warning", "--pool", pool, slots=slots, count=workers, wait=False, **env or {})
            fleet.wait_for_roster(workers)
            yield fleet

    @contextmanager
    def delayed(self, target, milliseconds):
        """Yields the port of a proxy to the loopback port `target`."""
        port = free_port()
        with serving(
            [sys.executable, HERE / "delay_proxy.py", port, target, milliseconds], port, self.folder / "proxy.log"
        ):
            yield port


def workers_peak(fleet):
    """Of any one process, in MB."""
    pids = [pid for worker in fleet.workers for pid in (worker.process.pid, *worker.children())]
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


@contextmanager
def redis_peak(fleet):
    """Yields a list whose one item becomes the most memory, in MB, that Redis used meanwhile."""
    peak, over = [0.0], threading.Event()

    def watch():
        while not over.wait(0.05):
            peak[0] = max(peak[0], fleet.redis.db.info("memory")["used_memory"] / 2**20)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        over.set()
        watcher.join()
