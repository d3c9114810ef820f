"""The tree that the parser builds and the resolver completes.

Chains (`a + b + c`, `a.b.c`, `else if`) are lists, so that a tree is only as deep as its script is nested.
"""

from dataclasses import dataclass, field
from typing import dataclass_transform

from meteor_tasks.tengo.values import Value

#: A line and a column.
Position = tuple[int, int]


@dataclass(eq=False)
class Variable:
    number: int
    #: The function that declares it; None at the top level.
    owner: "FunctionLiteral | None"
    #: Whether an inner function or the host uses it too.
    shared: bool = False


@dataclass_transform(eq_default=False, field_specifiers=(field,))
@dataclass(eq=False)
class Node:
    """Each subclass is a dataclass too. Nodes are compared by identity."""

    position: Position

    def __init_subclass__(cls) -> None:
        dataclass(eq=False)(cls)


class Literal(Node):
    value: Value


class Name(Node):
    text: str
    #: Set by the resolver. None for a builtin, and for `_` in a loop.
    variable: Variable | None = None


class Import(Node):
    module: str


class ArrayLiteral(Node):
    items: list[Node]


class MapLiteral(Node):
    items: list[tuple[bytes, Node]]


class FunctionLiteral(Node):
    parameters: list[Name]
    variadic: bool
    body: list[Node]
    #: Set by the resolver: the outer variables that it uses, and the one that it is assigned to.
    captures: dict[Variable, None] = field(default_factory=dict)
    known_as: Variable | None = None


class Unary(Node):
    """`error(x)` and `immutable(x)` too."""

    operator: str
    operand: Node


class Operation(Node):
    operator: str
    operand: Node


class Binary(Node):
    """Operators of one precedence, applied from the left."""

    first: Node
    rest: list[Operation]


class Conditional(Node):
    branches: list[tuple[Node, Node]]
    otherwise: Node


class Index(Node):
    key: Node


class Slice(Node):
    low: Node
    high: Node


class Call(Node):
    arguments: list[Node]
    spreads: bool


class Postfix(Node):
    base: Node
    suffixes: list[Index | Slice | Call]


class Define(Node):
    name: Name
    value: Node


class Assign(Node):
    """`x += y` is held as `x = x + y`."""

    name: Name
    path: list[Index]
    value: Node


@dataclass(eq=False)
class Branch:
    setup: list[Node]
    condition: Node
    body: list[Node]


class If(Node):
    branches: list[Branch]
    otherwise: list[Node]


class For(Node):
    setup: list[Node]
    condition: Node
    step: list[Node]
    body: list[Node]


class ForIn(Node):
    key: Name
    value: Name
    iterable: Node
    body: list[Node]


class Jump(Node):
    """`break` or `continue`."""

    keyword: str


class Return(Node):
    value: Node


class Export(Node):
    """It means something only in a module, so its value is not kept."""
