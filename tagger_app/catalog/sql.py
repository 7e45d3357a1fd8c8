"""SQL helpers that keep bulk work inside SQLite, and access to the `state` key-value table."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, func, select
from sqlalchemy.dialects.sqlite import insert

from tagger_app.catalog.schema import state

type AnyRow = Row[*tuple[Any, ...]]  # a result row with any number of columns


def is_in(column: ColumnElement[Any], ids: Iterable[int]) -> ColumnElement[bool]:
    """Build `column IN ids`. The ids are bound as one JSON array, so their number is unlimited."""
    return column.in_(select(func.json_each(json.dumps(list(ids))).table_valued("value")))


def fetch_ids(connection: Connection, query: Select[Any]) -> list[int]:
    """Return the first column of `query`, in order. One JSON array is several times faster than rows."""
    json_array = func.json_group_array(query.subquery().c[0])
    return json.loads(connection.execute(select(json_array)).scalar_one())


def fetch_mapping(connection: Connection, json_arrays_query: Select[Any, Any]) -> dict[Any, Any]:
    """Run a query that yields a JSON array of keys and one of values, and return them as a dict."""
    keys_json, values_json = connection.execute(json_arrays_query).one()
    return dict(zip(json.loads(keys_json), json.loads(values_json), strict=True))


def upsert_rows(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert `rows`, given as tuples in the table's column order, updating those whose key exists."""
    if not rows:
        return
    statement = insert(table)
    updates = {column.key: statement.excluded[column.key] for column in table.c if not column.primary_key}
    compiled = statement.on_conflict_do_update(table.primary_key, set_=updates).compile(connection)
    connection.exec_driver_sql(str(compiled), list(rows))


def get_state(connection: Connection, key: str, default: Any = None) -> Any:
    """Return the decoded JSON value that the `state` table has under `key`, or `default`."""
    value = connection.scalar(select(state.c.value).where(state.c.key == key))
    return default if value is None else json.loads(value)


def set_state(connection: Connection, key: str, value: Any) -> None:
    """Store `value` as JSON under `key` in the `state` table."""
    connection.execute(state.insert().prefix_with("OR REPLACE"), {"key": key, "value": json.dumps(value)})


def increment_state(connection: Connection, key: str) -> int:
    """Add 1 to the counter under `key`, which starts at 0, and return its new value."""
    count = get_state(connection, key, 0) + 1
    set_state(connection, key, count)
    return count
