"""What tools browse: a dataset is a schema, in no catalog. All of it is public, and free."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.errors import InvalidRequest
from accountant_server.flight import protocol_pb2 as pb
from accountant_server.flight.wire import ARROW_TYPES, Command, schema_bytes
from accountant_server.service.dataset import Dataset

_TABLE = "TABLE"
_LONGEST_PATTERN = 512
# The name that SQL gives each type, and its code in JDBC and ODBC.
_SQL_TYPES = {
    "int": ("BIGINT", -5),
    "float": ("DOUBLE", 8),
    "bool": ("BOOLEAN", -7),
    "text": ("VARCHAR", 12),
    "date": ("DATE", 91),
    "timestamp": ("TIMESTAMP", 93),
}
_KINDS = {
    "text": pa.string(),
    "int": pa.int32(),
    "byte": pa.uint8(),
    "bool": pa.bool_(),
    "bytes": pa.binary(),
    "texts": pa.list_(pa.field("item", pa.string(), nullable=False)),
}


def _schema(fields: str) -> pa.Schema:
    """From `name:kind` for each field, with `!` after one that is never null."""
    parts = (field.split(":") for field in fields.split())
    return pa.schema(
        pa.field(name, _KINDS[kind.rstrip("!")], nullable=not kind.endswith("!"))
        for name, kind in parts
    )


_CATALOGS = _schema("catalog_name:text!")
_SCHEMAS = _schema("catalog_name:text db_schema_name:text!")
_TABLES = _schema(
    "catalog_name:text db_schema_name:text table_name:text! table_type:text! table_schema:bytes!"
)
_TABLE_TYPES = _schema("table_type:text!")
_PRIMARY_KEYS = _schema(
    "catalog_name:text db_schema_name:text table_name:text! column_name:text! key_name:text"
    " key_sequence:int!"
)
_FOREIGN_KEYS = _schema(
    "pk_catalog_name:text pk_db_schema_name:text pk_table_name:text! pk_column_name:text!"
    " fk_catalog_name:text fk_db_schema_name:text fk_table_name:text! fk_column_name:text!"
    " key_sequence:int! fk_key_name:text pk_key_name:text update_rule:byte! delete_rule:byte!"
)
_TYPE_INFO = _schema(
    "type_name:text! data_type:int! column_size:int literal_prefix:text literal_suffix:text"
    " create_params:texts nullable:int! case_sensitive:bool! searchable:int!"
    " unsigned_attribute:bool fixed_prec_scale:bool! auto_increment:bool local_type_name:text"
    " minimum_scale:int maximum_scale:int sql_data_type:int! datetime_subcode:int"
    " num_prec_radix:int interval_precision:int"
)
_INFO_VALUES = {
    "string_value": (str, pa.string()),
    "bool_value": (bool, pa.bool_()),
    "bigint_value": (None, pa.int64()),
    "int32_bitmask": (int, pa.int32()),
    "string_list": (list, pa.list_(pa.string())),
    "int32_to_int32_list_map": (None, pa.map_(pa.int32(), pa.list_(pa.int32()))),
}
_SQL_INFO: dict[int, object] = {
    0: "Privacy accountant",
    1: version("privacy-accountant"),
    2: pa.__version__,
    3: True,  # read only
    4: True,  # SQL
    5: False,  # Substrait
    8: 0,  # transactions: none
    9: False,  # cancelling by an action
    **dict.fromkeys((500, 501, 502), False),  # creating catalogs, schemas and tables
    503: 1,  # names ignore letter case
    504: '"',
    505: 1,  # and so do quoted names
    506: True,  # every table listed can be queried
    507: 3,  # nulls sort last
    **{key: [] for key in range(508, 513)},  # keywords, and functions in JDBC's escape syntax
    513: "\\",  # the escape in a pattern
    514: "",  # more characters for names
    515: True,  # column aliases
    529: "dataset",  # the word for a schema
    530: "",  # for a procedure
    531: "",  # for a catalog
    532: True,  # a catalog would come first
    563: False,  # transactions
}


def _matching(names: Sequence[str], asked: Any, field: str) -> list[str]:
    """RE2 matches in linear time, whatever the pattern."""
    if asked.catalog:
        return []
    if not asked.HasField(field):
        return sorted(names)
    if len(pattern := getattr(asked, field)) > _LONGEST_PATTERN:
        raise InvalidRequest(f"A pattern for names has at most {_LONGEST_PATTERN} characters.")
    listed = pa.array(sorted(names), pa.string())
    return list(listed.filter(pc.match_like(listed, pattern)).to_pylist())


def _db_schemas(command: Command, datasets: dict[str, Dataset]) -> pa.Table:
    asked = command.read(pb.CommandGetDbSchemas)
    names = _matching(list(datasets), asked, "db_schema_filter_pattern")
    return pa.Table.from_pylist([{"db_schema_name": name} for name in names], _SCHEMAS)


def _columns(dataset: Dataset, table: str) -> pa.Schema:
    return pa.schema(
        pa.field(
            name,
            ARROW_TYPES[column.type],
            nullable=not column.required,
            metadata={"ARROW:FLIGHT:SQL:TYPE_NAME": _SQL_TYPES[column.type][0]},
        )
        for name, column in dataset.schema.tables[table].columns.items()
    )


def _tables(command: Command, datasets: dict[str, Dataset]) -> pa.Table:
    asked = command.read(pb.CommandGetTables)
    rows = [
        {
            "db_schema_name": name,
            "table_name": table,
            "table_type": _TABLE,
            "table_schema": asked.include_schema and schema_bytes(_columns(datasets[name], table)),
        }
        for name in _matching(list(datasets), asked, "db_schema_filter_pattern")
        for table in _matching(
            list(datasets[name].schema.tables), asked, "table_name_filter_pattern"
        )
        if not asked.table_types or _TABLE in asked.table_types
    ]
    return pa.Table.from_pylist(rows, _TABLES if asked.include_schema else _TABLES.remove(4))


def _type_info(command: Command, _: object) -> pa.Table:
    asked = command.read(pb.CommandGetXdbcTypeInfo)
    rows = [
        {
            "type_name": name,
            "data_type": code,
            "sql_data_type": code,
            "nullable": 1,
            "case_sensitive": name == "VARCHAR",
            "searchable": 3,  # in any condition
            "fixed_prec_scale": False,
        }
        for name, code in sorted(_SQL_TYPES.values(), key=lambda each: each[1])
        if not asked.HasField("data_type") or asked.data_type == code
    ]
    return pa.Table.from_pylist(rows, _TYPE_INFO)


def _sql_info(command: Command, _: object) -> pa.Table:
    asked = set(command.read(pb.CommandGetSqlInfo).info) or _SQL_INFO.keys()
    facts = {key: value for key, value in _SQL_INFO.items() if key in asked}
    python_types = [python for python, _ in _INFO_VALUES.values()]
    kinds = [python_types.index(type(value)) for value in facts.values()]
    values = pa.UnionArray.from_dense(
        pa.array(kinds, pa.int8()),
        pa.array([kinds[:row].count(kind) for row, kind in enumerate(kinds)], pa.int32()),
        [
            pa.array([value for value in facts.values() if type(value) is python], arrow)
            for python, arrow in _INFO_VALUES.values()
        ],
        list(_INFO_VALUES),
    )
    fields = [pa.field("info_name", pa.uint32(), False), pa.field("value", values.type, False)]
    return pa.table([pa.array(list(facts), pa.uint32()), values], schema=pa.schema(fields))


def _always(schema: pa.Schema, *rows: dict[str, str]) -> Callable[..., pa.Table]:
    return lambda *_: pa.Table.from_pylist(list(rows), schema)


# Each takes the command, and the datasets that the caller may use.
LISTINGS: dict[str, Callable[[Command, dict[str, Dataset]], pa.Table]] = {
    "CommandGetCatalogs": _always(_CATALOGS),
    "CommandGetDbSchemas": _db_schemas,
    "CommandGetTables": _tables,
    "CommandGetTableTypes": _always(_TABLE_TYPES, {"table_type": _TABLE}),
    "CommandGetPrimaryKeys": _always(_PRIMARY_KEYS),
    "CommandGetImportedKeys": _always(_FOREIGN_KEYS),
    "CommandGetExportedKeys": _always(_FOREIGN_KEYS),
    "CommandGetCrossReference": _always(_FOREIGN_KEYS),
    "CommandGetXdbcTypeInfo": _type_info,
    "CommandGetSqlInfo": _sql_info,
}
