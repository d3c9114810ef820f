"""The commands that describe plugins and write recipes."""

import json
import os
import pty
import subprocess
import sys

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from meteor_tasks.cli import meteor
from meteor_tasks.recipe import registry
from meteor_tasks.recipe.loader import load_recipe
from tests.support.project import BIN, FILE, plugin
from tests.support.servers import ROOT, free_port


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output(*arguments, code=0):
    result = CliRunner().invoke(meteor, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if code == 0 else result.stderr


def listed(*arguments):
    return json.loads(output(*arguments, "-f", "json"))


def test_plugins_can_be_listed_by_kind_tag_and_what_they_emit():
    def names(*filters):
        return [each["name"] for each in listed("plugins", "list", *filters)]

    assert names("--type", "processor") == ["annotate", "classify", "enrich", "labels", "metadata", "script"]
    dashboards = ["databricks", "grafana", "looker", "metabase", "powerbi", "redash", "superset", "tableau"]
    assert names("--entity-type", "dashboard") == dashboards
    assert names("--edge-type", "consumed_by") == ["kafka"] and names("--tag", "console") == ["console"]
    assert {"type": "topic", "extractor": "kafka", "urn": "urn:kafka:{scope}:topic:{topic}"} in listed("entities")
    assert "consumed_by" in output("edges") and listed("version") == {"version": "0.3.0"}


def test_info_describes_a_plugin_and_suggests_a_near_name():
    assert "`connection_url`" in output("plugins", "info", "postgres")
    assert "Tested against" in output("plugins", "info", "postgres", "--full")
    assert [each["type"] for each in listed("plugins", "info", "kafka")] == ["extractor", "sink"]
    assert "did you mean compass?" in output("plugins", "info", "compas", code=2)


@pytest.mark.lengthy
@pytest.mark.parametrize("extractor", registry.names("extractor"))
def test_a_new_recipe_lints_clean_and_fits_the_json_schema(extractor, tmp_path):
    others = ("-s", ",".join(registry.names("sink")), "-p", ",".join(registry.names("processor")))
    text = output("recipe", "init", "no", "-e", extractor, "-n", "1.10", *others)
    (tmp_path / "new.yaml").write_text(text)
    # The sample of `annotate` names a file there, which is read when the recipe is loaded.
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    recipe = load_recipe(tmp_path / "new.yaml", {})
    assert (recipe.name, recipe.scope, recipe.warnings) == ("no", "1.10", [])
    jsonschema.Draft7Validator(json.loads(output("recipe", "schema"))).validate(yaml.safe_load(text))


def test_the_json_schema_takes_our_recipes_and_catches_mistakes():
    schema = json.loads(output("recipe", "schema"))
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for file in (it for it in (ROOT / "recipes").rglob("*.yaml") if it.parent.name != "data"):
        validator.validate(yaml.safe_load(file.read_text()))
    good = {"version": "v1beta1", "source": plugin("csv", path="x"), "sinks": [FILE], "schedule": "@daily"}
    wrong = [
        {"source": plugin("csv", paht="x")},
        {"source": {"name": "csv"}},
        {"sinks": []},
        {"sinks": [plugin("fil")]},
    ]
    assert validator.is_valid(good) and not any(validator.is_valid(good | change) for change in wrong)


def test_init_asks_on_a_terminal_and_refuses_to_guess_elsewhere():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"csv\n\nfile console\nlabls\nlabels\n")
    done = subprocess.run([BIN / "meteor", "recipe", "init", "r"], stdin=terminal, capture_output=True, check=True)
    recipe = yaml.safe_load(done.stdout)
    assert [each["name"] for each in (recipe["source"], *recipe["processors"], *recipe["sinks"])] == [
        *("csv", "labels", "file", "console")
    ]
    assert "name the extractor with -e" in output("recipe", "init", "r", code=2)


def test_gen_writes_a_recipe_for_each_entry_and_leaves_other_variables_for_the_run(tmp_path):
    (tmp_path / "template.yaml").write_text(
        "# For {{ .Data.name }}\nname: {{ .Data.name }}\nversion: v1beta1\n"
        "source: {name: csv, scope: s, config: {path: '{{ .Data.path }}'}}\n"
        'sinks: [{name: http, config: {url: "http://u:{{ urlquery .password }}@h/{{ .Urn }}"}}]\n'
    )
    entries = [{"FileName": "one", "Data": {"name": "0123", "path": "it's: #1"}}]
    (tmp_path / "data.yaml").write_text(yaml.safe_dump(entries))
    output("recipe", "gen", "template.yaml", "-d", "data.yaml", "-o", "made")
    recipe = load_recipe(tmp_path / "made/one.yaml", {"password": "a/b"})
    assert (recipe.name, recipe.source.plugin.config["path"].name) == ("0123", "it's: #1")
    assert recipe.sinks[0].plugin.config["url"].reveal() == "http://u:a%2Fb@h/{{ .Urn }}"
    assert (tmp_path / "made/one.yaml").read_text().startswith("# For 0123\n")
    for entry, expected in (
        ({"FileName": "../x"}, "data.yaml:1: each entry needs"),
        ({"FileName": "x"}, "Data.name is not"),
    ):
        (tmp_path / "data.yaml").write_text(yaml.safe_dump([entry]))
        assert expected in output("recipe", "gen", "template.yaml", "-d", "data.yaml", "-o", "made", code=2)


def test_lint_connects_only_when_asked_and_writes_nothing(project, serve):
    server, nowhere = serve(), f"http://127.0.0.1:{free_port()}"
    recipe = project.recipe(plugin("numbers"), [FILE, plugin("http", url=server.url), plugin("http", url=nowhere)])
    project.meteor("lint", recipe).ok()
    ran = project.meteor("lint", "demo.yaml", "--connect")
    assert ran.code == 1 and f"demo.yaml:14: http: cannot reach {nowhere}" in ran.err
    assert (ran.out, server.requests, (project / "out.ndjson").exists()) == ("", [], False)


def test_bash_completes_commands_and_plugin_names():
    script = """eval "$(meteor completion bash)"
    COMP_WORDS=(meteor plugins info post); COMP_CWORD=3; _meteor_completion meteor; echo "${COMPREPLY[@]}" """
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout == "postgres\n"


def test_a_run_that_makes_no_request_does_not_import_the_http_kit():
    code = (
        "import sys, meteor_tasks.cli.request, meteor_tasks.plugin as plugin;"
        "print('meteor_tasks.plugin.http' in sys.modules, plugin.HttpConfig.__name__, hasattr(plugin, 'nothing'))"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout == "False HttpConfig False\n"
