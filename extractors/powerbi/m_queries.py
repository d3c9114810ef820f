"""Follows a model's M queries to the tables and columns that they read. Nothing is run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from meteor_tasks.extractors.powerbi.m_sources import CONNECTORS, Place, Sources
from meteor_tasks.extractors.powerbi.m_steps import step
from meteor_tasks.extractors.powerbi.m_syntax import BadM, Node, parse
from meteor_tasks.extractors.powerbi.m_values import UNKNOWN, Data, Function, Value, appended, blend
from meteor_tasks.extractors.powerbi.model import Model, Partition
from meteor_tasks.plugin.lineage import MAX_SQL_LENGTH

#: The most nodes that are evaluated for one table. Functions that call each other can take exponential time.
MAX_STEPS = 200_000
#: The families of the standard library that read no data. A call of any other function may read anything.
_PURE = {
    *("Binary", "Byte", "Character", "Combiner", "Comparer", "Csv", "Currency", "Date", "DateTime", "DateTimeZone"),
    *("Decimal", "Double", "Duration", "Function", "Int8", "Int16", "Int32", "Int64", "Json", "Lines", "List"),
    *(
        "Logical",
        "Number",
        "Order",
        "Percentage",
        "Record",
        "Replacer",
        "Single",
        "Splitter",
        "Text",
        "Time",
        "Type",
        "Uri",
    ),
    *("Value", "Xml", "#binary", "#date", "#datetime", "#datetimezone", "#duration", "#infinity", "#nan", "#time"),
}


class _TooLong(Exception):
    pass


@dataclass
class _Scope:
    """Works out each name's value once, when it is first asked for."""

    outer: Callable[[str], Value]
    makers: Mapping[str, Callable[[], Value]] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    _pending: set[str] = field(default_factory=set)

    def __call__(self, name: str) -> Value:
        if name not in self.values:
            # In `let Sales = Sales`, the second is the outer one.
            if name not in self.makers or name in self._pending:
                return self.outer(name)
            self._pending.add(name)
            try:
                self.values[name] = self.makers[name]()
            finally:
                self._pending.remove(name)
        return self.values[name]


class Queries:
    def __init__(self, sources: Sources, model: Model) -> None:
        self._sources, self._texts, self._urn, self._steps = sources, model.queries, "", 0
        makers = {name: partial(self._query, text) for name, text in self._texts.items()}
        makers |= {name: partial(sources.data_source, it) for name, it in model.data_sources.items()}
        self._shared = _Scope(self._library, makers)
        self._running: set[int] = set()

    def rows(self, urn: str, name: str, partitions: list[Partition]) -> Data:
        """What fills the model's table of this URN and name."""
        self._urn, self._steps = urn, 0
        try:
            return appended([self._partition(name, it) for it in partitions] or [UNKNOWN])
        except (RecursionError, _TooLong):
            return UNKNOWN

    def _partition(self, table: str, it: Partition) -> Value:
        if it.kind == "m":
            return self._shared(table) if self._texts.get(table) == it.expression else self._query(it.expression)
        if it.kind == "query":
            return self._sources.query(self._shared(it.expression), it.sql, self._urn)
        if it.entity and isinstance(place := self._shared(it.expression), Place):
            return self._sources.entry(place, {"Item": it.entity, "Schema": it.schema})
        return UNKNOWN

    def _query(self, text: str) -> Value:
        try:
            return self._value(parse(text), self._shared)
        except BadM:
            return UNKNOWN

    def _value(self, node: Node, scope: _Scope) -> Value:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise _TooLong
        match node:
            case "text", text:
                return text
            case "name", name:
                return scope(name)
            case "list", items:
                return [self._value(it, scope) for it in items]
            case "record", bindings:
                return self._bound(bindings, scope).values
            case "let", bindings, body:
                return self._value(body, self._bound(bindings, scope))
            case "function", parameters, body:
                return Function(partial(self._run, parameters, body, scope))
            case "call", callee, items:
                function, arguments = self._value(callee, scope), [self._value(it, scope) for it in items]
                if not isinstance(function, Function):
                    return blend(function, arguments)
                return function.call(arguments or [None])  # `blend` alone calls with no argument.
            case "field", target, name:
                return _field(self._value(target, scope), name)
            case "item", target, index:
                holder, key = self._value(target, scope), self._value(index, scope)
                return {"Data": self._sources.entry(holder, key)} if isinstance(holder, Place) else blend(holder, key)
            case "if", test, yes, no:
                if isinstance(outcome := self._value(test, scope), bool):
                    return self._value(yes if outcome else no, scope)
                return blend(outcome, self._value(yes, scope), self._value(no, scope))
            case "operation", signs, items:
                return _operation(signs, [self._value(it, scope) for it in items])
        return Data()

    def _bound(self, bindings: dict[str, Node], outer: _Scope) -> _Scope:
        """The steps are worked out from the first on, so that a long query needs no deep recursion."""
        scope = _Scope(outer)
        scope.makers = {name: partial(self._value, node, scope) for name, node in bindings.items()}
        for name in bindings:
            scope(name)
        return scope

    def _run(self, parameters: list[str], body: Node, outer: _Scope, arguments: list[Value]) -> Value:
        if id(body) in self._running:
            return blend(UNKNOWN, [it for it in arguments if isinstance(it, Data)])
        self._running.add(id(body))
        try:
            given = dict.fromkeys(parameters, Data()) | dict(zip(parameters, arguments, strict=False))
            return self._value(body, _Scope(outer, values=given))
        finally:
            self._running.remove(id(body))

    def _library(self, name: str) -> Value:
        """A constant such as `JoinKind.Inner` is taken for a function that nothing calls."""
        if name in self._texts or not ("." in name or name in _PURE or name == "#table"):
            return UNKNOWN
        return Function(partial(self._call, name))

    def _call(self, name: str, arguments: list[Value]) -> Value:
        family, _, function = name.partition(".")
        if not arguments:
            return Data()
        if name in CONNECTORS:
            return self._sources.connect(name, arguments, self._urn)
        if name == "AzureStorage.DataLake":
            return self._sources.one_lake(arguments[0])
        if name == "Value.NativeQuery" and len(arguments) > 1:
            return self._sources.query(arguments[0], arguments[1], self._urn).reading(blend(arguments[2:]))
        if family in ("Table", "#table"):
            return step(function, arguments)
        return blend(arguments, None if family in _PURE else UNKNOWN)


def _field(holder: Value, name: str) -> Value:
    if isinstance(holder, dict) and name in holder:
        return holder[name]
    return holder.column(name).reading(holder) if isinstance(holder, Data) else blend(holder)


def _operation(signs: list[str], operands: list[Value]) -> Value:
    if all(isinstance(it, str) for it in operands):
        if set(signs) == {"&"} and sum(map(len, operands)) <= MAX_SQL_LENGTH:
            return "".join(operands)
        if signs in (["="], ["<>"]):
            return (operands[0] == operands[1]) == (signs == ["="])
    if set(signs) == {"&"} and all(isinstance(it, Data) and it.passes_on for it in operands):
        return appended(operands)
    return blend(operands)
