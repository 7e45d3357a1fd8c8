"""The logical clock that orders annotations, reviews and training runs.

A timestamp is the Unix time if that is later than all earlier timestamps, and otherwise one tick after the
latest. Timestamps therefore keep the order of events however the system clock is set.
"""

import time

from sqlalchemy import Connection, func, select

from tagger_app.catalog.schema import annotations, models, reviews
from tagger_app.catalog.sql import get_state, set_state

TICK_SECONDS = 0.001  # well above the microsecond to which a CSV export rounds

_STATE_KEY = "latest_timestamp"


def get_latest_timestamp(connection: Connection) -> float:
    """Return a timestamp that no stored one exceeds, and that every new one will."""
    if (timestamp := get_state(connection, _STATE_KEY)) is not None:
        return timestamp
    # Nothing has been annotated since the catalog was created or migrated.
    columns = annotations.c.timestamp, reviews.c.timestamp, models.c.created_at
    return max(connection.scalar(select(func.max(column))) or 0.0 for column in columns)


def get_next_timestamp(connection: Connection) -> float:
    """Return the timestamp for a new event. The transaction that stores it must call `advance_clock`."""
    return max(time.time(), get_latest_timestamp(connection) + TICK_SECONDS)


def advance_clock(connection: Connection, timestamp: float) -> None:
    """Make all future timestamps later than `timestamp`."""
    set_state(connection, _STATE_KEY, max(timestamp, get_latest_timestamp(connection)))
