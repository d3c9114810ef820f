"""The main job, and the commands that start, show and stop runs."""

import json
from collections import Counter

import pytest

from tests.fleet.test_chains import assert_chains
from tests.support.project import FILE, TAPE, numbers, plugin
from tests.support.servers import free_port, wait_for

DECORATE = [plugin("labels", labels={"Env": "test"}), plugin("enrich", attributes={"tier": 1})]


@pytest.fixture
def events(shared_fleet):
    with shared_fleet.events() as heard:
        yield heard


def test_postgres_gives_the_same_file_from_two_workers_as_from_one_process(
    dispatching, events, postgres, awkward, serve
):
    large, server = postgres.create_catalog(1100), serve()
    source = plugin("postgres", connection_url="{{ .url }}", include={"databases": [awkward, large]})
    recipe = dispatching.recipe(source, [FILE, plugin("http", url=server.url, method="POST")], DECORATE)
    run = dispatching.run(recipe, METEOR_URL=postgres.url()).ok().run
    from_workers = (dispatching / "out.ndjson").read_bytes()
    assert Counter(request.body for request in server.requests) == Counter(from_workers.splitlines())
    dispatching.meteor("run", recipe, METEOR_URL=postgres.url()).ok()
    assert from_workers == (dispatching / "out.ndjson").read_bytes() and run["records"] == 25 + 1210

    received = assert_chains(events, run, sinks=2)
    assert len({event["hostname"] for event in received}) == 2
    assert "demo: sink http, part 2, batch 1" in [event["args"] for event in received]


def test_a_retry_is_celerys_own(dispatching, events, serve):
    server = serve(lambda request: 200 if server.requests[1:] else 503)
    dispatching.run(dispatching.recipe(plugin("numbers", per_part=1), [plugin("http", url=server.url)])).ok()
    retried = wait_for(lambda: [event for event in events if event["type"] == "task-retried"])
    assert "answered 503" in retried[0]["exception"]


def test_a_worker_that_cannot_see_a_path_says_which_host_and_which_path(dispatching):
    ran = dispatching.run(dispatching.recipe(plugin("csv", path="absent.csv"), [FILE]))
    assert ran.code == 1 and f"{dispatching / 'absent.csv'} on host " in ran.run["error"]


def test_with_no_worker_it_says_so_and_waits(fleet, user):
    started = user.start("meteor-dispatch", user.recipe(plugin("numbers"), [FILE]))
    wait_for(lambda: "Runs wait until you start one: celery -A meteor_tasks worker" in started.err)
    fleet.add_worker()
    started.wait().ok()
    assert user.names() == numbers(10)


def test_runs_can_be_listed_shown_waited_for_and_cancelled(dispatching, serve):
    user, server = dispatching, serve(lambda request: 400 if request.json["entity"]["name"] == "3" else 200)
    source = plugin("numbers", parts=2, trap=user.trap(15, "wait"))
    run_id = (
        user.run(user.recipe(source, [plugin("http", url=server.url), FILE], name="seen"), "--detach").ok().out.strip()
    )
    wait_for(lambda: user.hits() and len(server.requests) == 10)

    def show():
        return json.loads(user.meteor("runs", "show", run_id, "--format", "json").ok().out)

    so_far = wait_for(lambda: (run := show())["errors"] and run)
    assert (so_far["status"], so_far["records"], so_far["parts_done"], so_far["sinks"][0]["failed"]) == (
        "running",
        10,
        1,
        1,
    )
    shown = user.meteor("runs", "show", run_id).out
    assert "urn:numbers:s:number:3" in shown and "extract, part 2" in shown
    assert f"{run_id}  seen" in user.meteor("runs", "list").out

    waiting = user.start("meteor", "runs", "wait", run_id, "-f", "json")
    user.meteor("runs", "cancel", run_id, METEOR_TASKS_KEY="not needed").ok()
    user.release()
    waited = waiting.wait()
    assert (waited.code, json.loads(waited.out)["status"]) == (1, "cancelled")
    assert user.names("out.ndjson.partial") == numbers(10) and not (user / "out.ndjson").exists()
    assert user.meteor("runs", "show", "nonsense").code == 2


def test_only_history_stays_and_another_app_is_left_alone(fleet, user):
    db = fleet.redis.db
    db.lpush("celery", "their message"), db.hset("unacked", "tag", "[]"), db.zadd("unacked_index", {"tag": 1})
    fleet.add_worker()
    run = user.run(user.recipe(plugin("numbers", parts=3), [FILE, TAPE, plugin("console")], DECORATE)).ok().run
    assert [key for key in fleet.redis.all_keys() if not key.startswith("meteor-tasks:")] == [
        "celery",
        "unacked",
        "unacked_index",
    ]
    assert (db.llen("celery"), db.hlen("unacked"), fleet.run_keys()) == (1, 1, [])
    assert [key for key in fleet.redis.all_keys() if run["id"] in key] == [f"meteor-tasks:result:{run['id']}"]
    for key in (f"meteor-tasks:result:{run['id']}", "meteor-tasks:history"):
        assert 7 * 86400 - 60 < db.ttl(key) <= 7 * 86400


def test_history_of_format_1_opens(fleet, user):
    sink = {"name": "file", "delivered": 2, "failed": 0, "retries": 0, "skipped": 0, "output": "/out", "host": None}
    sink |= dict.fromkeys(("added", "changed", "unchanged", "removed"))
    result = {"id": "abc", "recipe": "r", "status": "succeeded", "records": 2, "duration_s": 1.5, "error": None}
    result |= {"warnings": [], "sinks": [sink], "errors": [], "started_at": 1.0, "parts": 1, "parts_done": 1}
    result |= {"source_retries": 0, "dry_run": False}
    fleet.redis.db.set("meteor-tasks:result:abc", json.dumps({"format": 1, "result": result}))
    added = {"sinks": [sink | {"urns": None}], "waiting": [], "violations": None}
    assert json.loads(user.meteor("runs", "show", "abc", "-f", "json").ok().out) == result | added


class TestWithNoBrokerConfigured:
    """The default broker is moved to a port of the test's own."""

    def dispatch(self, project, url, *arguments):
        moved = f"from meteor_tasks.fleet import dispatcher; dispatcher.DEFAULT_URL = {url!r}"
        program = f"{moved}; from meteor_tasks import cli; cli.dispatch()"
        return project.start("python", "-c", program, *arguments, CELERY_BROKER_URL=None).wait()

    def test_recipes_run_here_unless_a_worker_listens(self, fleet, user):
        recipe = user.recipe(plugin("numbers"), [FILE])
        for url in (f"redis://127.0.0.1:{free_port()}", fleet.redis.url):
            assert "so the recipes run on this host" in self.dispatch(user, url, recipe).ok().err
        worker = fleet.add_worker()
        assert "this process" not in self.dispatch(user, fleet.redis.url, recipe).ok().err
        assert "Task meteor_tasks.extract" in worker.log

    def test_detach_and_change_tracking_are_errors(self, project):
        nowhere = f"redis://127.0.0.1:{free_port()}"
        assert self.dispatch(project, nowhere, project.recipe(plugin("numbers"), [TAPE]), "--detach").code == 2
        ran = self.dispatch(project, nowhere, project.recipe(plugin("numbers"), [TAPE], incremental=True))
        assert (ran.code, project.taped()) == (2, []) and "its change state is the fleet's" in ran.err


def test_a_local_run_imports_neither_celery_nor_redis(project):
    ran = project.run(project.recipe(plugin("numbers"), [FILE]), PYTHONPROFILEIMPORTTIME=1).ok()
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert "meteor_tasks.pipeline.local.runner" in imported and not imported & {"celery", "kombu", "redis"}
