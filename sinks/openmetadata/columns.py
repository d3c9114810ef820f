"""Columns with the types that OpenMetadata's connectors give them. To the server, another type is another column."""

from meteor_tasks.plugin.catalogs import ColumnType, JsonObject, TypedColumn

#: The native types that OpenMetadata calls by their own names.
_SAME = (
    "bigint binary bit blob boolean bytea bytes char cidr clob date datetime decimal double enum float geography"
    " geometry hierarchyid hllsketch image inet int interval ipv4 ipv6 json long longblob macaddr map mediumblob"
    " mediumtext money ntext number numeric pg_lsn pg_snapshot set smallint string struct super text time timestamp"
    " tinyint tsquery tsvector tuple txid_snapshot uuid varbinary varchar xml year"
)
#: Its other types, each with the first words of the native types that it covers.
_ALSO = {
    "BIGINT": "bigserial int8 int64 int128 int256 uint64 uint128 uint256",
    "BINARY": "raw bfile",
    "BLOB": "tinyblob",
    "BOOLEAN": "bool",
    "CHAR": "character nchar",
    "CLOB": "nclob",
    "DATE": "date32",
    "DATETIME": "datetime2 datetime64 datetimeoffset smalldatetime",
    "DATETIMERANGE": "tsrange",
    "DOUBLE": "float8 float64 binary_double",
    "FLOAT": "real float4 float32 binary_float",
    "GEOMETRY": "point polygon box circle line lseg path linestring multipoint multilinestring multipolygon"
    " geomcollection geometrycollection",
    "INT": "integer int4 int32 uint32 mediumint serial",
    "JSON": "jsonb variant object",
    "MACADDR": "macaddr8",
    "NUMBER": "smallmoney rowversion",
    "NUMERIC": "bignumeric",
    "SMALLINT": "int2 int16 uint8 uint16 smallserial",
    "STRUCT": "record row",
    "TEXT": "tinytext longtext",
    "TIMESTAMP": "timestamptz timestamp_ntz timestamp_ltz timestamp_tz",
    "VARCHAR": "varchar2 nvarchar nvarchar2 rowid urowid",
    "XML": "xmltype",
}
_TYPES = {word: word.upper() for word in _SAME.split()} | {w: t for t, words in _ALSO.items() for w in words.split()}
_DIALECTS = {
    "bigquery": {"int64": "INT", "float64": "FLOAT"},
    "clickhouse": {"int8": "SMALLINT"},
    "mysql": {"fixed": "DECIMAL"},
    "postgres": dict.fromkeys(("citext", "hstore", "oid"), "UNKNOWN")
    | dict.fromkeys(('"char"', "tid", "xid"), "STRING"),
    "snowflake": {"number": "DECIMAL", "text": "VARCHAR"},
    "mongodb": {"long": "INT", "double": "FLOAT", "date": "DATETIME"},
}
#: For a native type that is in none of the tables above, by the kind that the model gives it.
_BY_KIND = {"long": "BIGINT", "any": "JSON", "other": "UNKNOWN"}
_TOPIC_TYPES = {"struct": "RECORD", "decimal": "BYTES", "any": "UNION", "other": "UNKNOWN"}
_INDEX_TYPES = (
    "text binary date keyword object flattened nested join ip version murmur3 aggregate_metric_double histogram"
    " annotated-text completion search_as_you_type dense_vector rank_feature rank_features geo_point geo_shape point"
    " shape percolator boolean constant_keyword wildcard long integer short byte double float half_float scaled_float"
    " unsigned_long"
)


def table_type(column: TypedColumn, service: str) -> JsonObject:
    type = column.type
    name = _named(type, service)
    if column.children and name not in ("MAP", "JSON", "TUPLE"):
        name = "STRUCT"
    typed: JsonObject = {"dataType": name, "dataTypeDisplay": type.text}
    if type.is_array:
        typed |= {"dataType": "ARRAY", "arrayDataType": name}
    elif name in ("CHAR", "VARCHAR", "BINARY", "VARBINARY"):
        # The server refuses these without a length, so its connectors say 1 where there is none.
        typed["dataLength"] = type.sizes[0] if type.sizes and 0 < type.sizes[0] < 10**9 else 1
    elif type.digits:
        typed["precision"], typed["scale"] = type.digits
    return typed | ({"children": []} if name == "STRUCT" else {})


def topic_type(column: TypedColumn, service: str) -> JsonObject:
    type = column.type
    name = "ARRAY" if type.is_array else _TOPIC_TYPES.get(type.kind, type.kind.upper())
    return {"dataType": name, "dataTypeDisplay": type.text}


def index_type(column: TypedColumn, service: str) -> JsonObject:
    text = column.type.text
    return {"dataType": text.upper() if text in _INDEX_TYPES.split() else "UNKNOWN", "dataTypeDisplay": text}


def _named(type: ColumnType, service: str) -> str:
    """OpenMetadata's name for the type, or for an array's items."""
    word, kind = type.word, type.kind
    name = _DIALECTS.get(service, {}).get(word) or _TYPES.get(word) or _BY_KIND.get(kind, kind.upper())
    return {"CHAR": "VARCHAR", "BINARY": "VARBINARY"}.get(name, name) if "varying" in type.name.lower() else name
