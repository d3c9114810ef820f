"""The second stage: tokens to a tree."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import TypeVar

from meteor_tasks.tengo import syntax as s
from meteor_tasks.tengo.errors import CompileError
from meteor_tasks.tengo.lexer import END, LITERAL, NAME, NEWLINE, Token
from meteor_tasks.tengo.limits import MAX_SYNTAX_DEPTH
from meteor_tasks.tengo.spelling import valid_runes

T = TypeVar("T")

_LEVELS = ("||", "&&", "== != < <= > >=", "+ - | ^", "* / % << >> & &^")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_COMPOUND = {f"{operator}=" for operator, level in _PRECEDENCE.items() if level >= _PRECEDENCE["+"]}


def parse(tokens: Iterator[Token]) -> list[s.Node]:
    return _Parser(tokens).statements(END)


class _Parser:
    def __init__(self, tokens: Iterator[Token]) -> None:
        self.tokens = tokens
        self.token = next(tokens)
        self.depth = 0

    def advance(self) -> Token:
        token, self.token = self.token, next(self.tokens, self.token)
        return token

    def accept(self, *kinds: str) -> Token | None:
        return self.advance() if self.token.kind in kinds else None

    def expect(self, kind: str) -> Token:
        if self.token.kind != kind:
            raise self.unexpected(_shown(kind))
        return self.advance()

    def unexpected(self, wanted: str) -> CompileError:
        return CompileError(f"expected {wanted}, found {_shown(self.token.kind)}", self.token.position)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_SYNTAX_DEPTH:
            raise CompileError(f"the script is nested more than {MAX_SYNTAX_DEPTH} deep", self.token.position)
        yield
        self.depth -= 1

    # Statements

    def statements(self, closing: str) -> list[s.Node]:
        body = []
        while self.token.kind not in (closing, END):
            if not self.accept(";", NEWLINE):
                body.append(self.statement())
                if self.token.kind not in (";", NEWLINE, closing, END):
                    raise self.unexpected("the end of the statement")
        self.expect(closing)
        return body

    def block(self) -> list[s.Node]:
        self.expect("{")
        with self.nested():
            return self.statements("}")

    def statement(self) -> s.Node:
        position = self.token.position
        if self.accept("if"):
            return self.if_statement(position)
        if self.accept("for"):
            return self.for_statement(position)
        if jump := self.accept("break", "continue"):
            self.accept(NAME)  # Tengo reads a label, and ignores it.
            return s.Jump(position, jump.kind)
        if self.accept("return"):
            return s.Return(position, self.optional(";", NEWLINE, "}"))
        if self.accept("export"):
            self.expression()
            return s.Export(position)
        return self.simple_statement()

    def simple_statement(self) -> s.Node:
        target = self.expression()
        if not (sign := self.accept(":=", "=", "++", "--", *_COMPOUND)):
            return target
        name, suffixes = (target.base, target.suffixes) if isinstance(target, s.Postfix) else (target, [])
        path = [suffix for suffix in suffixes if isinstance(suffix, s.Index)]
        if not isinstance(name, s.Name) or len(path) < len(suffixes):
            raise CompileError("only a variable, or an element of one, can be assigned to", target.position)
        value = s.Literal(sign.position, 1) if sign.kind in ("++", "--") else self.expression()
        if sign.kind == ":=":
            if path:
                raise CompileError("':=' declares a variable; set an element with '='", sign.position)
            return s.Define(target.position, name, value)
        if sign.kind != "=":
            if any(_holds_function(index.key) for index in path):
                raise CompileError(f"the target of '{sign.kind}' cannot define a function", sign.position)
            value = s.Binary(sign.position, target, [s.Operation(sign.position, sign.kind[:-1], value)])
        return s.Assign(target.position, name, path, value)

    def if_statement(self, position: s.Position) -> s.If:
        branches = []
        while True:
            setup = [] if self.token.kind in (";", "{") else [self.simple_statement()]
            if self.accept(";"):
                setup.append(self.expression())
            branches.append(s.Branch(setup[:-1], self.condition(setup), self.block()))
            if not self.accept("else"):
                return s.If(position, branches, [])
            if not self.accept("if"):
                return s.If(position, branches, self.block())

    def for_statement(self, position: s.Position) -> s.Node:
        always = s.Literal(position, True)
        if self.token.kind == "{":
            return s.For(position, [], always, [], self.block())
        setup = [] if self.token.kind == ";" else [self.simple_statement()]
        if setup and isinstance(first := setup[0], s.Name) and self.token.kind in (",", "in"):
            key, value = (first, self.name()) if self.accept(",") else (s.Name(position, "_"), first)
            self.expect("in")
            return s.ForIn(position, key, value, self.expression(), self.block())
        if not self.accept(";", NEWLINE):
            return s.For(position, [], self.condition(setup), [], self.block())
        condition = always if self.token.kind == ";" else self.expression()
        if not self.accept(NEWLINE):
            self.expect(";")
        step = [] if self.token.kind == "{" else [self.simple_statement()]
        return s.For(position, setup, condition, step, self.block())

    def condition(self, header: list[s.Node]) -> s.Node:
        if not header or isinstance(header[-1], s.Define | s.Assign):
            raise CompileError("expected a condition", header[-1].position if header else self.token.position)
        return header[-1]

    # Expressions

    def optional(self, *followers: str) -> s.Node:
        return s.Literal(self.token.position, None) if self.token.kind in followers else self.expression()

    def expression(self) -> s.Node:
        with self.nested():
            position, branches, last = self.token.position, [], self.binary()
            while self.accept("?"):
                branches.append((last, self.expression()))
                self.expect(":")
                last = self.binary()
            return s.Conditional(position, branches, last) if branches else last

    def binary(self, lowest: int = 0) -> s.Node:
        left, rest = self.unary(), []
        while (level := _PRECEDENCE.get(self.token.kind, -1)) >= lowest:
            operator = self.advance()
            with self.nested():
                rest.append(s.Operation(operator.position, operator.kind, self.binary(level + 1)))
        for _, operations in groupby(rest, lambda operation: _PRECEDENCE[operation.operator]):
            left = s.Binary(left.position, left, list(operations))
        return left

    def unary(self) -> s.Node:
        if operator := self.accept("+", "-", "!", "^"):
            with self.nested():
                return s.Unary(operator.position, operator.kind, self.unary())
        base, suffixes = self.operand(), []
        while opening := self.accept(".", "[", "("):
            suffixes.append(self.suffix(opening))
        return s.Postfix(base.position, base, suffixes) if suffixes else base

    def suffix(self, opening: Token) -> s.Index | s.Slice | s.Call:
        position = opening.position
        if opening.kind == ".":
            if self.token.kind.isalpha():
                raise CompileError(f"'{self.token.kind}' is a keyword; write [\"{self.token.kind}\"]", position)
            return s.Index(position, s.Literal(position, self.name().text.encode()))
        if opening.kind == "(":
            arguments = self.listed(lambda: (self.expression(), bool(self.accept("..."))), ")")
            if any(spreads for _, spreads in arguments[:-1]):
                raise CompileError("only the last argument can be spread", position)
            return s.Call(position, [node for node, _ in arguments], any(spreads for _, spreads in arguments))
        low = self.optional(":")
        suffix = s.Slice(position, low, self.optional("]")) if self.accept(":") else s.Index(position, low)
        self.expect("]")
        return suffix

    def operand(self) -> s.Node:
        if self.token.kind == NAME:
            return self.name()
        if not (token := self.accept(LITERAL, "[", "{", "func", "(", "error", "immutable", "import")):
            raise self.unexpected("a value")
        kind, position, value = token
        if kind == LITERAL:
            return s.Literal(position, value)
        if kind == "[":
            return s.ArrayLiteral(position, self.listed(self.expression, "]"))
        if kind == "{":
            return s.MapLiteral(position, self.listed(self.map_item, "}"))
        if kind != "(":
            self.expect("(")
        if kind == "func":
            return self.function(position)
        inner = self.expression()
        self.expect(")")
        if kind != "import":
            return inner if kind == "(" else s.Unary(position, kind, inner)
        if not isinstance(inner, s.Literal) or type(inner.value) is not bytes:
            raise CompileError("import takes the name of a module, in quotes", position)
        return s.Import(position, valid_runes(inner.value))

    def function(self, position: s.Position) -> s.FunctionLiteral:
        parameters = self.listed(lambda: (bool(self.accept("...")), self.name()), ")")
        if any(collects for collects, _ in parameters[:-1]):
            raise CompileError("only the last parameter can collect arguments", position)
        variadic = any(collects for collects, _ in parameters)
        return s.FunctionLiteral(position, [name for _, name in parameters], variadic, self.block())

    def name(self) -> s.Name:
        token = self.expect(NAME)
        return s.Name(token.position, token.value)

    def map_item(self) -> tuple[bytes, s.Node]:
        if self.token.kind != NAME and type(self.token.value) is not bytes:
            raise self.unexpected("a name or a string as the key")
        key = self.advance().value
        self.expect(":")
        return key if type(key) is bytes else key.encode(), self.expression()

    def listed(self, item: Callable[[], T], closing: str) -> list[T]:
        items = [] if self.token.kind == closing else [item()]
        while comma := self.accept(","):
            if self.token.kind == closing:
                raise CompileError(f"Tengo allows no comma before '{closing}'", comma.position)
            items.append(item())
        self.accept(NEWLINE)
        self.expect(closing)
        return items


def _shown(kind: str) -> str:
    return kind if kind in (NAME, LITERAL, NEWLINE, END) else f"'{kind}'"


def _holds_function(tree: object) -> bool:
    """The target of `+=` is compiled twice, so targets within targets would double the work at each level."""
    if isinstance(tree, list | tuple):
        return any(map(_holds_function, tree))
    return isinstance(tree, s.FunctionLiteral) or (isinstance(tree, s.Node) and _holds_function([*vars(tree).values()]))
