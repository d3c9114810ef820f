import random
import re

import pytest

from meteor_tasks.extractors.looker import Looker
from meteor_tasks.extractors.looker.liquid import versions
from meteor_tasks.extractors.looker.syntax import parse
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.fake_looker import PROJECT, write_project
from tests.extractors.impacts import impact, table
from tests.support.closed_folder import close_folder

VIEW, TABLE = "urn:looker:test:lookml_view:shop.", "urn:postgres:prod:table:shop."


@pytest.fixture
def config(tmp_path):
    entry = {"connection": "dwh", "service": "postgres", "scope": "prod", "database": "shop"}
    return {"path": tmp_path / "lookml", "column_lineage": True, "warehouses": [entry]}


@pytest.fixture
def read(config):
    def read(model, files=(), **more):
        write_project(config["path"], {"shop.model.lkml": f'connection: "dwh"\n{model}', **dict(files)})
        return run_extractor(Looker, config | more)

    return read


def edges(outcome, view="v"):
    found = outcome.by_urn[VIEW + view].edges
    return {it.target_urn.removeprefix(TABLE).replace(VIEW, "view "): it.properties for it in found}


def made(outcome, view="v"):
    """Each field's sources, as `table.column`."""
    found = {}
    for name, edge in edges(outcome, view).items():
        for it in edge.get("columns", ()):
            found.setdefault(it["name"], []).extend(f"{name}.{column}" for column in it["from"])
    return {name: " ".join(sources) for name, sources in found.items()}


def test_a_field_is_made_from_the_columns_behind_its_references(config):
    write_project(config["path"], PROJECT)
    outcome = run_extractor(Looker, config)
    (edge,) = edges(outcome, "orders").values()
    assert edge["uses"] == ["created_at", "id", "status", "tax", "test", "total", "user_id"]
    assert {"name": "revenue", "from": ["status", "tax", "total"], "counted": ["status"]} in edge["columns"]
    assert edge.keys() == {"columns", "uses"}
    status = {"name": "status", "kind": "dimension", "description": 'As "paid".'}
    assert status in outcome.by_urn[VIEW + "orders"].entity.properties["columns"]
    assert edges(run_extractor(Looker, config | {"column_lineage": False}), "orders") == {"sales.orders": {}}


@pytest.mark.parametrize(
    ("field", "sources"),
    [
        ("dimension: x { sql: v.a + b -- c\n ;; }", "t.a t.b"),
        ('dimension: x { sql: ${TABLE}."Mixed" ;; }', "t.Mixed"),
        ("dimension: x { sql: ${v.at_date::date} ;; } dimension_group: at { type: time }", "t.at"),
        ("dimension: x { sql: ${days_open} ;; } dimension_group: open { type: duration sql_start: a ;; }", "t.a"),
        ('dimension: x { case: { when: { sql: ${TABLE}.a > 1 ;; label: "big" } } }', "t.a"),
        ("dimension: x { sql: (SELECT max(u.b) FROM u) ;; }", "u.b"),
        ("dimension: x { sql: a ;; html: {{ y._value }} ;; } dimension: y {}", "t.a t.y"),
        ("dimension: x { sql: {% if p._in_query %} a {% elsif q %} b {% else %} c {% endif %} ;; }", "t.a t.b t.c"),
        ("dimension: x { sql: a > {% parameter p %} ;; } parameter: p { type: number }", "t.a"),
        ("dimension: x { sql: a = '{{ _user_attributes['b'] }}' ;; }", "t.a"),
        ("filter: x { sql: {% condition x %} ${y} {% endcondition %} ;; } dimension: y {}", "t.y"),
        ('measure: x { type: count filters: { field: y value: "1" } } dimension: y {}', "t.y"),
        (
            "dimension: x { sql: ${TABLE}.{% parameter p %} ;; } parameter: p { type: unquoted"
            ' allowed_value: { value: "a" } allowed_value: { value: "b" } }',
            "t.a t.b",
        ),
    ],
)
def test_each_kind_of_field_is_traced(read, field, sources):
    outcome = read(f"explore: v {{}} view: v {{ sql_table_name: t ;; {field} }}")
    assert (made(outcome)["x"], outcome.warnings) == (sources, [])


@pytest.mark.parametrize("sql", ["${TABLE}.{{ _user_attributes['c'] }}", "a +* (", "${gone}"])
def test_a_field_that_cannot_be_traced_leaves_the_others_exact_and_gives_no_all_clear(read, sql):
    outcome = read(f"explore: v {{}} view: v {{ dimension: a {{}} dimension: x {{ sql: {sql} ;; }} }}")
    assert edges(outcome) == {"v": {"columns": [{"name": "a", "from": ["a"]}]}}
    assert outcome.by_urn[VIEW + "v"].unknown == ["column_lineage"]


@pytest.mark.parametrize(
    ("source", "tables", "is_known"),
    [
        ("sql_table_name: s.t AS old ;;", ["s.t"], True),
        ("sql_table_name: (SELECT * FROM t) ;;", ["t"], True),
        ("sql_table_name:\n -- if dev -- test.t\n -- if prod -- s.t\n ;;", ["s.t"], True),
        ("derived_table: { sql: SELECT * FROM t WHERE {% condition f %} t.b {% endcondition %}; ;; }", ["t"], True),
        ("sql_table_name: {% if a %} t {% else %} u {% endif %} ;;", [], False),
        ("sql_table_name: t{% if a %}_test{% endif %} ;;", [], False),
        ("sql_table_name: t {%- if a -%} _test {%- endif %} ;;", [], False),
        ("sql_table_name: {{ _user_attributes['schema'] }}.t ;;", [], False),
        ("sql_table_name: t_{% parameter p %} ;; parameter: p { type: number }", [], False),
        ("sql_table_name: @{unset}.t ;;", [], False),
        ("derived_table: { sql: SELECT t.a FROM t, {% if a %} u {% else %} w {% endif %} ;; }", ["t"], False),
        ("derived_table: { sql_create: CREATE TABLE ${SQL_TABLE_NAME} (a int) ;; }", [], False),
        ("sql_table_name: UNNEST(w.items) ;;", [], False),
        ("extends: [elsewhere]", [], False),
    ],
)
def test_a_table_is_linked_only_if_it_is_certain(read, source, tables, is_known):
    outcome = read(f"explore: v {{}} view: v {{ {source} dimension: a {{}} }}")
    assert (list(edges(outcome)), "lineage" not in outcome.by_urn[VIEW + "v"].unknown) == (tables, is_known)
    assert bool(outcome.warnings) != is_known


def test_refinements_apply_in_the_order_of_the_includes_and_before_extends(read):
    files = {
        "base.lkml": "view: base { extension: required sql_table_name: t ;; dimension: a {} dimension: b {} }"
        "view: v { extends: [base] dimension: b { sql: own ;; } }",
        "layers/z.lkml": 'include: "../base" view: +base { dimension: a { sql: z ;; } dimension: b { sql: z ;; } }',
        "layers/y.lkml": 'include: "/base.lkml" view: +base { dimension: a { sql: ${EXTENDED} + y ;; } }',
        "unused.lkml": "view: +v { sql_table_name: wrong ;; }",
        "other.model.lkml": 'connection: "dwh" include: "base" explore: v {} view: +v { sql_table_name: u ;; }',
    }
    outcome = read('include: "layers/z" include: "/**/y" explore: v {}', files)
    assert made(outcome) == {"a": "t.y t.z", "b": "t.own"}
    assert outcome.by_urn["urn:looker:test:lookml_view:other.v"].edges[0].target_urn == TABLE + "u"


def test_constants_and_views_come_from_other_projects(read, tmp_path):
    hub = {"v.view.lkml": 'include: "/hub/base"', "base.lkml": "view: v { sql_table_name: @{schema}.@{table} ;; }"}
    hub["manifest.lkml"] = 'constant: schema { value: "a" } constant: table { value: "t" }'
    manifest = 'constant: own { value: "b" } local_dependency: { project: "hub" override_constant: schema {'
    model, files = 'include: "//hub/*.view" explore: v {}', {"manifest.lkml": manifest + ' value: "@{own}" } }'}
    others = {"hub": write_project(tmp_path / "hub", hub)}
    assert list(edges(read(model, files, other_projects=others))) == ["b.t"]
    assert list(edges(read(model, files, other_projects=others, constants={"table": "u"}))) == ["b.u"]
    outcome = read(model, files)
    assert (edges(outcome), "lineage" in outcome.by_urn[VIEW + "v"].unknown) == ({}, True)
    assert outcome.warnings[0] == "the model shop includes files of hub: add that to `other_projects`"


def test_impact_passes_through_derived_tables(read, tmp_path):
    outcome = read("""
        explore: v {} explore: native {}
        view: paid { derived_table: { sql: SELECT id, net + tax AS gross, note FROM t WHERE ok ;; } }
        view: every { derived_table: { sql: SELECT * FROM ${paid.SQL_TABLE_NAME} ;; } }
        view: v {
          derived_table: { sql: SELECT id, every.gross * 2 AS twice FROM ${every.SQL_TABLE_NAME} ;; }
          dimension: id {}  measure: total { type: sum  sql: ${TABLE}.twice ;; }
        }
        view: native {
          derived_table: { explore_source: v {
            column: id {}  column: sum { field: v.total }  derived_column: half { sql: sum / 2 ;; }
          } }
          dimension: half {}
        }
    """)
    assert made(outcome, "native") == {"half": "view v.total"}
    assert made(outcome) == {"id": "view every.sql:id", "total": "view every.sql:gross"}
    assert (edges(outcome, "native")["view v"]["filters"], outcome.warnings) == (["id"], [])
    records = [table(TABLE + "t", "id net tax note ok other"), *outcome.records]
    effects = {column: impact(tmp_path, records, TABLE + "t", column)[0] for column in ("tax", "note", "ok", "other")}
    assert effects["tax"] == dict.fromkeys(("paid", "every", "v", "native"), "breaks")
    assert (effects["note"], effects["ok"]["native"], effects["other"]) == ({"paid": "breaks"}, "rows", {})


def test_a_join_may_unnest_an_array_add_fields_or_name_its_own_table(read):
    outcome = read("""
        explore: v {
          join: items { sql: LEFT JOIN UNNEST(${v.items}) AS items ;; }
          join: tags { from: items  sql_table_name: UNNEST(v.tags) ;;  sql_on: TRUE ;; }
          join: ratios { sql: ;; }
          join: old { from: v  sql_table_name: archive ;;  sql_on: ${old.n} = ${v.n} ;; }
        }
        view: v { dimension: items {} dimension: n {} }
        view: items { dimension: sku {} }
        view: ratios { dimension: growth { sql: ${v.n} / ${old.n} ;; } }
    """)
    assert made(outcome, "items") == {"sku": "view v.items view v.sql:tags"}
    assert made(outcome, "ratios") == {"growth": "view v.n view v.old.n"}
    assert (list(edges(outcome, "v.old")), outcome.warnings) == (["archive"], [])


@pytest.mark.parametrize(
    "join", ["sql_on: id = 1 ;;", "sql_on: v.id IN (SELECT 1 FROM t) ;;", "sql: JOIN t ON true ;;"]
)
def test_a_join_that_cannot_be_followed_leaves_its_explore_unknown(read, join):
    outcome = read(f"explore: v {{ join: w {{ {join} }} }} view: v {{}} view: w {{}}")
    assert outcome.by_urn["urn:looker:test:explore:shop::v"].unknown == ["lineage"]


def test_circles_end(read):
    outcome = read("""
        include: "*.model"  explore: v {} explore: w {}
        view: v { sql_table_name: ${v.SQL_TABLE_NAME} ;;
          dimension: a { sql: ${b} + c ;; } dimension: b { sql: ${a} ;; } }
        view: w { extends: [w] }
    """)
    assert (len(outcome.records), outcome.errors) == (4, [])


@pytest.mark.parametrize(
    "text", ["a: b ;", "sql: a", 'label: "a', "}", "view: a { ]", 'view: a { label: "a" label: "b" }', "view: a {"]
)
def test_a_broken_file_is_named_with_its_line_and_nothing_is_removed(config, text):
    write_project(config["path"], PROJECT)
    before = run_extractor(Looker, config)
    write_project(config["path"], {"views/users.view.lkml": f"# One\n\n{text}"})
    outcome = run_extractor(Looker, config)
    assert [bool(re.search(r"users.view.lkml:3: \w", it)) for it in outcome.errors] == [True]
    assert all("lineage" in it.unknown for it in outcome.records)
    assert list(edges(outcome, "orders")) == ["sales.orders"]
    assert run_removals(Looker, config, before)[0] == []


def test_a_folder_that_cannot_be_listed_is_named_and_nothing_is_removed(config, read, monkeypatch):
    before = read('include: "/more/*" explore: v {} view: v {}', {"more/w.lkml": "explore: w {} view: w {}"})
    close_folder(monkeypatch, config["path"] / "more")
    outcome = run_extractor(Looker, config)
    assert [bool(re.search("lookml/more .*Permission denied", it)) for it in outcome.errors] == [True]
    assert outcome.records and all("lineage" in it.unknown for it in outcome.records)
    assert run_removals(Looker, config, before)[0] == []


def test_nothing_is_removed_for_a_missing_include_or_an_empty_model(config, read):
    before = read('include: "more" include: "sales.dashboard"', {"more.lkml": "explore: v {} view: v {}"})
    (config["path"] / "more.lkml").unlink()
    assert run_extractor(Looker, config).warnings == ["the model shop includes more, which was not found"]
    assert (len(before.records), run_removals(Looker, config, before)[0]) == (2, [])
    write_project(config["path"], {"shop.model.lkml": ""})
    assert run_removals(Looker, config, before)[0] == []


def test_a_folder_without_a_model_is_an_error(config):
    write_project(config["path"], {"a.view.lkml": ""})
    with pytest.raises(Permanent, match=r"holds no \*.model.lkml"):
        run_extractor(Looker, config)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_files_saved_on_other_systems_read_the_same(config, encoding, newline):
    write_project(config["path"], PROJECT)
    clean = run_extractor(Looker, config).records
    for name, text in PROJECT.items():
        (config["path"] / name).write_text(text.replace("  ", "\xa0 "), encoding, newline=newline)
    assert run_extractor(Looker, config).records == clean


def test_a_nul_does_not_end_the_file():
    assert parse("a: b\0\nc: d", "file") == {"a": "b", "c": "d"}


def test_damaged_text_is_parsed_or_refused():
    rng = random.Random(1)
    for _ in range(300):
        text = rng.choice(list(PROJECT.values()))
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *'{}[]:;,"#\\', ";;"]) + text[at + rng.choice([0, 1, 9, 999]) :]
        try:
            assert isinstance(parse(text, "file"), dict)
        except Permanent as error:
            assert 1 <= int(str(error).split(":")[1]) <= text.count("\n") + 1


def test_the_versions_of_liquid_hold_every_branch_and_never_two_of_one_block():
    rng = random.Random(1)

    def template(depth, paths, path=()):
        if not depth or rng.random() < 0.3:
            paths.append(path)
            return f" w{len(paths) - 1} "
        block, text = rng.random(), ""
        for n, tag in enumerate(["if a", "elsif b", "else"][: rng.randint(1, 3)]):
            text += f"{{% {tag} %}}" + "".join(template(depth - 1, paths, (*path, (block, n))) for _ in range(2))
        return text + "{% endif %}"

    for _ in range(100):
        found = versions(template(3, paths := []), lambda name: None)
        words = [[int(it[1:]) for it in each.split()] for each in found]
        assert {it for each in words for it in each} == set(range(len(paths)))
        for each in words:
            taken = {step for it in each for step in paths[it]}
            assert len(taken) == len(dict(taken))


def test_a_user_attribute_in_a_tables_name_takes_the_value_that_the_recipe_gives(read):
    model = "explore: v {} view: v { sql_table_name: {{ _user_attributes['schema'] }}.t ;; }"
    assert list(edges(read(model, user_attributes={"schema": "marts"}))) == ["marts.t"]
    outcome = read(model, user_attributes={"other": "marts"})
    assert (edges(outcome), outcome.by_urn[VIEW + "v"].unknown) == ({}, ["lineage"])
    assert "`user_attributes`" in outcome.warnings[0]


def test_a_model_without_an_explore_is_named(read):
    assert "the model shop has no explore, so none of its views is collected" in read("view: v {}").warnings
