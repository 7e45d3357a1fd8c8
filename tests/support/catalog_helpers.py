"""Functions that write and read a catalog's tables directly, bypassing the jobs that normally do."""

from sqlalchemy import select

from tagger_app.catalog.schema import BASE_MODEL_ID
from tagger_app.worker_api import Prediction
from tests.support.library_helpers import resolve_tag_id


def store_predictions(library, photo_id, **margins_by_tag_name):
    """Replace the base model's predictions for one photo. A positive margin makes the tag a suggestion."""
    predictions = [
        Prediction(photo_id, resolve_tag_id(library, name), margin, threshold=0.5, region_index=0)
        for name, margin in margins_by_tag_name.items()
    ]
    library._catalog.predictions.replace_predictions(BASE_MODEL_ID, [photo_id], predictions)


def read_table_rows(library, table):
    """Return all rows of a `schema` table, sorted. Each compares equal to a tuple of its values."""
    with library._catalog.database.begin_read() as connection:
        return sorted(connection.execute(select(table)))
