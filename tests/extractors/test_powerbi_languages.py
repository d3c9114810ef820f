"""The readers of M, DAX and TMDL: cases, and properties on seeded input."""

import random
from contextlib import suppress

import pytest

from meteor_tasks.extractors.powerbi.dax import Reference, references, without_values
from meteor_tasks.extractors.powerbi.m_queries import Queries
from meteor_tasks.extractors.powerbi.m_sources import Sources
from meteor_tasks.extractors.powerbi.m_syntax import parse
from meteor_tasks.extractors.powerbi.model import Model, Partition
from meteor_tasks.extractors.powerbi.tmdl import read_tmdl
from meteor_tasks.plugin import Rejected
from meteor_tasks.testing.harness import make_context
from tests.extractors.powerbi_project import postgres_query, quoted, tmdl_table

SERVICES = ("postgres", "mssql", "mysql", "snowflake", "redshift", "databricks", "glue")
WAREHOUSES = [{"service": it, "scope": "p"} for it in SERVICES] + [
    {"service": "oracle", "scope": "p", "database": "X"},
    {"connection": "dw", "service": "snowflake", "scope": "p"},
]
SHARED = {
    "Env": '"prod" meta [IsParameterQuery=true, Type="Text"]',
    "Db": 'PostgreSQL.Database("h", if Env = "prod" then "d" else "dev")',
    "Get": '(name as text, optional x) as table => Db{[Schema="public", Item=name]}[Data]',
    "A": 'Get("a")',
    "RAW-b": 'Get("b")',
    "Loop": "Loop",
}
PIECES = ["a", "B", " ", "'", '"', "]", "[", "=", ".", ",", ":", "//", "--", "/*", "é", "売", "#(", "let", "1"]


def rows(text):
    model = Model("m", "m", {"expressions": [{"name": name, "expression": it} for name, it in SHARED.items()]})
    queries = Queries(Sources(make_context(), {"warehouses": WAREHOUSES}), model)
    return queries.rows("urn", "T", [Partition("m", text)])


def short(uses):
    return " ".join(sorted(f"{it.urn.rpartition('.')[2]}.{it.column}" for it in uses))


def down(*levels):
    return "".join(f'{{[Name="{name}"' + (f',Kind="{kind}"' if kind else "") + "]}[Data]" for name, kind in levels)


def any_name(rng):
    return "n" + "".join(rng.choices(PIECES, k=rng.randint(0, 4))) + str(rng.randrange(10**6))


def damaged(rng, text):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice([*PIECES, "", "\n", "\t", "{", ")", "```"]) + text[at + rng.randint(0, 6) :]
    return text


def m_text(text):
    return '"' + text.replace('"', '""').replace("#(", "#(#)(") + '"'


THREE = down(("D", "Database"), ("S", "Schema"), ("T", "View"))


@pytest.mark.parametrize(
    ("text", "urn"),
    [
        ('Sql.Database("h,1433", "D"){[Schema="S",Item="T"]}[Data]', "mssql:p:table:D.S.T"),
        ('Sql.Databases("h"){[Name="D"]}[Data]{[Schema="dbo",Item="T"]}[Data]', "mssql:p:table:D.T"),
        ('Sql.Database("h", "D", [Query="select a#(cr,lf)from " & "S.T"])', "mssql:p:table:D.S.T"),
        ('MySQL.Database("h", "d", [A=true]){[Schema="d",Item="t"]}[Data]', "mysql:p:table:d.t"),
        ('Oracle.Database("h:1521/x"){[Schema="S"]}[Data]{[Name="T"]}[Data]', "oracle:p:table:X.S.T"),
        ('Snowflake.Databases("h", "WH")' + THREE, "snowflake:p:table:D.S.T"),
        ('Odbc.DataSource("DSN=dw")' + THREE, "snowflake:p:table:D.S.T"),
        ('Odbc.Query("dsn=dw", "select a from d.s.t")', "snowflake:p:table:D.S.T"),
        ('Databricks.Catalogs("h", "/sql", [Catalog=null])' + THREE, "databricks:p:table:d.s.t"),
        ("GoogleBigQuery.Database()" + down(("p", ""), ("s", "Schema"), ("t", "Table")), "bigquery:p:table:p:s.t"),
        ('AmazonRedshift.Database("h", "d")' + down(("s", ""), ("t", "")), "redshift:p:table:d.s.t"),
        ('AmazonAthena.Databases("x")' + THREE.replace('"D"', '"AwsDataCatalog"'), "glue:p:table:s.t"),
        (
            'Value.NativeQuery(Snowflake.Databases("h"){[Name="D"]}[Data], "select a from s.t")',
            "snowflake:p:table:D.S.T",
        ),
        ('let Unused = Get("b"), A = A /* the shared one */ in try A otherwise null', "postgres:p:table:d.a"),
    ],
)
def test_each_connector_names_its_table(text, urn):
    found = rows(text)
    assert found.tables == {f"urn:{urn}"} and found.is_whole


@pytest.mark.parametrize(
    "text",
    [
        *('Csv.Document(File.Contents("a.csv"))', "Db", "Loop", "Missing", "let a = in a", "(" * 5000, ""),
        *('Get(Text.Lower("A"))', 'Value.NativeQuery(Db, "select a from t" & Text.From(1))', "Lakehouse.Contents()"),
        *('Table.ExpandRecordColumn(A, "public.b", {"x"})', "let f = (x) => @f(x) in f(1)", "Db{0}[Data]"),
        "let f0 = (x) => x, " + "".join(f"f{n + 1} = (x) => f{n}(f{n}(x)), " for n in range(40)) + "y = f40(1) in y",
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_followed_is_unknown(text):
    assert not rows(text).is_whole


@pytest.mark.parametrize(
    ("text", "origins", "filters"),
    [
        ('Table.RenameColumns(A, {{"x", "y"}, {"y", "x"}})', "a.y", ""),
        ('Table.AddColumn(A, "x", each if [a b] then _[#"b/c"]? else -1, type nullable text)', "a.a b a.b/c", ""),
        ('Table.Sort(Table.SelectRows(A, (r) => r[k] <> "v"), {{"s", Order.Descending}})[[x], [y]]', "a.x", "a.k a.s"),
        ('Table.Combine({A, Table.DuplicateColumn(#"RAW-b", "y", "x")})', "a.x b.y", ""),
        ('Table.ExpandTableColumn(Table.NestedJoin(A, "k", Get("b"), "i", "n"), "n", {"y"}, {"x"})', "b.y", "a.k b.i"),
        ('Table.Group(A, {"k"}, {{"x", each List.Sum([v])}, {"n", each Table.RowCount(_)}})', "a.v", "a.k"),
        ('Table.SplitColumn(A, "v", Splitter.SplitTextByDelimiter(","), {"x", "y"})', "a.v", ""),
        ('Table.ReplaceValue(A, null, each [y], Replacer.ReplaceValue, {"x"})', "a.x a.y", ""),
        ('Table.SelectRows(A, each List.Contains(Get("b")[id], [k]))', "a.x", "a.k b.id"),
        ('Value.NativeQuery(Db, "select a.v as x from a join b on a.k = b.id")', "a.v", "a.k b.id"),
        ('Table.FromRows({{1}}, let _t = ((type text) meta [Serialized.Text = true]) in type table [x = _t])', "", ""),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_a_column_is_traced_through_steps(text, origins, filters):
    found = rows(text)
    assert (short(found.column("x").origins), short(found.filters)) == (origins, filters)
    assert found.is_whole and found.is_exact


@pytest.mark.parametrize(
    ("text", "origins"),
    [
        ('Table.UnpivotOtherColumns(A, {"k"}, "n", "x")', ""),
        ('Table.RenameColumns(A, List.Zip({{"y"}, {"x"}}))', ""),
        ('Table.AddColumn(A, "y", each Record.FieldCount(_))', "a.x"),
        ('Value.NativeQuery(Db, "select * from a where k = 1")', "a.x"),
    ],
)
def test_a_step_that_hides_columns_keeps_its_table_and_guesses_none(text, origins):
    found = rows(text)
    assert found.tables == {"urn:postgres:p:table:d.a"} and found.is_whole and not found.is_exact
    assert short(found.column("x").origins) == origins


def test_random_steps_give_the_sources_that_carrying_them_out_gives():
    rng = random.Random(1)
    for length in [1500, *range(1, 60)]:
        table, steps, filters = {name: {name} for name in (any_name(rng) for _ in range(4))}, [], set()
        for _ in range(length):
            (a, b), new = rng.sample(sorted(table), 2), any_name(rng)
            match rng.randrange(5):
                case 0:
                    steps.append(f"Table.RenameColumns({{}}, {{{{{m_text(a)}, {m_text(new)}}}}})")
                    table[new] = table.pop(a)
                case 1:
                    steps.append(
                        f"Table.AddColumn({{}}, {m_text(new)}, each [#{m_text(a)}] /* [c] */ & [#{m_text(b)}])"
                    )
                    table[new] = table[a] | table[b]
                case 2:
                    steps.append(f"Table.SelectRows({{}}, each [#{m_text(a)}] <> {m_text(new)})")
                    filters |= table[a]
                case kind if len(table) > 2:
                    del table[a]
                    function, names = ("RemoveColumns", [a]) if kind == 3 else ("SelectColumns", table)
                    steps.append(f"Table.{function}({{}}, {{{', '.join(map(m_text, names))}}})")
        found = rows(postgres_query("d", "s", "t", *steps))
        assert {name: {it.column for it in found.column(name).origins} for name in table} == table
        assert {it.column for it in found.filters} == filters and found.is_exact


def test_any_text_comes_back_from_m_and_damaged_m_raises_nothing():
    rng, step = random.Random(2), 'Table.Group({}, {"k"}, {{"x", each List.Sum([v]), type table [a = text]}})'
    for _ in range(1000):
        assert parse(m_text(name := any_name(rng))) == ("text", name)
        assert len(rows(damaged(rng, postgres_query("d", "s", "t", step))).tables) <= 1


def test_dax_finds_the_references_that_were_written_and_no_value_is_left():
    rng = random.Random(3)
    for _ in range(500):
        wanted, pieces = [], []
        for _ in range(5):
            table, name = rng.choice(["", "Sales", any_name(rng)]), any_name(rng)
            wanted.append(Reference("field", name, table))
            pieces.append((table if table in ("", "Sales") else quoted(table)) + f"[{name.replace(']', ']]')}]")
            noise = ['"hush ""[a]"" // "', "1 -- hush T[b]\n", "1 /* hush\n'T'[c] */", "7654.1e3", 'dt"7654-01-01"']
            pieces.append(rng.choice(noise))
        formula = "VAR Sales2 = 1 RETURN " + " + ".join(pieces)
        for text in (formula, masked := without_values(formula)):
            assert [it for it in references(text) if it.kind != "text"] == wanted
        assert "hush" not in masked and "7654.1" not in masked and "7654-" not in masked
        list(references(damaged(rng, formula)))


def test_a_dax_variable_and_a_level_of_a_date_are_no_references():
    found = references("VAR Sales = MAX(T[Day].[Year]) RETURN Sales + COUNTROWS(People)")
    assert [(it.kind, it.name) for it in found if it.kind != "call"] == [("field", "Day"), ("word", "People")]


def test_tmdl_gives_back_what_was_written_however_it_is_indented():
    rng = random.Random(4)
    for _ in range(200):
        name, columns = any_name(rng), {any_name(rng): any_name(rng) for _ in range(3)}
        measures = {any_name(rng): f"{any_name(rng)}\n\ncolumn x\n  y: {any_name(rng)}" for _ in range(2)}
        text = tmdl_table(name, query := postgres_query("d", "s", "t"), columns, measures)
        text = text.replace("\t", rng.choice(["\t", "    ", "  "])).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        model = Model("id", "name", read_tmdl([("f", text)]))
        (table,) = model.tables.values()
        assert (table.name, table.partitions) == (name, [Partition("m", query)])
        assert {it.name: it.source for it in table.columns.values()} == columns
        assert {it.name: it.formula for it in model.measures.values()} == measures
        with suppress(Rejected):
            read_tmdl([("f", damaged(rng, text))])


def test_tmdl_has_descriptions_fences_and_tables_that_span_files():
    first = '/// One\n/// two\ntable T\n\tcolumn A\n\t\tisKey\n\t\tSourceColumn: " a""b"\n'
    second = "model M\n\tref table T\n\ttable t\n\t\tmeasure M = ```\n1 +\n\t2\n\t\t\t\t```\n\t\t\tformatString: 0\n"
    model = Model("id", "name", read_tmdl([("1", first), ("2", second)]))
    assert (model.tables["t"].description, model.tables["t"].columns["a"].source) == ("One\ntwo", ' a"b')
    assert model.measures["m"].formula == "1 +\n\t2"
    with pytest.raises(Rejected, match="f:2: the expression has no closing"):
        read_tmdl([("f", "table T\n\tmeasure M = ```\n1")])
