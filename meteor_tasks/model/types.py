"""A column's type, parsed from the words of any source into one vocabulary."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from meteor_tasks.model.services import service_named

#: Each kind, with the first words of the types that it covers. Any other type is `other`.
_WORDS = {
    "boolean": "bool boolean",
    "int": "tinyint smallint mediumint int integer int2 int4 int16 int32 uint8 uint16 serial smallserial short"
    " byte year",
    "long": "bigint int8 int64 uint32 bigserial long oid",
    "decimal": "decimal numeric number bignumeric bigdecimal decimal32 decimal64 decimal128 decimal256 money"
    " smallmoney hugeint int128 int256 uint64 uint128 uint256 unsigned_long",
    "float": "real float4 float32 half_float binary_float",
    "double": "double float float8 float64 scaled_float binary_double",
    "string": "string text tinytext mediumtext longtext ntext char character varchar varchar2 nchar nvarchar nvarchar2"
    " bpchar name citext clob nclob fixedstring keyword xml uuid uniqueidentifier objectid inet cidr macaddr ip",
    "enum": "enum enum8 enum16",
    "bytes": "bytes bytea binary varbinary blob tinyblob mediumblob longblob bindata raw fixed",
    "date": "date date32",
    "time": "time timetz",
    "timestamp": "timestamp timestamptz timestamp_tz timestamp_ltz timestamp_ntz datetime datetime2 datetime64"
    " smalldatetime datetimeoffset date_nanos timestamp_ns timestamptz_ns",
    "struct": "record struct object tuple row",
    "map": "map hstore",
    "any": "json jsonb variant super any dynamic union uniontype",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_UNSIGNED = {"int": "long", "long": "decimal"}
#: Each wrapper is a scan of the text, so their number is bounded.
_MOST_WRAPPERS = 100
_WRAPPER = re.compile(r"(nullable|lowcardinality|frozen|array|list|set(?=<))\s*[(<](.*)[)>]|(.*)\[\d*\]", re.I | re.S)
_BRACKETS = re.compile(r"[(<](.*)[)>]", re.S)
_SIZES = re.compile(r"\s*(\d{1,10}|max)\b(?:\s*,\s*(\d{1,4}))?[\w ]*", re.I)


@dataclass(frozen=True, slots=True)
class ColumnType:
    """For an array, all but `text` and `dimensions` are about its items."""

    #: In the source's own words.
    text: str
    #: A key of `_WORDS`, or `other`.
    kind: str
    #: Its words outside any brackets, as written, without `unsigned`: `character varying`.
    name: str = ""
    #: What its brackets hold, as written, such as an enum's values.
    arguments: str = ""
    #: Those arguments as numbers, where they are a length, or a precision and a scale. `max` is infinite.
    sizes: tuple[float, ...] = ()
    #: How many arrays deep the values lie.
    dimensions: int = 0
    is_unsigned: bool = False

    @property
    def is_array(self) -> bool:
        return self.dimensions > 0

    @property
    def word(self) -> str:
        """The first of its name, in lower case."""
        return self.name.partition(" ")[0].lower()

    @property
    def digits(self) -> tuple[int, int] | None:
        """A decimal's precision and scale, where the type states a precision that holds its scale."""
        precision, scale = (*self.sizes, 0, 0)[:2]
        is_stated = max(scale, 1) <= precision < 10_000 and _KINDS.get(self.word) == "decimal" and self.word.isalpha()
        return (int(precision), int(scale)) if is_stated else None


@lru_cache(4096)
def parse_type(text: str, service: str = "") -> ColumnType:
    """Any text gives a type. One that is not known has the kind `other`."""
    item, dimensions = text.strip(), 0
    for _ in range(_MOST_WRAPPERS):
        if not (wrapped := _WRAPPER.fullmatch(item)):
            break
        dimensions += (wrapped[1] or "").lower() not in ("nullable", "lowcardinality", "frozen")
        item = (wrapped[2] or wrapped[3] or "").strip()
    words = _BRACKETS.sub(" ", item).split()
    name = " ".join(word for word in words if word.lower() != "unsigned")
    first = re.split(r"\W", name.lower(), maxsplit=1)[0]
    if first == "array":
        return ColumnType(text, "any", dimensions=dimensions + 1)
    kind = "any" if "|" in name else service_named(service).type_kinds.get(first) or _KINDS.get(first, "other")
    is_unsigned = "unsigned" in map(str.lower, words)
    arguments = brackets[1] if (brackets := _BRACKETS.search(item)) else ""
    stated = filter(None, found.groups()) if (found := _SIZES.fullmatch(arguments)) else ()
    sizes = tuple(math.inf if size.lower() == "max" else int(size) for size in stated)
    kind = _UNSIGNED.get(kind, kind) if is_unsigned else kind
    return ColumnType(text, kind, name, arguments, sizes, dimensions, is_unsigned)
