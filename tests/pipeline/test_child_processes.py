"""A local run shares CPU-bound work with child processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from meteor_tasks import room
from tests.support.project import FILE, TAPE, numbers, plugin
from tests.support.servers import wait_for

TWO = {"METEOR_TASKS_PROCESSES": "2"}


def busy(project, sinks=(FILE,), action=None, **keys):
    trap = {"trap": project.trap("child", action, times=100)} if action else {}
    source = plugin("busy", parts=24, per_part=600, password="hunter2-word", **trap)
    return project.recipe(source, list(sinks), [plugin("mark")], **keys)


def children(project):
    return [int(path.suffix[1:]) for path in project.folder.glob("child.*")]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_the_output_is_that_of_one_process(project):
    ran = project.run(busy(project, [FILE, TAPE, plugin("console")], incremental=True), **TWO).ok()
    (child,) = children(project)
    assert project.names() == numbers(14_400, "+") == sorted(project.taped(), key=lambda name: int(name[:-1]))
    assert len(ran.out.splitlines()) == 14_400 and not is_running(child)
    assert f"WARNING a child has *** [run {ran.run['id']}]" in ran.err

    shared, marker = (project / "out.ndjson").read_bytes(), project / f"child.{child}"
    again = project.run("demo.yaml", METEOR_TASKS_PROCESSES="1").ok()
    assert list(project.folder.glob("child.*")) == [marker] and (project / "out.ndjson").read_bytes() == shared
    assert len(project.taped()) == 14_400 == again.run["records"]


def test_a_bug_in_a_child_is_logged_with_its_traceback_and_without_secrets(project):
    ran = project.run(busy(project, action="bug"), METEOR_TASKS_LOG_FORMAT="json", **TWO)
    logged = [json.loads(line) for line in ran.err.splitlines() if line.startswith("{")]
    assert ran.code == 1 and "hunter2" not in ran.err
    assert any("KeyError: '***'" in line.get("traceback", "") for line in logged)


def test_a_child_that_crashes_fails_the_run_and_leaves_the_output(project):
    (project / "out.ndjson").write_text("")
    ran = project.run(busy(project, action="kill"), **TWO)
    assert ran.code == 1 and "a child process crashed with signal 9" in ran.run["error"]
    assert (project / "out.ndjson").read_text() == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_child_ends_with_the_command_even_if_its_plugin_hangs(project, number):
    started = project.start("meteor", "run", busy(project, action="hang"), **TWO)
    wait_for(project.hits, 60)
    os.killpg(started.process.pid, number)
    ran = started.wait(8)
    assert [run["status"] for run in ran.runs] == ["cancelled"] * (number != signal.SIGKILL)
    assert "Traceback" not in ran.err and not (project / "out.ndjson").exists()
    wait_for(lambda: not any(map(is_running, children(project))), 5)


def test_a_script_that_calls_the_api_is_not_run_again_by_a_child(project):
    (project / "job.py").write_text(f"import meteor_tasks\nprint(meteor_tasks.run('{busy(project)}')[0].status)")
    said = subprocess.check_output([sys.executable, "job.py"], cwd=project.folder, env=project.env | TWO, text=True)
    assert said == "succeeded\n" and children(project)


def test_work_that_only_waits_starts_all_at_once(project):
    project.run(project.recipe(plugin("numbers", parts=8, per_part=1, seconds=2, log="log"), [FILE]), **TWO).ok()
    assert (project / "log").read_text() == "+" * 8 + "-" * 8


def test_heavy_parts_are_spread_although_the_first_only_waits(project):
    project.run(project.recipe(plugin("heavy", parts=2, per_part=5), [FILE]), **TWO).ok()
    assert len(list(project.folder.glob("reader.*"))) == 2 and project.names() == numbers(10)


def test_a_containers_limits_count(tmp_path, monkeypatch):
    (tmp_path / "pod/own").mkdir(parents=True)
    for name, text in {
        "self": "0::/pod/own\n",
        "pod/own/cpu.max": "max 100000\n",
        "pod/cpu.max": "50000 100000\n",
        "pod/own/memory.max": "1000000\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert room.processes_in_memory() > 0
    monkeypatch.setattr(room, "CGROUPS", tmp_path)
    monkeypatch.setattr(room, "OWN_CGROUP", tmp_path / "self")
    assert (room.cores(), room.processes_in_memory()) == (1, 0)
