import glob
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from functools import partial, reduce
from itertools import takewhile
from operator import truediv
from typing import Any

from meteor_tasks.extractors.lake.files.config import FilesConfig
from meteor_tasks.extractors.lake.files.evidence import why_keep
from meteor_tasks.extractors.lake.files.formats import HeadReader
from meteor_tasks.extractors.lake.files.layout import FoundTable, Layout, tables_in
from meteor_tasks.extractors.lake.files.listing import Lister, TablePaths
from meteor_tasks.extractors.lake.files.names import Glob, partition_key, split_name
from meteor_tasks.extractors.lake.files.properties import of_files, of_managed
from meteor_tasks.extractors.lake.files.stores import Disk, Store, printable
from meteor_tasks.extractors.lake.files.tree import IN_PARTITIONS, Folder, Group, Kind, Sampling
from meteor_tasks.plugin import (
    NOTHING_FOUND,
    Context,
    Denied,
    Extractor,
    Gone,
    Inaccessible,
    Missing,
    Part,
    Permanent,
    Record,
    Selection,
    chunks,
    parallel_map,
)
from meteor_tasks.plugin.storage import Location


class Files(Extractor):
    """The tables that Parquet, ORC, Avro, JSON and CSV files make, on disk or in S3, Cloud Storage or Azure.

    A table has `location`, `format`, `columns`, `partition_keys`, and a `profile` with `file_count`, `size_bytes` and
    `last_modified`. The fields of a struct are its column's own `columns`. Its URN follows from its location alone,
    with no scope, so that the `hive`, `glue`, `iceberg` and `databricks` extractors can link to it.

    ### What makes a table

    The name of a folder or a file can be data, as in `visits/Ann Smith/`. It gets into a URN only by these rules:

    1. **What `table_paths` names is one table**, with all the files of its format under it. So is
       a Delta, Iceberg or Hudi table.
    2. **A value is a partition, and is never shown:** `key=value`, a date, a number, an address or an id.
    3. **Siblings with like columns are partitions**, if they are most of their folder, or five have the very same
       columns. So is one that is like the folder's own `part-0` files. Stages such as `raw` and `prod` are exempt.
    4. **A name like a person's is a partition.** A full name such as `Ann Smith` always is. One word such as `Bob` is,
       unless it has another kind of sibling, or a capitalised sibling with other columns.
    5. **Any other name is a table's**, or that of a folder of tables.

    | Under `path` | Gives | Rule |
    |---|---|---|
    | `orders/part-0.parquet`, `customers/part-0.parquet` | `orders` and `customers` | 5 |
    | `events/day=2026-01-01/a.json.gz` | `events`, with `day` as its last column | 2 |
    | `logs/2026/01/01/a.json` | `logs` | 2 |
    | `visits/ann/part-0.parquet`, `visits/bob/part-0.parquet` | `visits` | 3 |
    | `sales/north.csv`, `sales/south.csv` | `sales` | 3 |
    | `misc/users.csv`, `misc/orders_1.csv`, `misc/orders_2.csv` | `misc/users.csv` and `misc/orders_*.csv` | 5 |
    | `dumps/2026/users/1.csv`, `dumps/2026/orders/1.csv` | `dumps/**/users/*.csv` and `dumps/**/orders/*.csv` | 2, 5 |

    Rules 3 and 4 cannot be sure, so the run warns that the layout is ambiguous. `table_paths` settles it either way:
    `[visits]` for one table, or `["sales/*"]` for one table each. State it too for a table whose only partition has a
    plain name, such as `visits/ann/`: nothing tells that from `sales/orders/`.

    Names that start with `.` or `_` are skipped, and so are files such as `schema.json` and those of other formats. A
    warning counts what may have been data, such as `_airbyte_raw_users`, and `table_paths` can name it. Any file may be
    compressed with gzip, bzip2, xz, Zstandard or LZ4. One with a name such as `000000_0` is known by its content.

    In a glob, `*` stays within one name and `**` crosses folders. `include` and `exclude` match a name, or a path from
    the folder that `path` starts with, such as `sales/orders`. An excluded folder is not entered.

    ### Columns

    Only footers and heads are read. The schemas of a table's files are merged, and numbers widened. A column whose
    types cannot be merged is a `uniontype`, and is named in a warning. A file that cannot be read is named and fails
    the run; the rest is still collected.

    Columns are marked `unknown`, so that sinks and `diff` drop none, whenever the list may be short:

    - The table has more files than `sample_files`. The first, the last and the newest are read.
    - A file is empty, a partition may not be listed, or a file beside the table's own may belong to it.
    - A JSON file goes on after its first 200 records or 64 KiB, or has keys that are data.
    - An Avro schema has more than 20,000 fields, counting nested ones.

    Delta and Iceberg tables have the schema and counts of their last version. A Delta table has no `file_count` or
    `size_bytes` if over 1,000 commits follow its last checkpoint, or if it needs a reader feature that is not
    supported, as when a catalog manages its commits.

    CSV columns and partition columns are of the type `string`. A header is found as [csv](csv.md) finds it. JSON may be
    lines or one array of objects. No value, minimum, maximum or partition value leaves.

    ### When the data changed

    `last_modified` is the time of a table's newest file. For Delta and Iceberg it is that of the last commit that
    changed the data, so a compaction does not move it. It is left out if that commit is no longer in the log, or over
    100 commits back in Delta's.

    ### Column statistics

    With `column_stats`, a column's `profile` has the counts that writers have left. A column has none if some data file
    has no count of it, or if it lies in an array or a map.

    | Table | `null_fraction` comes from | `distinct_count` |
    |---|---|---|
    | Parquet | The footers, if every file is read. Raise `sample_files` for a table of over 64. | If the table is one row group, and its writer counted. |
    | Delta | The log, unless a file has a deletion vector or the table has no `file_count`. | None. |
    | Iceberg | Up to 1,000 manifests, unless the table has delete files. | A Puffin file's `ndv`, if the data has not changed since. |

    ### Keys that are data

    A JSON object is a `map`, with no keys shown, if a key looks like a number, date, address, id, secret or full name,
    if its keys differ from record to record, or if it has more than 200. A record's own keys of that kind become one
    column, `*`. Single words that every record has are fields.

    ### Removals

    A table is removed only when the store shows that none of its files is left. It stays, with a warning, if:

    - Its files now count as another table's, since new files changed what the rules give.
    - Its folder may not be listed, or is a link to nothing.
    - On disk, its folder is empty, or the folder above it is empty or gone. An unmounted folder looks like that.

    ### Privileges

    | Store | Needs |
    |---|---|
    | S3 | `s3:ListBucket` and `s3:GetObject` |
    | Cloud Storage | `storage.objects.list` and `storage.objects.get`, and the extra `meteor-tasks[gcs]` |
    | Azure | Storage Blob Data Reader |

    On a fleet, every worker must see a path on disk in the same place.
    """  # noqa: E501

    tags = ("file", "lake", "object-store")
    drivers = {"pyarrow": "meteor-tasks[files]", "fastavro": "meteor-tasks[files]"}
    tested_against = "real files, a real MinIO, and the emulators moto, gcp-storage-emulator and Azurite"
    entities = {"table": "urn:files:{s3, gs, az or file}:table:{bucket and path}"}
    Config = FilesConfig

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        location = Location.parse(config["path"])
        assert location
        if "account_name" in config and "@" not in location.bucket:
            location = location._replace(bucket=f"{location.bucket}@{config['account_name']}")
        self._location = location
        self._root, self._pieces = _split(location, is_glob=True)
        self._sampling = Sampling(*[config["sample_files"]] * 2) if "sample_files" in config else Sampling()
        self._included = Selection({"include": config["include"], "exclude": {}}, "tables")
        self._kept = {
            level: Selection({"include": {}, "exclude": config["exclude"]}, level) for level in ("folders", "tables")
        }

    def parts(self, ctx: Context) -> list[Part]:
        with self._store(ctx) as store:
            tables = sorted(self._tables(ctx, store), key=lambda table: table.path)
        self._included.require_matches()
        # Reading from a disk is bound by the CPU, so small parts would only make a local run's threads take turns.
        size = self.config.get("part_size", 1000 if self._root.store == "file" else 100)
        # As JSON in ASCII, since a name on disk need not be valid text.
        return [json.dumps(some, default=vars) for some in chunks(tables, size)]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        tables = (FoundTable(**listed) for listed in json.loads(part))
        with self._store(ctx) as store:
            record = partial(self._record, ctx, store, HeadReader(store, self.config))
            yield from filter(None, parallel_map(record, tables, store.concurrency))

    def check(self, ctx: Context) -> None:
        """Stops at the first files, where a run lists them all."""
        with self._store(ctx) as store:
            visits = self._lister(ctx, store).visits(Glob(self._pieces)) if not (file := self._only_file(store)) else ()
            found = (
                FoundTable.of(self._root.path, kind, it) for folder in visits for _, kind, it in folder.all_groups()
            )
            record = partial(self._record, ctx, store, HeadReader(store, self.config))
            if not any(map(record, [file] if file else found)):
                ctx.warn(NOTHING_FOUND)

    def covers(self, ctx: Context, urn: str) -> bool:
        if not f"{urn}/".startswith(f"{self._root.urn}/"):
            return False
        path, names = self._root.path, urn.removeprefix(self._root.urn).split("/")[1:]
        # It is enough that the glob can lead there: `confirm_removals` keeps a table that has any file left.
        is_literal = f"{urn}/".startswith(f"{self._location.urn}/")
        if not is_literal and not reduce(truediv, takewhile(lambda name: "*" not in name, names), Glob(self._pieces)):
            return False
        return all(self._enters(path := f"{path}/{name}") for name in names) and self._wants(path)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def reason(urn: str) -> str | None:
            if not f"{urn}/".startswith(f"{self._root.urn}/"):
                return "they do not lie under `path`"
            return why_keep(store, self._root, self._root.path + urn.removeprefix(self._root.urn))

        with self._store(ctx) as store:
            missing.keep_each(reason, store.concurrency)

    def _store(self, ctx: Context) -> AbstractContextManager[Store]:
        if self._root.store == "file":
            return closing(Disk(ctx, self._root))
        from meteor_tasks.extractors.lake.files.buckets import ArrowBucket, GoogleBucket

        return closing((GoogleBucket if self._root.store == "gs" else ArrowBucket)(ctx, self._root, self.config))

    def _tables(self, ctx: Context, store: Store) -> list[FoundTable]:
        if table := self._only_file(store):
            return [table] if self._wants(table.path) else []
        lister = self._lister(ctx, store)
        for _ in lister.visits(Glob(self._pieces)):
            ctx.check_cancelled()
        if unmatched := lister.stated.unmatched:
            ctx.warn(f"table_paths: nothing matches {', '.join(sorted(unmatched))}")
        root = self._root.path
        layout = Layout(store, HeadReader(store, self.config), self._sampling, self._is_included, self._is_excluded)
        layout.settle(root, lister.top)
        self._report_unread(ctx, store, lister.top)
        tables = [table for table in tables_in(root, lister.top) if self._wants(table.path)]
        for table in (table for table in tables if table.is_in_doubt):
            ctx.warn(
                f"the layout of {printable(table.path) or '/'} is ambiguous: it is taken for one table, since the "
                "names in it may be values; table_paths can say which paths are tables"
            )
        return tables

    def _only_file(self, store: Store) -> FoundTable | None:
        """The table, if `path` is one file."""
        path, file = self._location.path, None
        # An account that may list a prefix may not ask about it as a file.
        with suppress(Gone, Denied):
            file = store.file_at(path)
            # It exists, so a `[` or `*` in it is no glob.
            self._root, self._pieces = _split(self._location, is_glob=False)
        if not file:
            return None
        if not split_name(file.name):
            raise Permanent(f"{store.describe(path)} is not named as a Parquet, ORC, Avro, JSON or CSV file")
        return FoundTable.of(path, Kind("", ""), Group.of(path.rpartition("/")[0], [file], self._sampling))

    def _lister(self, ctx: Context, store: Store) -> Lister:
        stated = TablePaths(self._root.path, self.config["table_paths"])
        return Lister(ctx, store, self._root, stated, self._sampling, self._enters if self.config["exclude"] else None)

    def _report_unread(self, ctx: Context, store: Store, top: Folder) -> None:
        """Only now is it known which names a message may show."""
        unread = [
            (path.partition(f"/{IN_PARTITIONS}")[0], at, str(error).removeprefix(store.describe(at)), error)
            for path, folder in top.walk(self._root.path)
            for at, error in folder.unread
        ]
        for shown, at, reason, error in unread:
            store.public.add(shown)
            said = f"{store.describe(at)}: {reason.removeprefix(': ')}"
            if isinstance(error, Denied | Gone):
                ctx.warn(f"a folder was not read: {said}", spare=self._root._replace(path=printable(shown)).urn)
            else:
                ctx.skip("a folder was not read", said)

    def _is_included(self, table: str) -> bool:
        """By its name, and not by a glob."""
        return bool(self.config["include"]) and any(map(self._included.names, self._spellings(table)))

    def _is_excluded(self, table: str) -> bool:
        return bool(self.config["exclude"]) and not all(map(self._kept["tables"].allows, self._spellings(table)))

    def _spellings(self, path: str) -> set[str]:
        return {printable(it) for it in (self._name(path), path.removeprefix(self._root.path)[1:]) if it}

    def _enters(self, folder: str) -> bool:
        return not self.config["exclude"] or all(map(self._kept["folders"].allows, self._spellings(folder)))

    def _wants(self, table: str) -> bool:
        # A list, so that each pattern that matches is noted.
        is_included = not self.config["include"] or any([*map(self._included.allows, self._spellings(table))])
        return is_included and not self._is_excluded(table)

    def _name(self, path: str) -> str:
        """That of a pattern such as `**/orders/*.csv` is `orders/*.csv`."""
        last = path.partition("/**/")[2] or path.rpartition("/")[2]
        return last or self._root.bucket.partition("@")[0] or "/"

    def _record(self, ctx: Context, store: Store, read_head: HeadReader, table: FoundTable) -> Record | None:
        location = self._root._replace(path=printable(table.path))
        store.public.update((table.path, table.path.partition("*")[0].rpartition("/")[0]))
        try:
            if table.table_format:
                properties = of_managed(store, table, self.config.get("column_stats", False))
            else:
                properties = of_files(ctx, store, read_head, table)
        except Gone as error:
            ctx.warn(f"a table changed during the run: {error}", spare=location.urn)
            return None
        except Inaccessible as error:
            ctx.skip(self._name(location.path), error)
            return None
        if not properties:
            return None
        description = properties.pop("description", "")
        properties = {"location": str(location), **properties}
        record = ctx.record(location.urn, "table", self._name(location.path), properties, description=description)
        return record if properties["columns"] else record.mark_unknown("columns")


def _split(location: Location, is_glob: bool) -> tuple[Location, tuple[str, ...]]:
    """The folder to start from, and the glob that the rest of the path is. A partition is read as part of its table."""
    names = location.path.split("/")
    fixed = next((at for at, name in enumerate(names) if is_glob and glob.has_magic(name)), len(names))
    start = fixed
    while partition_key(names[start - 1]):
        start -= 1
    return location._replace(path="/".join(names[:start])), (*map(glob.escape, names[start:fixed]), *names[fixed:])
