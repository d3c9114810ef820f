"""The tree that the parser builds and the resolver completes.

Chains (`a + b + c`, `a.b.c`, `else if`) are lists, so that a tree is only as deep as its script is nested.
"""

from dataclasses import dataclass, field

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


@dataclass(eq=False)
class Node:
    position: Position


@dataclass(eq=False)
class Literal(Node):
    value: Value


@dataclass(eq=False)
class Name(Node):
    text: str
    #: Set by the resolver. None for a builtin, and for `_` in a loop.
    variable: Variable | None = None


@dataclass(eq=False)
class Import(Node):
    module: str


@dataclass(eq=False)
class ArrayLiteral(Node):
    items: list[Node]


@dataclass(eq=False)
class MapLiteral(Node):
    items: list[tuple[bytes, Node]]


@dataclass(eq=False)
class FunctionLiteral(Node):
    parameters: list[Name]
    variadic: bool
    body: list[Node]
    #: Set by the resolver: the outer variables that it uses, and the one that it is assigned to.
    captures: dict[Variable, None] = field(default_factory=dict)
    known_as: Variable | None = None


@dataclass(eq=False)
class Unary(Node):
    """`error(x)` and `immutable(x)` too."""

    operator: str
    operand: Node


@dataclass(eq=False)
class Operation(Node):
    operator: str
    operand: Node


@dataclass(eq=False)
class Binary(Node):
    """Operators of one precedence, applied from the left."""

    first: Node
    rest: list[Operation]


@dataclass(eq=False)
class Conditional(Node):
    branches: list[tuple[Node, Node]]
    otherwise: Node


@dataclass(eq=False)
class Index(Node):
    key: Node


@dataclass(eq=False)
class Slice(Node):
    low: Node
    high: Node


@dataclass(eq=False)
class Call(Node):
    arguments: list[Node]
    spreads: bool


@dataclass(eq=False)
class Postfix(Node):
    base: Node
    suffixes: list[Index | Slice | Call]


@dataclass(eq=False)
class Define(Node):
    name: Name
    value: Node


@dataclass(eq=False)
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


@dataclass(eq=False)
class If(Node):
    branches: list[Branch]
    otherwise: list[Node]


@dataclass(eq=False)
class For(Node):
    setup: list[Node]
    condition: Node
    step: list[Node]
    body: list[Node]


@dataclass(eq=False)
class ForIn(Node):
    key: Name
    value: Name
    iterable: Node
    body: list[Node]


@dataclass(eq=False)
class Jump(Node):
    """`break` or `continue`."""

    keyword: str


@dataclass(eq=False)
class Return(Node):
    value: Node


@dataclass(eq=False)
class Export(Node):
    """It means something only in a module, so its value is not kept."""
