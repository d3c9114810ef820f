"""What the recorded cases leave out. The expected values follow Tengo's rules; they were not recorded from it."""

import pytest

from meteor_tasks import tengo
from meteor_tasks.tengo.codegen import Source
from meteor_tasks.tengo.lexer import tokenize
from meteor_tasks.tengo.parser import parse
from meteor_tasks.tengo.resolver import Resolver
from tests.tengo.scripts import run

SCRIPTS = {
    "each turn of a loop in a function has its own variable": (
        "f := func() { fs := []; for v in [1, 2] { w := v * 10; fs = append(fs, func() { return v + w }) }; return fs }"
        "\nfs := f(); out = [fs[0](), fs[1]()]",
        [11, 22],
    ),
    "a counted loop in a function has one counter": (
        "out = func() { fs := []; for i := 0; i < 2; i++ { fs = append(fs, func() { return i }) }; return fs[0]() }()",
        2,
    ),
    "closures of two calls keep apart": (
        "make := func() { n := 0; return func() { n++; return n } }; a := make(); b := make(); out = [a(), a(), b()]",
        [1, 2, 1],
    ),
    "a variable is read before a later call changes it": ("x := 1; f := func() { x = 5; return 1 }; out = x + f()", 2),
    "tail calls use no stack": ("f := func(n, s) { return n == 0 ? s : f(n - 1, s + n) }; out = f(5000, 0)", 12502500),
    "nor from inside a loop": ("f := func(n) { for n > 0 { return f(n - 1) }; return 7 }; out = f(5000)", 7),
    "nor as the last statement": ("out = 0; f := func(n) { out++; if n > 1 { f(n - 1) } }; f(5000)", 5000),
    "a tail call goes to what the name holds now": (
        "f := func(n) { return f(n) }; g := f; f = func(n) { return n + 1 }; out = g(1)",
        2,
    ),
    "recursion goes as deep as in Tengo": ("f := func(n) { return n == 0 ? 0 : 1 + f(n - 1) }; out = f(700)", 700),
    "continue runs the step": ("out = []; for i := 0; i < 4; i++ { if i % 2 { continue }; out += [i] }", [0, 2]),
    "else if takes the first true branch only": (
        "out = []; for n in [1, 2, 3, 4] { if n < 2 { out += [`a`] } else if m := n * 2; m < 5 { out += [`b`] }"
        " else if m < 7 { out += [`c`] } else { out += [m] } }",
        ["a", "b", "c", 8],
    ),
    "a slice shares elements": ("a := [1, 2, 3]; b := a[1:]; b[0] = 9; out = a", [1, 9, 3]),
    "two appends to one array keep apart": (
        "a := append([1, 2], 3); b := append(a, 4); c := append(a, 5); out = [a, b, c]",
        [[1, 2, 3], [1, 2, 3, 4], [1, 2, 3, 5]],
    ),
    "a stack can be popped and pushed": (
        "a := append([1, 2], 3); splice(a, 2); a = append(a, 4); splice(a, 0, 1); out = append(a, 5)",
        [2, 4, 5],
    ),
    "a loop's length is fixed and its values are live": (
        "a := [1, 2]; out = []; for v in a { a[1] = 9; a = append(a, 0); out += [v] }",
        [1, 9],
    ),
    "halves of a character join again": ('s := "é"; out = [s[:1] + s[1:] == s, int(s[:1][0])]', [True, 0xFFFD]),
    "ints wrap": ("m := math.minInt; out = [m / -1 == m, -m == m, m % -1, 1 << 63 == m]", [True, True, 0, True]),
    "number literals": (
        "out = [0x1F, 0b11, 0o17, 017, 1_000, .5, 5., 1e3, 0x1p4]",
        [31, 3, 15, 15, 1000, 0.5, 5, 1000, 16],
    ),
    "Windows line ends": ("a := `x\r\ny`\r\nout = [a,\r\n1]\r\n", ["x\ny", 1]),
    "a comment with a line break ends a statement": ("a := 1 /* x\n */ out = a", 1),
    "names beyond ASCII, and Python's keywords": ("größe := 1; def := 2; None := 3; out = größe + def + None", 6),
    "a long sum": ("out = " + " + ".join(["1"] * 3000), 3000),
    "a long chain of else if": (
        " else ".join(f"if out == {n} {{ out = 0 }}" for n in range(1000)) + " else { out = 1 }",
        1,
    ),
    "a long chain of conditions": ("out = " + "".join(f"900 == {n} ? {n} : " for n in range(1000)) + "0", 900),
    "a large table": ("out = len({" + ", ".join(f"k{n}: {n}" for n in range(5000)) + "})", 5000),
    "many appends": ("a := []; for i := 0; i < 100000; i++ { a = append(a, i) }; out = a[99999]", 99999),
}


@pytest.mark.parametrize(("text", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_script_gives(text, expected):
    assert run(text) == expected


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a := 1\nb := c", 2, "unresolved reference 'c'"),
        ("a := `x\ny`\nb := [1,\n]", 3, "no comma before ']'"),
        ("if true {\n}\nelse {}", 3, "found 'else'"),
        ("f := func() {\n  a := 1\n\n", 2, "expected '}'"),
        ("m := {}\nm.error = 1", 2, r'write \["error"\]'),
        ('\n\na := "x', 3, "never closed"),
        ("a := -9223372036854775808", 1, "out of range"),
        ("a := 09", 1, "bad number"),
        ("len = 1", 1, "builtin"),
        ("for { f := func() { break } }", 1, "outside a loop"),
        ("f := func() { export 1 }", 1, "inside a function"),
        ('import("../limits")', 1, "no such module"),
        ("a := “x”", 1, "unexpected character"),
    ],
)
def test_compile_error_names_its_line_and_cause(text, line, words):
    with pytest.raises(tengo.CompileError, match=f"^line {line}: .*{words}"):
        tengo.compile_script(text)


@pytest.mark.parametrize("text", ['a := "hunter2\\q"', "a := 'hunter2'", 'a := 1 "hunter2"', 'a := "hunter2'])
def test_compile_error_quotes_no_string(text):
    with pytest.raises(tengo.CompileError) as caught:
        tengo.compile_script(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f := func(n) {\n  return 1 / n\n}\nf(0)", "line 2: division by zero"),
        ('a := 1 +\n  2 +\n  "x"', r"line 2: invalid operation: int \+ string"),
        ("enum.each([1], func(k, v) {\n\n  v.x\n})", "line 3: not indexable: int"),
        ("\ntext.to_lower(undefined)", "line 2: argument 1 of to_lower must be string, not undefined"),
        ("\ntext.nothing()", "line 2: not callable: undefined"),
        ("text.replace(`a`, `b`, `c`)", "line 1: wrong number of arguments: replace takes 4, not 3"),
    ],
)
def test_run_time_error_names_its_line(text, message):
    with pytest.raises(tengo.ScriptError, match=f"^{message}$"):
        run(text)


def test_none_of_a_script_s_text_reaches_the_python_source():
    tree = parse(tokenize('marker := func(marker2) { return {marker3: "marker4"}.marker5 } // marker6'))
    resolver = Resolver((), ())
    resolver.visit(*tree)
    code = "\n".join(text for text, _ in Source(tree, [], resolver.globals).lines)
    assert "def main" in code
    assert "marker" not in code


def test_selectors_do_not_reach_python_attributes():
    assert run("out = [{}.__class__, text.__dict__, {}.get]") == [None, None, None]
    with pytest.raises(tengo.ScriptError, match="not indexable"):
        run("out = len.call")


def test_a_script_is_compiled_once_and_is_known_by_its_text():
    program = tengo.compile_script("a := 1\n")
    assert program is tengo.compile_script("a := 1\n")
    assert str(program) == "a := 1\n"


@pytest.mark.parametrize(
    ("text", "reach"),
    [
        ("a := 1", {}),
        ('entity.name = entity["source"]', {b"name": None, b"source": None}),
        ("entity.properties.a.b = entity.properties.a[0]", {b"properties": {b"a": None}}),
        ("k := `a`; entity.properties.b = entity.properties[k]", {b"properties": None}),
        ("e := entity; entity.name = 1", None),
        ("func(entity) { return entity }", {}),
    ],
)
def test_reach_is_what_a_script_can_get_at(text, reach):
    assert tengo.compile_script(text, ("entity",)).reach("entity") == reach
