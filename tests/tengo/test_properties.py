"""Whatever the script, the outcome is a result or one of Tengo's own errors."""

import json
from contextlib import suppress
from datetime import UTC
from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks import tengo
from meteor_tasks.tengo.builtins import BUILTINS
from meteor_tasks.tengo.casts import display
from meteor_tasks.tengo.modules import MODULE_NAMES, load_module
from meteor_tasks.tengo.operators import BINARY, callee
from meteor_tasks.tengo.spelling import format_float, parse_float, quote, unquote
from meteor_tasks.tengo.values import MAX_INT, MIN_INT, Function
from tests.tengo.scripts import IMPORTS, evaluate, host
from tests.tengo.test_cases import CASES

HOST = host(seconds=0.02, sleep=lambda seconds: None, get=lambda url, headers: (200, b""))
VALUES = [
    *("undefined", "true", "0", "1", "-1", "2", "10", "32", "64", "math.maxInt", "math.minInt"),
    *("0.0", "-1.5", "1e308", "5e-324", "math.nan()", "math.inf(-1)", "'a'", "char(-1)", "char(0xd800)"),
    *('""', '"a"', '"f"', '"x"', '"é\\xff\\x00"', '"12"', '"UTC"', '"Europe/Paris"', '"(a)|$1"', '"2006-01-02 MST"'),
    *('"%d %s %[1]q %#x %*.*g %U %c"', '`{"a": [1]}`', 'bytes("a")', "[]", '[1, "a", undefined]', "immutable([1])"),
    *("{}", "{a: 1}", "immutable({a: 1})", "time(0)", "time(math.maxInt)", "time(math.minInt)", "error(1)"),
    *("func(a, b) { return a }", "len"),
]
FUNCTIONS = BUILTINS | {
    f"{module}.{name.decode()}": member
    for module in MODULE_NAMES
    for name, member in load_module(module).items()
    if isinstance(member, Function)
}
WORDS = [
    *BINARY,
    *("&&", "||", "!", "?", ":", ":=", "=", "+=", "++", "...", ".", ",", ";", "\n", *"()[]{}"),
    *("if", "else", "for", "in", "func", "return", "break", "continue", "export", "import", "error", "immutable"),
    *("a", "out", "_", "len", "1", "0x", "1e", "1.5", '"', "'", "`", '"s"', "'c'", "\\", "/*", "*/", "//"),
]


def compile_and_run(text, inputs=None):
    try:
        program = tengo.compile_script(text, ("out", "entity"))
    except tengo.CompileError as error:
        assert 1 <= error.line <= text.count("\n") + 1
        assert error.column >= 1
        return False
    with suppress(tengo.ScriptError), tengo.running(HOST):
        for value in program.run(inputs or {}).values():
            display(value)
            tengo.from_script(value)
    return True


@given(st.text(st.characters()) | st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_any_text_compiles_or_has_an_error_with_a_position(text):
    compile_and_run(text)


@given(st.sampled_from(CASES), st.integers())
def test_a_damaged_script_compiles_or_has_an_error_with_a_position(case, seed):
    text, random = case["script"], Random(seed)
    for _ in range(5):
        at = random.randrange(len(text))
        damaged = text[:at] + random.choice(["", *WORDS]) + text[at + random.randrange(4) :]
        compile_and_run(damaged, {"entity": tengo.to_script(case["entity"])})


def filled(templates, **holes):
    return st.builds(str.format, st.sampled_from(templates), **holes)


EXPRESSIONS = st.recursive(
    st.sampled_from([*VALUES, "a", "b", "out"]),
    lambda inner: filled(
        ["({x} {op} {y})", "({x} ? {y} : a)", "-({x})", "^({x})", "!{x}", "({x})[{y}]", "({x})[{y}:]", "({x}).value",
         "[{x}, {y}]", "({{a: {x}}})", "{f}({x})", "{f}({x}, {y})", "({x})({y} ...)", "func(a) {{ return {x} }}({y})"],
        x=inner, y=inner, op=st.sampled_from([*BINARY, "&&", "||"]), f=st.sampled_from(sorted(FUNCTIONS)),
    ),
    max_leaves=4,
)  # fmt: skip
STATEMENTS = st.recursive(
    filled(["out = {x}", "a[{x}] = b", "b.k = {x}", "a += {x}", "b++"], x=EXPRESSIONS),
    lambda inner: filled(
        ["{s}\n{t}", "if ({x}) {{ {s} }} else if a {{ {t} }}", "for a, b in {x} {{ {s}; continue }}",
         "for i := 0; i < 2; i++ {{ {s}; break }}", "func(...b) {{ {s}; return func() {{ {t} }} }}({x})()"],
        s=inner, t=inner, x=EXPRESSIONS,
    ),
    max_leaves=3,
)  # fmt: skip


@given(STATEMENTS)
def test_any_script_ends_with_a_result_or_a_script_error(statements):
    assert compile_and_run(f"{IMPORTS}a := [1, 2]; b := {{}}\n{statements}")


def sample_values():
    with tengo.running(HOST):
        return tengo.compile_script(f"{IMPORTS}out = [{', '.join(VALUES)}]", ("out",)).run({})["out"].to_list()


def call(function, *arguments):
    with suppress(tengo.ScriptError), tengo.running(HOST):
        result = callee(tengo.current_run(), function, len(arguments))(*arguments)
        assert type(result) is not int or MIN_INT <= result <= MAX_INT
        display(result)


@pytest.mark.parametrize("module", ["", *MODULE_NAMES])
def test_any_call_ends_with_one_of_tengo_s_values_or_a_script_error(module):
    random = Random(0)
    for function in (function for name, function in FUNCTIONS.items() if name.rpartition(".")[0] == module):
        values = sample_values()
        for _ in range(400):
            count = random.randint(function.least_arguments, min(function.most_arguments, function.least_arguments + 3))
            call(function, *random.choices(values, k=count))


def test_any_operation_ends_with_one_of_tengo_s_values_or_a_script_error():
    values = sample_values()
    for operator, left, right in product(BINARY.values(), values, values):
        call(Function(operator, 2, 2), left, right)


@given(st.lists(st.sampled_from([*"%%%[]*.-+# 012vTtdbcoOqxXUeEfgGs", "[1]", "9999999"])), st.integers(0, 40))
def test_any_format_gives_a_string(pieces, start):
    with tengo.running(host()):
        assert type(BUILTINS["format"].call("".join(pieces).encode(), *sample_values()[start : start + 4])) is bytes


@given(st.binary())
def test_a_quoted_string_reads_back(text):
    assert unquote(quote(text)) == text


@given(st.floats(allow_nan=False), st.sampled_from("efgx"))
def test_a_formatted_float_reads_back(number, verb):
    assert parse_float(format_float(number, verb)) == number


@given(st.datetimes(timezones=st.just(UTC)))
def test_the_calendar_agrees_with_python_s(moment):
    parsed = f'times.parse(times.format_rfc3339, "{moment.isoformat()}")'
    assert evaluate(f'[times.time_unix({parsed}), times.time_format({parsed}, "Mon Jan 02 002 15:04:05")]') == [
        moment.replace(microsecond=0).timestamp(),
        moment.strftime("%a %b %d %j %H:%M:%S"),
    ]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(MIN_INT, MAX_INT) | st.floats(-1e15, 1e15) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(JSON)
def test_data_passes_through_a_script_unchanged(data):
    assert tengo.from_script(tengo.to_script(data)) == data


@given(JSON)
def test_json_reads_back(data):
    literal = quote(json.dumps(data).encode()).decode()
    assert json.loads(evaluate(f'string(json.indent(json.encode(json.decode({literal})), "", " "))')) == data
