import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import ValidationError

from meteor_tasks.plugin import Entity, Record
from meteor_tasks.processors.classify import Classify
from meteor_tasks.processors.classify.builtin import TAGS
from meteor_tasks.testing import check_plugin, run_processor

SETS = Path(__file__).parent / "classify_columns"


def classified(table, columns, **config):
    record = Record(Entity(f"urn:postgres:s:table:shop.{table}", "table", table, properties={"columns": columns}))
    return run_processor(Classify, config, [record]).records[0].entity.properties["columns"]


def tags(table, *names, **config):
    columns = classified(table, [name if isinstance(name, dict) else {"name": name} for name in names], **config)
    return {column["name"]: column["tags"] for column in columns if "tags" in column}


def flat(columns, parent=""):
    for column in columns:
        yield parent + column["name"], column
        yield from flat(column.get("columns", ()), f"{parent}{column['name']}.")


def judged(file, is_nested=True):
    """Each column of a labelled set, with its label and the tag that it was given."""
    tables, labels = {}, {}
    for line in (SETS / file).read_text().splitlines():
        if line.startswith(" "):
            table = next(reversed(tables))
            path, type, label, comment = [*map(str.strip, line.split("|")), "", "", ""][:4]
            parent, _, name = path.rpartition(".") if is_nested else ("", "", path)
            siblings = dict(flat(tables[table]))[parent].setdefault("columns", []) if parent else tables[table]
            siblings.append({"name": name, "data_type": type, "description": comment})
            labels[table, path] = f"pii.{label}" if label else None
        elif line and not line.startswith("#"):
            tables[line] = []
    return [
        (f"{table}.{path}", labels[table, path], column.get("tags", [None])[0])
        for table, columns in tables.items()
        for path, column in flat(classified(table, columns))
    ]


def test_contract():
    check_plugin(Classify)
    assert [tag for tag in TAGS if f"`{tag}`" not in Classify.__doc__] == []


@pytest.mark.parametrize("is_nested", [True, False], ids=["nested", "dotted"])
def test_every_tuning_column_is_right(is_nested):
    assert [row for row in judged("tuning.txt", is_nested) if row[1] != row[2]] == []


def test_the_page_gives_the_figures_of_the_held_out_columns():
    rows = judged("held_out.txt")
    labelled, tagged = (sum(bool(row[at]) for row in rows) for at in (1, 2))
    right = sum(bool(label) and label == tag for _, label, tag in rows)
    figures = [
        f"{len(rows)} model-labelled columns",
        f"| Precision | {right / tagged:.0%} | {right} of the {tagged} tags",
        f"| Recall | {right / labelled:.0%} | {right} of the {labelled} columns",
    ]
    assert len(rows) >= 300
    assert [figure for figure in figures if figure not in Classify.__doc__] == []


@pytest.mark.parametrize(
    ("had", "has"),
    [(["gdpr"], ["gdpr", "pii.email"]), (["pii.email", "a"], ["pii.email", "a"]), ("a", ["a", "pii.email"])],
)
def test_the_tags_that_a_column_has_stay(had, has):
    assert tags("t", {"name": "email", "tags": had}, {"name": "id", "tags": had}) == {"email": has, "id": had}


def test_a_flag_of_mysql_holds_no_personal_data():
    flag = {"name": "phone", "data_type": "tinyint", "full_type": "tinyint(1)"}
    number = {"name": "fax", "data_type": "bigint", "full_type": "bigint(20)"}
    assert tags("customers", flag, number) == {"fax": ["pii.phone"]}


def test_a_rule_adds_a_tag_where_all_its_conditions_hold():
    rules = [
        {"tag": "pay", "columns": "*SALARY*, bonus", "tables": ["hr_*"]},
        {"tag": "net", "types": ["inet"], "tables": ["urn:postgres:*:shop.*"]},
        {"tag": "closed", "comments": ["*confidential*"]},
        {"tag": "pii.email", "columns": ["email", "work.box"]},
    ]
    columns = ["base_salary", "email", "work.box", {"name": "a", "data_type": "INET", "description": "Confidential."}]
    found = {"email": ["pii.email"], "work.box": ["pii.email"], "a": ["net", "closed"]}
    assert tags("hr_pay", *columns, rules=rules) == found | {"base_salary": ["pay"]}
    assert tags("offers", *columns, rules=rules) == found


def test_rules_can_be_narrowed_and_turned_off():
    def tagged(table, **config):
        return list(tags(table, "email", "phone", "ssn", **config))

    narrowed = [{"tag": "pii.email", "except": ["News.email", "phone"]}, {"tag": "pii.government_id", "builtin": False}]
    assert (tagged("news", rules=narrowed), tagged("users", rules=narrowed)) == (["phone"], ["email", "phone"])
    assert tagged("users", builtin=False) == []
    assert tagged("users", builtin=False, rules=[{"tag": "pii.phone", "builtin": True}]) == ["phone"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [({"tag": "pii.mail", "builtin": False}, "has no built-in rule"), ({"tag": "a"}, "needs one of")],
)
def test_a_rule_that_can_do_nothing_is_refused(rule, words):
    with pytest.raises(ValidationError, match=words):
        Classify.Config().load({"rules": [rule]})


@pytest.mark.parametrize("columns", [None, "email", ["email"], [{"name": None}, 3], {"name": "email"}, [{"name": "."}]])
def test_what_is_no_list_of_columns_is_left_alone(columns):
    assert classified("users", columns) == columns


@given(st.text(), st.text(min_size=1), st.text(), st.text())
def test_any_text_gets_at_most_one_built_in_tag_and_nothing_else_changes(table, name, type, comment):
    column = {"name": name, "data_type": type, "description": comment}
    (after,) = classified(table, [column])
    assert after.pop("tags", None) in [None, *([tag] for tag in TAGS)] and after == column


def test_the_example_recipe_tags_a_file(project):
    (project / "customers.csv").write_text("id,Name,E-Mail\n1,x,y\n")
    project.run(Path(__file__).parents[2] / "recipes/examples/classify.yaml").ok()
    columns = json.loads((project / "classified.ndjson").read_text())["entity"]["properties"]["columns"]
    assert [column.get("tags") for column in columns] == [None, ["pii.name"], ["pii.email"]]
