"""Project files, from the folder to the answers of `impact` and `graph`."""

import json

import pytest

from meteor_tasks.catalog.questions import Catalog
from meteor_tasks.extractors.powerbi import PowerBi
from meteor_tasks.plugin import ConfigError, Permanent
from meteor_tasks.testing import check_extractor, run_extractor
from tests.extractors.powerbi_project import (
    column,
    measure,
    postgres_query,
    title_of,
    tmdl_table,
    write,
    write_model,
    write_project,
    write_report,
)
from tests.sinks.catalog_records import dataset
from tests.sinks.fake_datahub import FakeDataHub
from tests.sinks.fake_marquez import FakeMarquez
from tests.sinks.fake_openmetadata import FakeOpenMetadata
from tests.support.closed_folder import close_folder

BI, SHOP = "urn:powerbi:test:", "urn:postgres:prod:table:shop."
SALES, PEOPLE = f"{BI}model_table:Shop.Sales", f"{BI}model_table:Shop.People"


def run(folder, **config):
    return run_extractor(PowerBi, {"path": folder, "warehouses": [{"service": "postgres", "scope": "prod"}]} | config)


def catalog_of(folder):
    outcome = run(folder)
    assert not outcome.errors
    (folder / "bi.ndjson").write_bytes(b"\n".join(it.to_json() for it in outcome.records))
    return Catalog(folder / "bi.ndjson")


def affected(catalog, table, name, type="chart"):
    found = catalog.impact(SHOP + table, name).affected
    return {it.name + ("" if it.certain else "?") for it in found if it.type == type}


def uses(folder, name="Shop", **config):
    charts = run(folder, **config).by_urn[f"{BI}report:{name}"].entity.properties["charts"]
    return {it["name"]: it.get("uses") for it in charts}


@pytest.fixture
def star(tmp_path):
    steps = ("Table.SelectRows({}, each [is_test] = false)", 'Table.RemoveColumns({}, {"note"})')
    columns = {"Net": "net", "Tax": "tax", "Buyer": "buyer_id", "Gross": "= [Net] + Sales[Tax]", "Day": "day"}
    measures = {"Total": "SUM(Sales[Gross])", "Orders": "COUNTROWS(Sales)", "Buyers": "DISTINCTCOUNT([Buyer])"}
    people = tmdl_table("People", postgres_query("shop", "public", "people"), {"Id": "id", "Rank": "rank"})
    people += "\tcolumn Tier\n\t\tsourceColumn: tier\n\t\tsortByColumn: Rank\n"
    people += "\thierarchy Tiers\n\t\tlevel Top\n\t\t\tcolumn: Tier\n"
    files = {
        "tables/Sales": tmdl_table("Sales", postgres_query("shop", "public", "orders", *steps), columns, measures),
        "tables/People": people,
        "relationships": "relationship 1\n\tfromColumn: Sales.Buyer\n\ttoColumn: 'People'.Id\n",
    }
    write_model(tmp_path, files)
    total, tier = measure("Sales", "Total"), column("People", "Tier")
    visuals = {"Total": [total], "By tier": [tier, total], "Tiers": [tier], "Orders": [measure("Sales", "Orders")]}
    write_report(tmp_path, visuals)
    return tmp_path


def test_project_files_keep_the_contract(star):
    class Files(PowerBi):
        """Project files have no dashboards and no owners."""

        service = "powerbi"
        entities = {type: urn for type, urn in PowerBi.entities.items() if type not in ("dashboard", "user")}
        edges = {type: ends for type, ends in PowerBi.edges.items() if type != "owned_by"}

    check_extractor(Files, {"path": star})


def test_a_warehouse_column_is_followed_to_the_very_visual_and_back(tmp_path):
    catalog = catalog_of(write_project(tmp_path))
    assert affected(catalog, "orders", "amount") == {"Revenue"}
    assert affected(catalog, "orders", "amount", "measure") == {"Total", "Revenue"}
    assert affected(catalog, "orders", "amount", "report") == {"Shop"}
    assert affected(catalog, "orders", "status") == {"Statuses"}
    assert affected(catalog, "orders", "unused", "model_table") == set()
    origins = catalog.lineage(f"{BI}visual:Shop.main.v0").origins
    assert [(it.urn, it.column) for it in origins] == [(f"{SHOP}orders", "amount")]
    assert not run(tmp_path).warnings


def test_calculated_columns_keys_sorting_and_filters_reach_only_the_visuals_that_need_them(star):
    catalog = catalog_of(star)
    assert affected(catalog, "orders", "tax") == {"Total", "By tier"}
    assert affected(catalog, "orders", "buyer_id") == affected(catalog, "people", "id") == {"By tier"}
    assert affected(catalog, "people", "rank") == {"By tier", "Tiers"}
    assert affected(catalog, "orders", "is_test") == {"Total", "By tier", "Orders"}
    assert (affected(catalog, "orders", "note"), affected(catalog, "orders", "note", "model_table")) == (
        set(),
        {"Sales"},
    )
    records = run(star).by_urn
    assert records[f"{BI}measure:Shop.Sales.Buyers"].edges[0].properties["columns"][0]["counted"] == ["Buyer"]
    assert records[SALES].edges[-1].properties == {"foreign_keys": [{"columns": ["Buyer"], "target_columns": ["Id"]}]}


def test_row_level_security_and_calculated_tables_are_followed(star):
    copy = tmdl_table("Big", "FILTER(Sales, [Tax] > 1)", {"Net": "Sales[Net]", "New": "[New]"}, kind="calculated")
    write_model(star, {"tables/Big": copy, "roles/Own": "role Own\n\ttablePermission Sales = [Day] < TODAY()\n"})
    write_report(star, {"Big": [column("Big", "Net")], "Orders": [measure("Sales", "Orders")]}, name="Other")
    catalog = catalog_of(star)
    assert affected(catalog, "orders", "day") == {"Total", "By tier", "Orders", "Big"}
    assert "Big" in affected(catalog, "orders", "net") and "Big?" in affected(catalog, "orders", "tax")


def test_a_calculated_table_names_its_source_table_without_quotes(star):
    copy = tmdl_table("Copy", "'Big Sales'", {"Net": "Big Sales[Net]"}, kind="calculated")
    write_model(star, {"tables/Big": tmdl_table("Big Sales", "1", {"Net": "Net"}), "tables/Copy": copy})
    (edge,) = run(star).by_urn[f"{BI}model_table:Shop.Copy"].edges
    assert (edge.target_urn, edge.properties["uses"]) == (f"{BI}model_table:Shop.Big Sales", ["Net"])


def test_filters_hierarchies_dates_and_the_reports_own_measures_count_as_uses(star):
    aliased = {"Column": {"Expression": {"SourceRef": {"Source": "s"}}, "Property": "Tax"}}
    condition = {"From": [{"Name": "s", "Entity": "Sales"}], "Where": [{"Condition": {"Not": {"Expression": aliased}}}]}
    day = {"PropertyVariationSource": column("Sales", "Day")["Column"] | {"Name": "Variation"}}

    def level(source, hierarchy, name):
        inner = {"Hierarchy": {"Expression": source, "Hierarchy": hierarchy}}
        return {"HierarchyLevel": {"Expression": inner, "Level": name}}

    visuals = {"Tier": [level({"SourceRef": {"Entity": "People"}}, "Tiers", "Top")], "Own": [measure("Sales", "Own")]}
    visuals["Year"] = [level(day, "Date Hierarchy", "Year")]
    write_report(star, visuals, "Other", filters=[{"filter": condition}, {"field": column("Sales", "Net")}])
    own = [{"name": "Own", "expression": "[Inner] * 2"}, {"name": "Inner", "expression": "[Total]"}]
    write(star / "Other.Report/definition/reportExtensions.json", {"entities": [{"name": "Sales", "measures": own}]})
    assert uses(star, "Other") == {
        "Tier": {PEOPLE: ["Id", "Rank", "Tier"], SALES: ["Buyer", "Tax"]},
        "Own": {f"{BI}measure:Shop.Sales.Total": ["Total"], SALES: ["Tax"]},
        "Year": {SALES: ["Day", "Tax"]},
    }


def test_the_older_formats_give_the_same_records(tmp_path):
    new, old = write_project(tmp_path / "new"), tmp_path / "old"
    query = postgres_query("shop", "public", "orders", 'Table.RenameColumns({}, {"amount", "Net"})').split("\n")
    columns = [{"name": a, "sourceColumn": b, "dataType": "string"} for a, b in [("Net", "Net"), ("Status", "status")]]
    measures = [{"name": "Total", "expression": "SUM(Sales[Net])"}, {"name": "Revenue", "expression": ["[Total] * 2"]}]
    table = {"name": "Sales", "columns": columns, "measures": measures}
    table["partitions"] = [{"source": {"type": "m", "expression": query}}]
    write(old / "Shop.Dataset/model.bim", {"model": {"tables": [table]}})
    write(old / "Shop.Report/definition.pbir", {"datasetReference": {"byPath": {"path": "..\\shop.Dataset"}}})
    containers = []
    for n, (title, kind, name) in enumerate([("Revenue", "Measure", "Revenue"), ("Statuses", "Column", "Status")]):
        select = [{kind: {"Expression": {"SourceRef": {"Source": "s"}}, "Property": name}}]
        visual = {"visualType": "tableEx", "vcObjects": title_of(title)}
        visual["prototypeQuery"] = {"From": [{"Name": "s", "Entity": "Sales"}], "Select": select}
        containers.append({"config": json.dumps({"name": f"v{n}", "singleVisual": visual}), "filters": "[]"})
    section = {"name": "main", "displayName": "Overview", "visualContainers": containers}
    write(old / "Shop.Report/report.json", {"config": "{}", "sections": [section]})
    assert run(old).records == run(new).records


@pytest.mark.parametrize(
    "source", ['Sql.Database("host", "{}")', 'AzureStorage.DataLake("https://onelake.dfs.fabric.microsoft.com/w/{}")']
)
def test_a_direct_lake_table_is_linked_by_an_entry_for_its_lakehouse(tmp_path, source):
    id = "36a993f3-0000-4653-9db0-12839b1e29aa"
    table = "table T\n\tcolumn A\n\t\tsourceColumn: a\n\tpartition T = entity\n\t\tsource\n\t\t\tentityName: t\n"
    table += "\t\t\tschemaName: gold\n\t\t\texpressionSource: 'The lake'\n"
    write_model(tmp_path, {"t": table, "expressions": f"expression 'The lake' = {source.format(id)}"})
    entry = {"connection": id, "service": "mssql", "scope": "fabric"}
    for entries in ([entry], [{"service": "mssql", "scope": "other", "database": "other"}]):
        assert run(tmp_path, warehouses=entries).records[1].unknown == ["lineage"]
    (edge,) = run(tmp_path, warehouses=[entry | {"database": "lake"}]).records[1].edges
    assert (edge.target_urn, edge.properties["uses"]) == ("urn:mssql:fabric:table:lake.gold.t", ["a"])


def test_no_row_data_and_no_credential_leaves(tmp_path):
    tables = {
        "A": tmdl_table("A", '#table({"x"}, {{"hush"}})', {"x": "x", "y": '= IF([x] = "hush", 7654) // hush'}),
        "B": tmdl_table("B", 'DATATABLE("x", STRING, {{"hush"}})', {"x": "[x]"}, {"M": 'A[x] = "hush"'}, "calculated"),
        "C": tmdl_table("C", 'Odbc.Query("dsn=dw;pwd={a;server=hush}", "select a from t where b = \'hush\'")', {}),
        "D": tmdl_table("D", 'Oracle.Database("me/hush@host", [Query="select \'hush\' from t where ("])', {}),
        "E": tmdl_table("E", 'Web.Contents("https://me:hush@example.com" hush', {}),
        "F": tmdl_table("F", 'Oracle.Database("me/hush@host"){[Schema="S"]}[Data]{[Name="T"]}[Data]', {}),
    }
    write_model(tmp_path, tables)
    condition = {"In": {"Expressions": [column("A", "x")], "Values": [[{"Literal": {"Value": "'hush'"}}]]}}
    write_report(tmp_path, {"V": [column("B", "x")]}, filters=[{"filter": {"Where": [{"Condition": condition}]}}])
    outcome = run(tmp_path)
    shown = str([it.to_json() for it in outcome.records] + outcome.warnings + outcome.errors)
    assert "IF([x] = ?, ?)" in shown and "connection 'dw'" in shown and "connection 'host'" in shown
    assert "hush" not in shown and "7654" not in shown


def test_a_report_on_a_published_model_is_unknown_until_the_recipe_names_its_files(tmp_path):
    text = 'Data Source="powerbi://host/v1.0/myorg/A";initial catalog="The shop";semanticmodelid=m1'
    reference = {"byPath": None, "byConnection": {"connectionString": text}}
    write(write_project(tmp_path) / "Shop.Report/definition.pbir", {"datasetReference": reference})
    outcome = run(tmp_path)
    report = outcome.by_urn[f"{BI}report:Shop"]
    assert [it.target_urn for it in report.edges] == [f"{BI}semantic_model:m1"] and "lineage" in report.unknown
    assert "add 'The shop' to `published_models`" in outcome.warnings[0]
    for name in ("m1", "The shop"):
        assert uses(tmp_path, published_models={name: "Shop"})["Statuses"] == {SALES: ["Status"]}
    with pytest.raises(ConfigError, match="no semantic model Shoe"):
        run(tmp_path, published_models={"m1": "Shoe"})


def test_a_name_that_the_model_lacks_or_has_twice_is_not_guessed(star):
    measures = {"Gone": "[Nothing] + [Total]", "Either": "SUMX(Sales, [Net]) + COUNTROWS(Extra)"}
    write_model(star, {"tables/Extra": tmdl_table("Extra", "#table({}, {})", {"Net": "Net"}, measures)})
    write_report(star, {"Stale": [column("Sales", "Gone")]})
    records = run(star).by_urn
    assert records[f"{BI}measure:Shop.Extra.Gone"].unknown == records[f"{BI}report:Shop"].unknown == ["lineage"]
    either = records[f"{BI}measure:Shop.Extra.Either"]
    assert either.unknown == ["column_lineage"] and [it.properties for it in either.edges] == [{}, {}]


def test_a_visual_whose_folder_cannot_be_listed_is_not_taken_for_deleted(tmp_path, monkeypatch):
    close_folder(monkeypatch, write_project(tmp_path) / "Shop.Report/definition/pages/main/visuals/v0")
    outcome = run(tmp_path)
    assert ["Permission denied" in it and "visuals/v0" in it for it in outcome.errors] == [True]
    assert SALES in outcome.by_urn and f"{BI}report:Shop" not in outcome.by_urn


def test_a_file_that_cannot_be_read_is_named_and_the_rest_arrives(tmp_path):
    for name in "abc":
        write_project(tmp_path / name)
    write(tmp_path / "a/Shop.SemanticModel/definition/tables/Sales.tmdl", "table Sales\n<<<<<<< HEAD\n")
    write(tmp_path / "b/Shop.Report/definition/pages/main/visuals/v0/visual.json", "{\n,")
    write(tmp_path / "c/Shop.Report/definition.pbir", "[]")
    outcome = run(tmp_path)
    places = ("Sales.tmdl:2: ", "visual.json:2: ", "definition.pbir: ")
    assert all(place in error for place, error in zip(places, outcome.errors, strict=True))
    a, b = (outcome.by_urn[f"{BI}report:{it}/Shop"] for it in "ab")
    assert "lineage" in a.unknown and "lineage" in b.unknown and f"{BI}measure:c/Shop.Sales.Total" in outcome.by_urn
    assert b.entity.properties["hidden_charts"] == [f"{BI}visual:b/Shop.main.v0"]
    assert [it["name"] for it in b.entity.properties["charts"]] == ["Statuses"]


def test_an_empty_file_is_not_taken_for_a_table_that_is_gone(tmp_path):
    write(write_project(tmp_path) / "Shop.SemanticModel/definition/tables/Sales.tmdl", "")
    assert "Sales.tmdl is empty" in run(tmp_path).errors[0]


def test_each_catalog_takes_the_lineage_from_the_table_to_the_report(tmp_path, serve):
    records = run(write_project(tmp_path)).records
    orders = dataset(f"{SHOP}orders", columns=[{"name": it, "data_type": "text"} for it in ("amount", "status")])
    datahub, om, marquez = FakeDataHub(serve), FakeOpenMetadata(serve), FakeMarquez(serve)
    for catalog in (datahub, om, marquez):
        sent = catalog.send(orders, *records)
        assert not sent.errors and not [it for it in sent.warnings if "edges" in it]
    assert om.lineage().keys() >= {
        ("orders", "Shop.Sales"),
        ("Shop.Sales.Total", "Shop.Sales.Revenue"),
        ("Shop.Sales.Revenue", "Shop"),
    }
    assert ("Total", "Revenue") in marquez.lineage().values()
    urn = "urn:li:dataset:(urn:li:dataPlatform:{},PROD)".format
    assert datahub.upstreams(urn("powerbi,Shop.Sales")) == [urn("postgres,shop.public.orders")]


@pytest.mark.parametrize(("name", "message"), [(".", "holds no Power BI project"), ("absent", "is not a folder")])
def test_a_folder_without_a_project_is_an_error(tmp_path, name, message):
    with pytest.raises(Permanent, match=message):
        run(tmp_path / name)


STRUCTURED = {"connectionDetails": {"protocol": "tds", "address": {"server": "db", "database": "shop"}}}
PROVIDER = {"connectionString": 'Provider=SQLNCLI11;Data Source=db;Initial Catalog=shop;Password="s3;Data Source=cret"'}


@pytest.mark.parametrize(
    ("source", "partition", "uses"),
    [
        (STRUCTURED, {"type": "m", "expression": '#"SQL/db"{[Schema="dbo",Item="orders"]}[Data]'}, ["net"]),
        (PROVIDER, {"query": " SELECT [dbo].[orders].* FROM [dbo].[orders] ", "dataSource": "SQL/db"}, ["net"]),
        (PROVIDER, {"query": ["SELECT net", "FROM orders WHERE paid = 1"], "dataSource": "SQL/db"}, ["net", "paid"]),
        (PROVIDER, {"query": "SELECT o.* FROM orders o WHERE paid = 1", "dataSource": "SQL/db"}, None),
    ],
)
def test_a_model_from_analysis_services_is_linked_through_its_data_sources(tmp_path, source, partition, uses):
    table = {
        "name": "Sales",
        "columns": [{"name": "Net", "sourceColumn": "net"}],
        "partitions": [{"source": partition}],
    }
    write(tmp_path / "Shop.bim", {"model": {"dataSources": [{"name": "SQL/db"} | source], "tables": [table]}})
    outcome = run(tmp_path, warehouses=[{"connection": "db", "service": "mssql", "scope": "prod"}])
    (edge,) = outcome.records[1].edges
    assert (edge.target_urn, edge.properties.get("uses")) == ("urn:mssql:prod:table:shop.orders", uses)
    assert edge.properties["columns"] == [{"name": "Net", "from": ["net"]}]


@pytest.mark.parametrize(("provider", "edges"), [("System.Data.SqlClient", 1), ("Teradata.Client.Provider", 0)])
def test_a_providers_data_source_in_tmdl_is_linked_if_it_is_sql_servers(tmp_path, provider, edges):
    source = f"dataSource 'My db' = provider\n\tconnectionString: Server=db;Database=shop\n\tprovider: {provider}\n"
    table = "table Sales\n\tpartition P = query\n\t\tsource\n\t\t\tquery = SELECT a FROM t\n\t\t\tdataSource: 'My db'\n"
    write_model(tmp_path, {"dataSources": source, "tables/Sales": table})
    record = run(tmp_path, warehouses=[{"service": "mssql", "scope": "prod"}]).by_urn[SALES]
    assert (len(record.edges), "lineage" in record.unknown) == (edges, not edges)
