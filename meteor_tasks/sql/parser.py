"""sqlglot's parser, with limits on its work, and without the work that tracing does not need."""

import builtins
import inspect
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.names import Names, names_of
from meteor_tasks.sql.reference import UnreadableSql

#: The most nodes that parsing a query may create, and the most columns that tracing it may create.
MAX_NODES = 200_000
#: The parser may backtrack over this many tokens, plus ten times the query's length.
MAX_TOKENS_REREAD = 50_000


def tree_of(tokens: list[Token], sql: str, names: Names) -> exp.Expr:
    kind = names.dialect.parser_class
    if names.name == "athena":
        # Its own parser only hands the tokens to one of two others, which would have no limits.
        if tokens[0].token_type == TokenType.HIVE_TOKEN_STREAM:
            return tree_of(tokens[1:], sql, names_of("hive"))
        kind, names = import_module("sqlglot.parsers.athena").AthenaTrinoParser, names_of("trino")
    statement: exp.Expr = _limited(kind)(dialect=names.dialect, max_nodes=MAX_NODES).parse(tokens, sql)[0]
    return statement


@cache
def _limited(parser: Any) -> Any:
    if not inspect.isfunction(parser.parse):
        parser = getattr(from_source(parser.__module__), parser.__name__)

    class Limited(parser):  # type: ignore[misc]
        def parse(self, tokens: list[Token], sql: str) -> Any:
            self.rereads_left = MAX_TOKENS_REREAD + 10 * len(tokens)
            return super().parse(tokens, sql)

        def _retreat(self, index: int) -> None:
            """The parser backtracks, and would take hours over `STRUCT(STRUCT(...))` nested thirty deep."""
            if index != self._index:
                self.rereads_left -= max(0, self._index - index)
                if self.rereads_left < 0:
                    raise UnreadableSql("it is nested too deeply")
                super()._retreat(index)

        def expression(self, instance: Any, token: Any = None, comments: Any = None) -> Any:
            """A node needs neither its place in the text nor its comments."""
            return instance if instance.is_primitive else self.validate_expression(instance)

    return Limited


@cache
def from_source(name: str) -> ModuleType:
    """A private copy of one of sqlglot's parser modules, run from its Python source.

    `sqlglotc` puts compiled modules in the place of these. A compiled parser cannot be subclassed, so it has no limit
    on backtracking, and deeply nested SQL crashes the process.
    """

    def importing(wanted: str, globals: Any = None, locals: Any = None, members: Any = (), level: int = 0) -> Any:
        if members and wanted.startswith("sqlglot.parser"):
            return from_source(wanted)
        found = __import__(wanted, globals, locals, members, level)
        if wanted == "sqlglot" and "parser" in (members or ()):
            return SimpleNamespace(**vars(found) | {"parser": from_source("sqlglot.parser")})
        return found

    source = Path(inspect.getfile(import_module(name))).with_name(f"{name.rpartition('.')[2]}.py")
    module = ModuleType(name)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": importing}
    SourceFileLoader(name, str(source)).exec_module(module)
    return module
