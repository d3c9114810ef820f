"""What a script does to the tables that it changes, and which column of one each inserted value goes into."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.reference import TableRef
from meteor_tasks.sql.relations import UNKNOWN, Item, Relation, Rest, TracedColumn, Value
from meteor_tasks.sql.temporary import TemporaryTables


class Targets(TemporaryTables):
    #: For a statement that ran in the past: the tables whose columns may have moved since. None for a routine.
    reshaped: Collection[TableRef] | None = None

    def __init__(self, names: Names, known: Mapping[TableRef, Sequence[str]], defaults: TableRef) -> None:
        super().__init__(names, known, defaults)
        #: What each table that outlasts the script is filled from.
        self.written: dict[TableRef, Relation] = {}
        #: For each table that is changed in any way, how: `insert`, `update`, `delete` or `truncate`. A trigger
        #: that sets a field of NEW causes none of these.
        self.events: dict[TableRef, set[str]] = {}
        #: The keys of the columns that each insert into a table gives a value.
        self.inserts: dict[TableRef, list[set[str]]] = {}
        #: The tables that get rows with no list of columns, on a server that then needs a value for every column.
        self.filled_by_position: set[TableRef] = set()
        #: What ON CONFLICT names: the columns of a unique index, with "" for an expression, or else a constraint.
        self.conflict_keys: dict[TableRef, list[list[str]]] = {}
        self.conflict_constraints: dict[TableRef, list[str]] = {}
        self._unplaced: set[TableRef] = set()

    def written_columns(self, table: TableRef) -> list[str] | None:
        """Those that it fills. None if they are not known."""
        rows = self.written.get(table, Relation([]))
        if table in self._unplaced or rows.rests():
            return None
        spelt = {self.names.key(name): name for name in self.columns_of(table)}
        return [spelt.get(it.key, it.name) for it in rows.columns() if it.key]

    def inserted_columns(self, table: TableRef) -> list[str] | None:
        """Those that every insert gives a value. None if they are not known, or nothing is inserted."""
        each, names = self.inserts.get(table), self.written_columns(table)
        if names is None or not each:
            return None
        return sorted(name for name in names if all(self.names.key(name) in keys for keys in each))

    def note_event(self, table: TableRef, event: str) -> None:
        if self.names.table_key(table) not in self.temporary:
            self.events.setdefault(self.spelt(table), set()).update(filter(None, [event]))

    def fill(self, table: TableRef, items: Iterable[Item], event: str = "insert") -> None:
        self.note_event(table, event)
        key = self.names.table_key(table)
        tables, table = (self.temporary, key) if key in self.temporary else (self.written, self.spelt(table))
        items = list(items)
        if event == "insert":
            self.inserts.setdefault(table, []).append({it.key for it in items if isinstance(it, TracedColumn)})
        merged = list(tables[table].items) if table in tables else []
        for item in items:
            for place, old in enumerate(merged):
                if isinstance(old, TracedColumn) and isinstance(item, TracedColumn) and old.key == item.key:
                    merged[place] = old.joined_by(item.value)
                    break
            else:
                merged.append(item)
        tables[table] = Relation(merged)
        self.note_filled(key)

    def column_names(self, table: TableRef) -> Sequence[str]:
        if made := self.temporary.get(self.names.table_key(table)):
            return [] if made.rests() else [column.name for column in made.placed()]
        return self.columns_of(table)

    def placed_in(self, table: TableRef, rows: Relation, names: Sequence[str], *, is_listed: bool) -> Relation:
        """The rows under the names of the columns that they go into, by position."""
        self.pin_every(rows.items)
        if not is_listed and self.names.name not in ("postgres", "redshift"):
            self.filled_by_position.add(self.spelt(table))
        placed = rows.placed()
        # MySQL takes a value for each column or refuses, and no server takes more values than columns. Where the
        # numbers do not fit, a table has changed since the statement ran.
        is_full = is_listed or self.names.name == "mysql"
        fits = len(rows.items) - len(rows.rests()) <= len(names) if rows.rests() else len(placed) == len(names)
        is_wrong = not names or len(placed) > len(names) or (self.names.name == "mysql" and not fits)
        if is_wrong or (not is_listed and self._may_have_shifted(table, placed, names, fits)):
            self.keep(rows)
            self._unplaced.add(self.spelt(table))
            return Relation([Rest(origins=UNKNOWN)] if rows.origins() else [])
        last_rest = max((n for n, item in enumerate(rows.items) if isinstance(item, Rest)), default=0)
        unplaced = Value(UNKNOWN) if Relation(rows.items[len(placed) : last_rest + 1]).origins() else Value()
        values = [column.value for column in placed] + [unplaced] * (len(names) if rows.rests() else 0)
        if not is_full and rows.rests():
            has_sources = Relation(rows.items[len(placed) :]).origins()
            values[len(placed) :] = [Value(UNKNOWN) if has_sources else Value()] * len(names)
        elif rows.rests():
            for place, item in enumerate(reversed(rows.items), 1):
                if isinstance(item, Rest):
                    break
                values[len(names) - place] = item.value
        return Relation(
            [TracedColumn(name, self.names.key(name), value) for name, value in zip(names, values, strict=False)]
        )

    def _may_have_shifted(self, table: TableRef, values: list[TracedColumn], names: Sequence[str], fits: bool) -> bool:
        """Whether a logged INSERT with no list of columns may have run when the table had other columns."""
        if self.reshaped is None or self.names.table_key(table) in self.temporary:
            return False
        if not fits and self.names.name not in ("postgres", "redshift"):
            return True  # Only those two take fewer values than there are columns.
        keys = list(map(self.names.key, names))
        strays = [it.key for it, key in zip(values, keys, strict=False) if it.key != key and it.value.origins]
        return bool(strays) if self.spelt(table) in self.reshaped else any(key in keys for key in strays)
