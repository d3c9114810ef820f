"""What the recorded cases leave out. The expected values follow Go's rules; they were not recorded from it."""

import pytest

from meteor_tasks import tengo
from tests.tengo.scripts import evaluate, run

WHEN = 'times.date(2024, 3, 5, 14, 7, 9, 120000000, "Asia/Kolkata")'


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('format("%[2]s %[1]s %[3]s", "a", "b")', "b a %!s(BADINDEX)"),
        ('format("%*d|%-*d|%.*f", 4, 7, 3, 7, 1, 2.25)', "   7|7  |2.2"),
        ('format("%+05d|% d|%.3d|%#x|%#o|%x", 42, 42, 7, 255, 8, -255)', "+0042| 42|007|0xff|010|-ff"),
        ('format("%08.2f|%+.1e|%g|%G|%x", -3.14159, 12345.0, 1e6, 1e-7, 1.0)', "-0003.14|+1.2e+04|1e+06|1E-07|0x1p+00"),
        ('format("%5.2s|%-4s|% x|%+q|%#q", "héllo", "é", "ab", "é", "a")', '   hé|é   |61 62|"\\u00e9"|`a`'),
        ('format("%U %#U %q %t %T %v %s", 233, 233, 10, true, 1.5, "a", [1])',
         "U+00E9 U+00E9 'é' '\\n' true float \"a\" [1]"),
        ('format("%#.0x|%#O", "k", 1)', "|0o01"),
        ('times.time_year(times.parse("06 2006", "94 2094"))', 2094),
        ('format("%6f|%f|100%", math.inf(1), math.nan())', "  +Inf|NaN|100%!(NOVERB)"),
        ("[string(1e21), string(1.5e-7), string(100.0)]", ["1000000000000000000000", "0.00000015", "100"]),
        ('[int("+5"), int(" 5"), int("1_0"), int("٥"), float("1e999"), float("0x1p-1")]', [5, *[None] * 4, 0.5]),
        ('text.format_float(0.1, "e", -1, 32) + text.format_float(1.0, "b", -1, 64)', "1e-014503599627370496p-52"),
        ('[text.parse_int("-0x_ff", 0, 64), text.parse_int("zz", 36, 0), text.format_int(-35, 36)]',
         [-255, 1295, "-z"]),
        ('text.title("it\'s a_b x-ray élan")', "It'S A_b X-Ray Élan"),
        ('[text.to_lower("İΣ"), text.to_upper("ßǆ"), text.to_title("ǆa")]', ["iσ", "ßǄ", "ǅA"]),
        ('[text.split_after_n("a,b,c", ",", 2), text.split_n("äbc", "", 2)]', [["a,", "b,c"], ["ä", "bc"]]),
        ('[text.last_index("abab", "ab"), text.last_index("ab", ""), text.last_index_any("äbäb", "ä")]', [2, 2, 3]),
        ('text.replace("äb", "", "-", -1)', "-ä-b-"),
        ('text.quote("\\xff\\u00a0\\x7f\\t\'")', '"\\xff\\u00a0\\x7f\\t\'"'),
        ('text.re_replace(`(?P<n>é)|x*`, "aéb", "[${n}$$]")', "[$]a[é$]b[$]"),
        ('[text.re_split(`,`, "a,b,", -1), text.re_split(``, "äb"), text.re_split(`,`, "a,b,c", 2)]',
         [["a", "b", ""], ["ä", "b"], ["a", "b,c"]]),
        ('text.re_compile(`^a`).replace("aaa", "b")', "baa"),
        ('text.re_match(`(a+)+$`, text.repeat("a", 5000) + "!")', False),
        (f"times.time_format({WHEN}, times.format_rfc850)", "Tuesday, 05-Mar-24 14:07:09 IST"),
        (f'times.time_format({WHEN}, "_2|__2|002|_2006|3pm|,000|.9|-07:00:00|Janet")',
         " 5| 65|065|_2024|2pm|,120|.1|+05:30:00|Janet"),
        ('string(times.parse("15:04", "7:05"))', "0000-01-01 07:05:00 +0000 UTC"),
        ('string(times.parse("2006 002", "2024 060"))', "2024-02-29 00:00:00 +0000 UTC"),
        ('string(times.parse(times.format_rfc1123, "mon, 05 MAR 2024 14:07:09 XYZ"))', "2024-03-05 14:07:09 +0000 XYZ"),
        ("string(times.date(12000, 14, 0, 25, 0, 0, 0))", "12001-02-01 01:00:00 +0000 UTC"),
        ('string(times.date(2024, 3, 10, 2, 30, 0, 0, "America/New_York"))', "2024-03-10 01:30:00 -0500 EST"),
        ("[times.is_zero(times.date(1, 1, 1, 0, 0, 0, 0)), times.time_weekday(time(0))]", [True, 4]),
        ('[times.parse_duration("-1.5h1ms"), times.duration_string(-90061500000000)]', [-5400001000000, "-25h1m1.5s"]),
        ('string(json.encode([1e21, 1e-7, 2.0, "<\\u2028\\x01", bytes("a"), \'a\']))',
         '[1e+21,1e-7,2,"<\u2028\\u0001","YQ==",97]'),
        ('string(json.indent(`{"a":[1.0,{ }],"b":"[,"}`, ">", " "))',
         '{\n> "a": [\n>  1.0,\n>  {}\n> ],\n> "b": "[,"\n>}'),
        ('json.decode(`[99999999999999999999999, "\\ud800"]`)', [2**63 - 1, "\ufffd"]),
        ("[is_error(json.decode(`NaN`)), is_error(json.encode(math.nan()))]", [True, True]),
        ('string(json.html_escape("<&"))', "\\u003c\\u0026"),
        ('[string(base64.raw_url_decode("Pz8_\\n")), is_error(base64.decode("Pz8_")), is_error(hex.decode("a"))]',
         ["???", True, True]),
        ("string([math.log(0), math.sqrt(-1), math.exp(1000), math.ceil(-0.5), math.min(0, math.nan())])",
         "[-Inf, NaN, +Inf, -0, NaN]"),
        ('format("%.6f %.6f", math.j0(1), math.yn(2, 1))', "0.765198 -1.650683"),
        ("enum.all(range(1, 2000), func(_, n) { return math.cbrt(n * n * n) == float(n) })", True),
        ("[rand.rand(7).int() == rand.rand(7).int(), rand.read(bytes(3))]", [True, 3]),
        ("[type_name(enum.map), type_name(text.trim), type_name(len)]",
         ["compiled-function", "user-function:trim", "builtin-function:len"]),
    ],
)  # fmt: skip
def test_expression_gives(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    "expression",
    [
        'times.parse("2006-01-02", "2023-02-29")',
        'times.parse("2006", "2023 ")',
        'times.in_location(time(0), "../../etc/passwd")',
        'times.in_location(time(0), "America")',
        'text.pad_left("a", 4, "xyzzy")',
        'text.re_find(`(a)|b`, "b")',
        "text.format_int(1.0, 10)",
        "rand.intn(0)",
    ],
)
def test_bad_argument_is_a_script_error(expression):
    with pytest.raises(tengo.ScriptError):
        evaluate(expression)


def test_times_are_in_the_host_s_zone_by_default(local_zone):
    local_zone("CET-1")
    assert evaluate("[string(time(0)), times.time_unix(times.date(1970, 1, 1, 1, 0, 0, 0))]") == [
        "1970-01-01 01:00:00 +0100 CET",
        0,
    ]


def test_printing_goes_to_the_host_and_not_to_standard_output(capfd):
    printed = []
    run('fmt.print("a", 1, undefined); fmt.println("b"); fmt.printf("%d", 2); fmt.printf("c")', print=printed.append)
    assert printed == ["a1", "b\n", "2", '"c"']
    assert capfd.readouterr() == ("", "")


def test_a_bad_pattern_is_not_written_to_standard_error(capfd):
    with pytest.raises(tengo.ScriptError, match="bad regular expression: missing"):
        evaluate('text.re_match("(", "")')
    assert capfd.readouterr() == ("", "")


def test_a_seed_lasts_for_one_run():
    assert run("rand.seed(1); out = rand.int()") == run("rand.seed(1); out = rand.int()")
    after_first = run("rand.seed(1)"), evaluate("rand.int()")
    assert after_first != (run("rand.seed(1)"), evaluate("rand.int()"))
