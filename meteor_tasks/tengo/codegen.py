"""The fourth stage: a resolved tree to Python source.

None of the script's text goes into the source. Variables are numbered (`v1`), and literals are looked up by number
(`k1`). Each line does one operation and keeps the result in a temporary (`t1`), so the source is flat however long
an expression is, and the line of Python on which an error arises gives the line of the script.

A variable that an inner function or the host uses lives in a list of one element. A function becomes a factory,
which takes those lists and returns the function.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from meteor_tasks.tengo import syntax as s
from meteor_tasks.tengo.builtins import BUILTINS
from meteor_tasks.tengo.limits import MAX_CALL_DEPTH
from meteor_tasks.tengo.modules import load_module
from meteor_tasks.tengo.operators import BINARY, UNARY
from meteor_tasks.tengo.values import Value

#: Python's text, and the line of the script that it came from.
Line = tuple[str, int]

_CHECK = "if clock() > run.alarm: run.check()"
_GIVE_BOOL = {"!", "==", "!=", "<", "<=", ">", ">="}


class Source:
    """It defines `main(run, *inputs)`."""

    def __init__(self, body: list[s.Node], inputs: Sequence[s.Variable], declared: Sequence[s.Variable]) -> None:
        self.lines: list[Line] = []
        self.constants: dict[str, Value] = {}
        #: The line on which each distinct literal first appears.
        self.literals: dict[tuple[type, Value], int] = {}
        main = _Writer(self, None)
        with main.indented(f"def main({_names(inputs)}):"):
            # Outside functions a declaration is one variable, however often a loop comes to it.
            for variable in declared:
                if variable.shared:
                    main.write(f"v{variable.number} = [None]")
            main.block(body)
        self.lines += main.lines

    def constant(self, value: Value) -> str:
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name


class _Writer:
    """Writes one function. Methods for expressions return the name that holds the value.

    `tail` says that the function returns as soon as the node is done.
    """

    def __init__(self, source: Source, function: s.FunctionLiteral | None) -> None:
        self.source = source
        self.function = function
        self.indent = 0
        self.lines: list[Line] = []
        self.line = function.position[0] if function else 1
        self.temporaries = 0

    def write(self, text: str, node: s.Node | None = None) -> None:
        self.line = node.position[0] if node else self.line
        self.lines.append((" " * self.indent + text, self.line))

    @contextmanager
    def indented(self, header: str, node: s.Node | None = None) -> Iterator[None]:
        self.write(header, node)
        self.indent += 1
        length = len(self.lines)
        yield
        if len(self.lines) == length:
            self.write("pass")
        self.indent -= 1

    def keep(self, text: str, node: s.Node | None = None) -> str:
        self.temporaries += 1
        self.write(f"t{self.temporaries} = {text}", node)
        return f"t{self.temporaries}"

    # Statements

    def block(self, body: list[s.Node], tail: bool = False) -> None:
        in_use = self.temporaries
        for node in body:
            self.statement(node, tail and node is body[-1])
            self.temporaries = in_use

    def statement(self, node: s.Node, tail: bool) -> None:
        match node:
            case s.Define(name=name, value=s.FunctionLiteral()):
                self.declare(name, "None")
                self.write(f"{_place(name)} = {self.value(node.value)}")
            case s.Define():
                self.declare(node.name, self.value(node.value))
            case s.Assign():
                self.assign(node)
            case s.If():
                self.if_statement(node, tail)
            case s.For():
                self.for_statement(node)
            case s.ForIn():
                self.for_in(node)
            case s.Jump():
                self.write("break" if node.keyword == "break" else "continue")
            case s.Return():
                self.write(f"return {self.value(node.value, tail=True)}")
            case s.Export():
                pass
            case _:
                self.value(node, tail and isinstance(node, s.Postfix))

    def declare(self, name: s.Name, value: str) -> None:
        if variable := name.variable:
            is_new = variable.shared and variable.owner
            self.write(f"v{variable.number} = [{value}]" if is_new else f"{_place(name)} = {value}")

    def assign(self, node: s.Assign) -> None:
        value = self.value(node.value)
        if not node.path:
            self.write(f"{_place(node.name)} = {value}")
            return
        *keys, last = reversed([self.value(index.key) for index in reversed(node.path)])
        target = _place(node.name)
        for key in keys:
            target = self.keep(f"index({target}, {key})", node)
        self.write(f"store({target}, {last}, {value})", node)

    def if_statement(self, node: s.If, tail: bool) -> None:
        branches = []
        for branch in node.branches:
            is_last = tail and branch is node.branches[-1] and not node.otherwise
            branches.append((branch.setup, branch.condition, partial(self.block, branch.body, is_last)))
        self.choose(branches, partial(self.block, node.otherwise, tail))

    def choose(
        self, branches: Sequence[tuple[list[s.Node], s.Node, Callable[[], None]]], otherwise: Callable[[], None]
    ) -> None:
        """A condition takes statements of its own, so a flag stands in for `elif`."""
        undecided = self.keep("False") if len(branches) > 1 else ""

        def write_branch(number: int) -> None:
            setup, condition, body = branches[number]
            self.block(setup)
            with self.indented(f"if {self.test(condition)}:"):
                if number:
                    self.write(f"{undecided} = False")
                body()
            if number == len(branches) - 1:
                with self.indented("else:"):
                    otherwise()
            elif not number:
                self.write(f"else: {undecided} = True")

        write_branch(0)
        for number in range(1, len(branches)):
            with self.indented(f"if {undecided}:"):
                write_branch(number)

    def for_statement(self, node: s.For) -> None:
        self.block(node.setup)
        started = self.keep("False")
        with self.indented("while True:", node):
            self.write(_CHECK)
            # The step comes first, where `continue` lands.
            with self.indented(f"if {started}:"):
                self.block(node.step)
            self.write(f"{started} = True")
            self.write(f"if not ({self.test(node.condition)}): break")
            self.block(node.body)

    def for_in(self, node: s.ForIn) -> None:
        with self.indented(f"for key, item in pairs({self.value(node.iterable)}):", node):
            self.write(_CHECK)
            self.declare(node.key, "key")
            self.declare(node.value, "item")
            self.block(node.body)

    # Expressions

    def test(self, node: s.Node) -> str:
        value = self.value(node)
        operator = node.rest[-1].operator if isinstance(node, s.Binary) else getattr(node, "operator", "")
        return value if operator in _GIVE_BOOL else _is_true(value)

    def value(self, node: s.Node, tail: bool = False) -> str:
        match node:
            case s.Literal():
                if node.value is not None and type(node.value) is not bool:
                    self.source.literals.setdefault((type(node.value), node.value), node.position[0])
                return self.source.constant(node.value)
            case s.Name(variable=None):
                return self.source.constant(BUILTINS[node.text])
            case s.Name(variable=s.Variable(shared=shared)):
                # A call later in the expression could change a shared variable.
                return self.keep(_place(node)) if shared else _place(node)
            case s.Import():
                return self.source.constant(load_module(node.module))
            case s.ArrayLiteral():
                return self.keep(f"Array([{self.values(node.items)}])")
            case s.MapLiteral():
                items = [f"{self.source.constant(key)}: {self.value(item)}" for key, item in node.items]
                return self.keep(f"{{{', '.join(items)}}}")
            case s.FunctionLiteral():
                return self.closure(node)
            case s.Unary():
                return self.keep(f"{self.source.constant(UNARY[node.operator])}({self.value(node.operand)})", node)
            case s.Binary():
                return self.binary(node, tail)
            case s.Conditional():
                return self.conditional(node, tail)
            case s.Postfix():
                return self.postfix(node, tail)
        raise AssertionError(node)

    def values(self, nodes: list[s.Node]) -> str:
        return "".join([f"{self.value(node)}, " for node in nodes])

    def binary(self, node: s.Binary, tail: bool) -> str:
        left = self.value(node.first)
        if node.rest[0].operator not in ("&&", "||"):
            for step in node.rest:
                operator = self.source.constant(BINARY[step.operator])
                left = self.keep(f"{operator}({left}, {self.value(step.operand)})", step)
            return left
        result = self.keep(left)
        for step in node.rest:
            with self.indented(f"if {'' if step.operator == '&&' else 'not '}({_is_true(result)}):"):
                self.write(f"{result} = {self.value(step.operand, tail and step is node.rest[-1])}")
        return result

    def conditional(self, node: s.Conditional, tail: bool) -> str:
        result = self.keep("None")

        def give(choice: s.Node) -> None:
            self.write(f"{result} = {self.value(choice, tail)}")

        self.choose([([], test, partial(give, choice)) for test, choice in node.branches], lambda: give(node.otherwise))
        return result

    def postfix(self, node: s.Postfix, tail: bool) -> str:
        value = self.value(node.base)
        for suffix in node.suffixes:
            if isinstance(suffix, s.Call):
                own = self.function and self.function.known_as
                by_own_name = isinstance(node.base, s.Name) and own is not None and node.base.variable is own
                value = self.call(value, suffix, tail and by_own_name and suffix is node.suffixes[-1])
            elif isinstance(suffix, s.Slice):
                value = self.keep(f"cut({value}, {self.values([suffix.low, suffix.high])})", suffix)
            elif isinstance(suffix.key, s.Literal) and type(suffix.key.value) is bytes:
                key = self.value(suffix.key)
                value = self.keep(f"{value}.get({key}) if type({value}) in MAPS else index({value}, {key})", suffix)
            else:
                value = self.keep(f"index({value}, {self.value(suffix.key)})", suffix)
        return value

    def call(self, function: str, node: s.Call, may_be_tail_call: bool) -> str:
        arguments, count = self.values(node.arguments), str(len(node.arguments))
        if node.spreads:
            listed = self.keep(f"spread({arguments})", node)
            arguments, count = f"*{listed}, ", f"len({listed})"
        # `callee` returns before the call begins, so that a call takes one Python frame.
        callee = f"callee(run, {function}, {count})"
        if may_be_tail_call:
            callee = self.keep(callee, node)
            self.write(f"if {callee} is function: arguments = ({arguments}); raise Again")
        return self.keep(f"{callee}({arguments})", node)

    def closure(self, node: s.FunctionLiteral) -> str:
        signature = "make_{}_{}({})".format(*node.position, _names(node.captures))
        writer = _Writer(self.source, node)
        writer.factory(node, signature)
        self.source.lines += writer.lines
        return self.keep(signature, node)

    def factory(self, node: s.FunctionLiteral, signature: str) -> None:
        fixed = len(node.parameters) - node.variadic
        with self.indented(f"def {signature}:"):
            with self.indented("def function(*arguments):"):
                self.write("run.depth += 1")
                self.write(f"if run.depth > {MAX_CALL_DEPTH}: raise RecursionError")
                with self.indented("try:"), self.indented("while True:"):
                    with self.indented("try:"):
                        for n, name in enumerate(node.parameters):
                            self.declare(name, f"arguments[{n}]" if n < fixed else f"Array([*arguments[{n}:]])")
                        self.block(node.body, tail=True)
                        self.write("return None")
                    self.write("except Again: pass")
                self.write("finally: run.depth -= 1")
            self.write(f"return Function(function, {fixed}, {sys.maxsize if node.variadic else fixed})")


def _place(name: s.Name) -> str:
    assert name.variable
    return f"v{name.variable.number}{'[0]' if name.variable.shared else ''}"


def _names(variables: Iterable[s.Variable]) -> str:
    return ", ".join(["run", *(f"v{variable.number}" for variable in variables)])


def _is_true(value: str) -> str:
    return f"{value} is True or {value} is not False and truthy({value})"
