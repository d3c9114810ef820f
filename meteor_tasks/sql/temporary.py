"""Follows a script's temporary tables, each of which stands for what it was filled from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from meteor_tasks.sql.calls import Calls
from meteor_tasks.sql.names import Names
from meteor_tasks.sql.reference import TableRef
from meteor_tasks.sql.relations import UNKNOWN, Item, Relation, Rest, TracedColumn, Value
from meteor_tasks.sql.scope import Scope


class TemporaryTables(Calls):
    def __init__(self, names: Names, known: Mapping[TableRef, Sequence[str]], defaults: TableRef) -> None:
        super().__init__(names, known, defaults)
        #: The tables whose columns a LIKE copies.
        self.models: set[TableRef] = set()
        self._scratch: set[TableRef] = set()
        self._ever_read: set[TableRef] = set()
        self._filled_since_read: set[TableRef] = set()
        self._has_replaced_unread = False

    @property
    def may_have_missed_rows(self) -> bool:
        """Statements are traced once, in order. If no later statement reads some rows, another branch or an earlier
        statement in a loop may read them.
        """
        return self._has_replaced_unread or bool(self._filled_since_read & self._ever_read)

    def find_scratch_tables(self, statements: Iterable[Any]) -> None:
        """A table that the script makes and then drops or renames counts as temporary, unless the server has it."""
        made: set[TableRef] = set()
        for node in statements:
            if isinstance(node, exp.Create) and not has_property(node, exp.TemporaryProperty):
                made.add(key := self._key(node.this.find(exp.Table)))
                self._scratch.discard(key)
            elif isinstance(node, exp.Drop) or (isinstance(node, exp.Alter) and node.find(exp.AlterRename)):
                gone = node.find_all(exp.Table) if isinstance(node, exp.Drop) else [node.this]
                self._scratch |= made.intersection(map(self._key, gone)) - self._known.keys()

    def is_scratch(self, node: exp.Table) -> bool:
        """dbt builds each model aside, and on some servers in a table that is not temporary."""
        return self._key(node) in self._scratch or node.db == "pg_temp" or "__dbt_tmp" in node.name.lower()

    def reference(self, node: exp.Table) -> TableRef:
        table = super().reference(node)
        bare = table._replace(schema=self._defaults.schema)
        return bare if table.schema == "pg_temp" and bare in self.temporary else table

    def make(self, node: exp.Table, rows: Relation) -> None:
        key = self._key(node)
        key = key._replace(schema=self._defaults.schema) if key.schema == "pg_temp" else key
        self._has_replaced_unread |= key in self._filled_since_read
        self._ever_read.discard(key)
        self.temporary[key] = rows
        self.note_filled(key)

    def shaped_like(self, model: exp.Table) -> Relation:
        if made := self.temporary.get(self._key(model)):
            return _emptied(made)
        self.models.add(table := self.reference(model))
        columns: list[Item] = [TracedColumn(name, self.names.key(name), Value()) for name in self.columns_of(table)]
        return Relation(columns or [Rest()])

    def note_filled(self, key: TableRef) -> None:
        if key in self.temporary and self.temporary[key].origins():
            self._filled_since_read.add(key)

    def empty(self, node: exp.Table) -> None:
        if (key := self._key(node)) in self.temporary:
            self._has_replaced_unread |= key in self._filled_since_read
            self._filled_since_read.discard(key)
            self.temporary[key] = _emptied(self.temporary[key])

    def alter(self, node: exp.Alter) -> None:
        """Follows the columns that a temporary table gains, loses and renames."""
        for action in node.args["actions"] if (key := self._key(node.this)) in self.temporary else ():
            rows = self.temporary[key]
            if isinstance(action, exp.ColumnDef):
                # MySQL's FIRST and AFTER move the others, so no place is certain any more.
                moved = [Rest(origins=UNKNOWN)] if action.args.get("position") else []
                rows = Relation([*moved, *rows.items, self.named(action.this, Value())])
            elif isinstance(action, exp.Drop) and action.kind == "COLUMN":
                rows = rows.without(self.names.key_of(it.this) for it in action.find_all(exp.Column))
            elif isinstance(action, exp.RenameColumn):
                rows = self._with_column_renamed(rows, action.this.this, action.args["to"].this)
            self.temporary[key] = rows

    def drop(self, node: exp.Table) -> None:
        self.temporary.pop(self._key(node), None)

    def _table(self, node: exp.Table, scope: Scope) -> Relation:
        rows = super()._table(node, scope)
        if self.temporary and rows is self.temporary.get(key := self._key(node)):
            self._ever_read.add(key)
            self._filled_since_read.discard(key)
        return rows

    def _key(self, node: exp.Table) -> TableRef:
        return self.names.table_key(self.reference(node))


def has_property(node: exp.Create, *kinds: type[exp.Expr]) -> bool:
    return bool((properties := node.args.get("properties")) and properties.find(*kinds))


def _emptied(rows: Relation) -> Relation:
    return Relation(
        [TracedColumn(it.name, it.key, Value()) if isinstance(it, TracedColumn) else Rest() for it in rows.items]
    )
