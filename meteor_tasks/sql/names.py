"""How one dialect spells and compares names."""

from functools import cache
from typing import Any

from sqlglot import Dialect, exp

from meteor_tasks.model.services import service_named
from meteor_tasks.sql.reference import TableRef


class Names:
    def __init__(self, dialect: str) -> None:
        self.service = service_named(dialect)
        #: sqlglot's name for it.
        self.name = self.service.dialect or self.service.name
        self.dialect = (Dialect.get(self.name) or Dialect)()
        strategy = self.dialect.normalization_strategy.name
        self._fold = str.upper if "UPPER" in strategy else str if strategy == "CASE_SENSITIVE" else str.lower
        # In MySQL, table names are case-sensitive and column names are not.
        self._ignores_case = "INSENSITIVE" in strategy or self.name in ("mysql", "doris", "starrocks")
        self._keeps_spelling = self.service.case in ("sensitive", "insensitive")

    def stored(self, name: Any) -> str:
        """An identifier as the server stores it, as far as SQL shows that."""
        text, is_quoted = name.args.get("this"), name.args.get("quoted") and isinstance(name, exp.Identifier)
        if not isinstance(text, str):
            text = name.name
        return text if self._keeps_spelling or (is_quoted and not self._ignores_case) else self._fold(text)

    def key(self, stored: str) -> str:
        """Equal for two spellings of one column or alias."""
        return stored.lower() if self._ignores_case else stored

    def key_of(self, name: Any) -> str:
        return self.key(self.stored(name))

    def table_key(self, table: TableRef) -> TableRef:
        """Equal for two spellings of one table."""
        if self.service.case == "sensitive" or not self._ignores_case:
            return table
        return TableRef(
            table.database and table.database.lower(), table.schema and table.schema.lower(), table.name.lower()
        )


names_of = cache(Names)
