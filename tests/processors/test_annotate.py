import json

import pytest

from meteor_tasks.plugin import Edge, Entity, Record
from meteor_tasks.plugin.catalogs import LooseNames, Owner, owners_of
from meteor_tasks.processors.annotate import Annotate
from meteor_tasks.processors.classify import Classify
from meteor_tasks.recipe.loader import load_recipe
from meteor_tasks.recipe.problems import Invalid
from meteor_tasks.testing import check_plugin, run_processor
from tests.sinks.catalog_records import JUNK, USER, model, source
from tests.sinks.fake_datahub import FakeDataHub
from tests.support.project import FILE, plugin

ORDERS = "urn:postgres:app:table:shop.orders"
EXAMPLE = Annotate.__doc__.split("```")[1].removeprefix("yaml")


def table(path, *columns, service="postgres", edges=(), **properties):
    listed = [it if isinstance(it, dict) else {"name": it} for it in columns]
    urn, name = f"urn:{service}:w:table:{path}", path.rpartition(".")[2]
    return Record(Entity(urn, "table", name, service, "From the source", {"columns": listed, **properties}), [*edges])


@pytest.fixture
def annotate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *records, **config):
        (tmp_path / "notes.yaml").write_text(text)
        return run_processor(Annotate, {"path": "notes.yaml", **config}, records)

    return run


def inputs(record):
    return {edge.target_urn: edge.properties for edge in record.edges if edge.type == "derived_from"}


def test_it_keeps_the_plugin_contract():
    check_plugin(Annotate)


def test_the_manuals_example(annotate):
    addr = {"name": "addr", "tags": ["pii.address", "pii.email"]}
    records = table("dwh.ops.mailing", addr), table("dwh.ops.report"), table("dwh.fivetran_crm.deals", "id")
    run = annotate(EXAMPLE, *records, other := table("dwh.raw.mailing", addr))
    mailing, report, copy, untouched = run.records
    assert (run.warnings, untouched) == ([], other)
    assert mailing.entity.description == "Who gets the newsletter"
    assert mailing.entity.properties == {
        "columns": [
            addr
            | {"description": "Where it is sent", "terms": ["Subscriber"]}
            | {"tags": ["pii.email"], "removed_tags": ["pii.address"]}
        ],
        "tags": ["gold"],
        "glossary": {"Subscriber": "Someone who has confirmed their address."},
    }
    assert owners_of(mailing) == owners_of(report) == [Owner("growth@example.com")]
    assert (report.entity.description, inputs(report)) == ("From the source", {ORDERS: {}})
    traced = {"columns": [{"name": "id", "from": ["id"]}], "uses": ["id"], "unnamed": ["id"], "loose_names": True}
    assert inputs(copy) == {"urn:mariadb:crm:table:crm.deals": traced}


def test_later_entries_replace_owners_and_descriptions_and_add_the_rest(annotate):
    text = """
    - {match: "*", description: First, owners: [platform], tags: [pii.a, piie, old], remove_tags: [back], terms: [A]}
    - {match: t, description: Second, owners: [ann@example.com, "team:growth", bo], remove_tags: [pii, old], terms: [B]}
    - {match: "urn:postgres:w:table:dwh.t", tags: [back]}
    - {term: A}
    - {term: B}
    """
    own = Edge("owned_by", "urn:postgres:w:table:dwh.t", "urn:tool:s:user:7", {"email": "ann@example.com"})
    (record,) = annotate(text, table("dwh.t", edges=[own], tags=["pii"])).records
    properties = record.entity.properties
    assert (record.entity.description, properties["terms"]) == ("Second", ["A", "B"])
    assert (properties["tags"], properties["removed_tags"]) == (["piie", "back"], ["pii", "old"])
    assert owners_of(record) == [Owner("ann@example.com"), Owner("growth", is_team=True), Owner("bo")]
    assert [edge.source for edge in record.edges] == ["postgres", "annotate", "annotate"]


def test_classify_does_not_put_back_a_removed_tag(annotate):
    records = annotate("- {match: users, columns: {email: {remove_tags: pii}}}", table("dwh.users", "email", "ssn"))
    (record,) = run_processor(Classify, {}, records.records).records
    assert [column.get("tags") for column in record.entity.properties["columns"]] == [None, ["pii.government_id"]]


def test_a_tag_is_removed_in_any_letter_case_as_the_catalog_reads_it(annotate):
    users = table("dwh.users", {"name": "email", "tags": ["Pii.Email", "gold"]})
    records = annotate("- {match: users, columns: {email: {remove_tags: PII}}}", users)
    (record,) = run_processor(Classify, {}, records.records).records
    assert record.entity.properties["columns"][0]["tags"] == ["gold"]


def test_nested_columns_go_by_their_paths_and_junk_is_no_crash(annotate):
    text = "- {match: '*', tags: [a], copy_of: {service: mysql, scope: s, database: d}, columns: {x.y: {tags: [b]}}}"
    junk = table("dwh.junk")
    junk.entity.properties |= JUNK
    nested, _, user = annotate(text, table("dwh.t", {"name": "x", "columns": [{"name": "y"}]}), junk, USER).records
    assert nested.entity.properties["columns"][0]["columns"] == [{"name": "y", "tags": ["b"]}]
    assert user.entity == USER.entity


def test_dbt_nodes_are_matched_by_their_tables_and_are_no_copies(annotate):
    text = f"""
    - match: shop.public.t
      tags: [gold]
      copy_of: {{service: mysql, scope: s, database: d}}
      derived_from: ["{ORDERS}"]
    """
    built, described = annotate(text, model("m", builds="t"), source("t")).records
    assert built.entity.properties["tags"] == described.entity.properties["tags"] == ["gold"]
    assert (list(inputs(built)), inputs(described)) == ([ORDERS], inputs(source("t")))


def test_a_dbt_node_of_a_service_with_two_levels_is_matched_by_its_table(annotate):
    node = model("m", builds="t")
    node.entity.properties |= {"database": "", "schema": "shop"}
    (built,) = annotate("- {match: shop.t, tags: [gold]}", node).records
    assert built.entity.properties.get("tags") == ["gold"]


def test_a_stated_edge_neither_doubles_a_traced_one_nor_leads_to_its_own_start(annotate):
    own = "urn:postgres:w:table:dwh.t"
    traced = Edge("derived_from", own, ORDERS, {"uses": ["id"]})
    (record,) = annotate(f"- {{match: t, derived_from: ['{ORDERS}', '{own}']}}", table("dwh.t", edges=[traced])).records
    assert [edge.properties for edge in record.edges] == [{"uses": ["id"]}]


@pytest.mark.parametrize(
    ("service", "name", "place", "original"),
    [
        ("snowflake", "DEALS", "service: postgresql, scope: s", "urn:postgres:s:table:crm.deals"),
        ("postgres", "DEALS", "service: postgres, scope: s, schema: eu", "urn:postgres:s:table:crm.eu.DEALS"),
        ("postgres", "deals", "service: oracle, scope: s, schema: HR", "urn:oracle:s:table:crm.HR.DEALS"),
        ("postgres", "deals", "service: duckdb, scope: s", "urn:duckdb:s:table:crm.main.deals"),
        ("postgres", "deals", "service: mongodb, scope: s", "urn:mongodb:s:collection:crm.deals"),
        ("postgres", "deals", "service: bigquery, schema: eu", "urn:bigquery:crm:table:crm:eu.deals"),
    ],
)
def test_the_original_has_the_urn_that_its_extractor_gives(annotate, service, name, place, original):
    run = annotate(f"- {{match: '*', copy_of: {{database: crm, {place}}}}}", table(f"dwh.c.{name}", service=service))
    assert list(inputs(run.records[0])) == [original]


def test_maps_rename_or_leave_out_and_a_glob_skips_views_and_the_tools_columns(annotate):
    text = """
    - match: dwh.c.*
      copy_of:
        service: mysql
        scope: s
        database: crm
        tables: {deals: Opportunity, audit: ~, daels: x}
        columns: {sum: Total, loaded_at: ~}
    """
    deals = table("dwh.c.deals", "id", "sum", "loaded_at", "_FIVETRAN_SYNCED")
    run = annotate(text, deals, table("dwh.c.audit"), table("dwh.c.v", kind="view"))
    columns = inputs(run.records[0])["urn:mysql:s:table:crm.Opportunity"]["columns"]
    assert columns == [{"name": "id", "from": ["id"]}, {"name": "sum", "from": ["Total"]}]
    assert [record.edges for record in run.records[1:]] == [[], []]
    assert run.warnings == ["notes.yaml:7: the table daels is not in dwh.c.*"]


def test_a_loose_name_is_found_only_where_there_is_no_choice():
    names = LooseNames(["OrderID", "a_b", "ab"])
    assert [names.get(name) for name in ("order_id", "ab", "AB", "other")] == ["OrderID", "ab", None, None]


@pytest.mark.parametrize(
    ("pattern", "is_reported"),
    [
        *((it, True) for it in ("dwh.ops.x", "dwh.opps.*", "DWH.ops.t", "ops.x", "x", "urn:postgres:w:table:dwh.x")),
        *((it, False) for it in ("crm.x", "*_tmp", "urn:postgres:w:table:crm.x", "urn:postgres:other:table:dwh.x")),
        *((it, False) for it in ("urn:metabase:bi:*", "metabase::bi/card/1", "shop.public.x")),
    ],
)
def test_an_entry_that_matches_nothing_is_reported_unless_it_is_for_another_source(annotate, pattern, is_reported):
    text, records = f"- match: dwh.ops.u\n- match: '{pattern}'\n", [table("dwh.ops.t"), table("dwh.ops.u"), model("m")]
    warning = f"notes.yaml:2: nothing matches {pattern}"
    assert annotate(text, *records).warnings == [warning] * is_reported
    assert annotate(text, *records, shared=False).warnings == [warning]


def test_an_empty_file_is_reported(annotate):
    assert annotate("# Nothing\n", table("a.t")).warnings == ["notes.yaml has no entries, so nothing was added"]


def test_a_column_is_reported_if_no_match_that_lists_all_its_columns_has_it(annotate):
    text = "- match: '*'\n  columns:\n    a: {tags: [x]}\n    b: {tags: [x]}\n"
    warnings = annotate(text, table("dwh.t"), table("dwh.u", "a"), table("dwh.v")).warnings
    assert warnings == ["notes.yaml:4: the column b is not in *"]
    assert annotate(text, model("m"), table("dwh.t").mark_unknown("columns")).warnings == []


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("- match: a\n  onwers: [b]", 2, "unknown key; did you mean owners?"),
        ("- match: a\n- owners: [b]", 2, "needs `match`"),
        ("- match: a\n  columns:\n    b:\n      tgas: [c]", 4, "unknown key; did you mean tags?"),
        ("- match: a\n  columns:\n    b: text", 3, "must be a map"),
        ("- match: a\n  columns: [b]", 2, "must be a map of column names"),
        ("- match: a\n  terms: [Lead]", 2, "add `- term: Lead`"),
        ("- term: Lead\n- match: a\n  columns:\n    b: {terms: [lead]}", 4, "did you mean Lead?"),
        ("- term: Lead\n- term: lead", 2, "Lead is already defined"),
        ("- term: Lead\n  tags: [a]", 2, "does not go with `term`"),
        ("- match: a\n  tags: ['']", 2, "not empty"),
        ("- match: a\n  derived_from: [shop.orders]", 2, "must be one whole URN"),
        ("- match: a\n  copy_of: {service: mariadb, scope: s, databse: d}", 2, "did you mean database?"),
        ("- match: a\n  copy_of: {service: maraidb, scope: s, database: d}", 2, "did you mean mariadb?"),
        ("- match: a\n  copy_of: {service: mysql, database: d}", 2, "scope: is required"),
        ("- match: a\n  copy_of: {service: mysql, scope: s, database: d, schema: x}", 2, "mysql has no schemas"),
        ("- match: a\n  copy_of: {service: oracle, scope: s, database: d}", 2, "schema: is required for oracle"),
        ("- match: a\n- match: *_tmp", 2, "quote a value that starts with *"),
        ("match: a", 1, "list"),
    ],
)
def test_lint_gives_the_line_of_each_problem(project, monkeypatch, text, line, problem):
    monkeypatch.chdir(project.folder)
    (project / "notes.yaml").write_text(text)
    with pytest.raises(Invalid) as raised:
        load_recipe(project.recipe(plugin("csv", path="a"), [FILE], [plugin("annotate", path="notes.yaml")]), {})
    assert any((it.file, it.line) == ("notes.yaml", line) and problem in it.message for it in raised.value.problems)


def test_a_run_of_several_batches_reports_an_unmatched_entry_once(either):
    (either / "notes.yaml").write_text("".join(f"- {{match: '{n}', owners: [ann]}}\n" for n in (1, 1400, "none")))
    annotating = plugin("annotate", path="notes.yaml", shared=False)
    ran = either.run(either.recipe(plugin("numbers", per_part=1500), [FILE], [annotating])).ok()
    assert ran.run["warnings"] == ["notes.yaml:3: nothing matches none"]
    records = [json.loads(line) for line in (either / "out.ndjson").read_text().splitlines()]
    assert [record["entity"]["name"] for record in records if "urn:user:ann" in str(record)] == ["1", "1400"]


def test_an_incremental_run_sends_what_an_edit_changes_and_takes_back_a_deleted_entry(project, serve):
    hub, dataset = FakeDataHub(serve), "urn:li:dataset:(urn:li:dataPlatform:file,s/a.csv,PROD)"
    (project / "in").mkdir()
    for name in "ab":
        (project / f"in/{name}.csv").write_text("id\n1\n")
    sinks, annotating = [plugin("datahub", **hub.config)], plugin("annotate", path="notes.yaml")
    recipe = project.recipe(plugin("csv", path="in"), sinks, [annotating], incremental=True)

    def after(text):
        (project / "notes.yaml").write_text(text)
        changed = project.run(recipe).ok().run["sinks"][0]["changed"]
        lists = {"ownership": "owners", "globalTags": "tags", "glossaryTerms": "terms", "upstreamLineage": "upstreams"}
        return changed, [len(hub.aspects.get((dataset, aspect), {}).get(key, ())) for aspect, key in lists.items()]

    assert after("") == (0, [0] * 4)
    entry = f"- {{match: a.csv, owners: [ann], tags: [gold], terms: [A], derived_from: ['{ORDERS}']}}\n"
    assert after(f"{entry}- term: A") == (1, [1] * 4)
    assert after("- term: A") == (1, [0] * 4)
