"""A real Redis and real workers."""

import os
import signal
from contextlib import closing, suppress
from pathlib import Path

import pytest
import redis
from cryptography.fernet import Fernet

from meteor_tasks.fleet import roster
from meteor_tasks.fleet.broker import Broker
from tests.support.project import BIN, Project, user_environment
from tests.support.servers import end, free_port, program, start, wait_for


class RedisServer:
    def __init__(self, folder, *options, host="127.0.0.1", password=None):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"redis://{f':{password}@' if password else ''}{host}:{self.port}/0"
        self._command = [program("redis-server"), "--bind", host, "--port", self.port, "--dir", folder, "--save", ""]
        self._command += [*options, *(("--requirepass", password) if password else ())]
        self.db = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        def answers():
            with suppress(redis.RedisError):
                return self.db.ping()

        self.process = start(self._command, self.folder / "redis.log")
        wait_for(answers, what="Redis")

    def kill(self):
        end(self.process)

    def all_keys(self):
        return sorted(key.decode() for key in self.db.scan_iter())


class Worker:
    def __init__(self, fleet, options, env, prefix=()):
        fleet.named += 1
        self.name = f"w{fleet.named}@test"
        self._log = fleet.folder / f"{self.name}.log"
        command = [*prefix, BIN / "celery", "-A", "meteor_tasks", "worker", "-n", self.name, *options]
        # In another folder than the user's, as on another host.
        self.process = start(command, self._log, cwd=fleet.folder, env=fleet.env | env)

    @property
    def log(self):
        return self._log.read_text()

    def children(self):
        with suppress(OSError):
            return [
                int(pid)
                for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            ]
        return []

    def signal_all(self, number):
        os.killpg(self.process.pid, number)


class Fleet:
    """With `lease`, faults are noticed sooner than by default."""

    def __init__(self, folder, *redis_options, lease=None, **server):
        self.folder = Path(folder)
        self.redis = RedisServer(folder, *redis_options, **server)
        self.workers = []
        self.named = 0
        self.settings = {"CELERY_BROKER_URL": self.redis.url, "METEOR_TASKS_KEY": Fernet.generate_key().decode()}
        self.settings |= {"METEOR_TASKS_LEASE_SECONDS": str(lease)} if lease else {}
        self.env = user_environment(self.folder) | self.settings | {"C_FORCE_ROOT": "1"}

    def add_worker(self, *options, slots=2, count=1, wait=True, prefix=(), **env):
        added = [Worker(self, ("-c", slots, "-l", "info", *options), env, prefix) for _ in range(count)]
        self.workers += added
        for worker in added if wait else ():
            wait_for(lambda: " ready." in worker.log or worker.process.poll(), 60, f"{worker.name} to start")  # noqa: B023
            assert worker.process.poll() is None, worker.log
        return added[0]

    def roster(self):
        return roster.workers(Broker(self.redis.url))

    def wait_for_roster(self, count):
        wait_for(lambda: len(self.roster()) >= count, 60, f"{count} workers")

    def project(self, folder):
        return Project(folder, ("meteor-dispatch",), **self.settings)

    def logs(self):
        return "".join(worker.log for worker in self.workers)

    def run_keys(self):
        """Whatever is left of any run but its result."""
        kinds = tuple(f"meteor-tasks:{kind}" for kind in ("run", "inbox", "dispatcher"))
        return [key for key in self.redis.all_keys() if key.startswith(kinds)]

    def close(self):
        for worker in self.workers:
            end(worker.process, signal.SIGKILL)
        self.redis.kill()


@pytest.fixture(scope="session")
def shared_fleet(tmp_path_factory):
    """Two workers of two slots, for tests that break nothing."""
    with closing(Fleet(tmp_path_factory.mktemp("fleet"), password="redis-s3cret")) as fleet:
        fleet.add_worker(count=2)
        yield fleet


@pytest.fixture
def fleet(tmp_path_factory):
    """A Redis with AOF and no worker yet, for one test to break."""
    with closing(Fleet(tmp_path_factory.mktemp("fleet"), "--appendonly", "yes", lease=3)) as own:
        yield own


@pytest.fixture
def user(fleet, tmp_path):
    with closing(fleet.project(tmp_path)) as project:
        yield project


@pytest.fixture
def dispatching(shared_fleet, tmp_path):
    with closing(shared_fleet.project(tmp_path)) as project:
        yield project


@pytest.fixture(params=["local", "fleet"])
def either(request):
    """The same test through `meteor run` and through `meteor-dispatch`."""
    return request.getfixturevalue("project" if request.param == "local" else "dispatching")
