"""Stores each model's predictions, and switches the serving model in one transaction."""

from collections.abc import Collection, Sequence
from itertools import batched

from sqlalchemy import ColumnElement, Connection, literal, select

from tagger_app.catalog.database import NO_CHANGE, Change, Database
from tagger_app.catalog.models.registry import get_serving_model_id, set_serving_model_id
from tagger_app.catalog.schema import annotations, embeddings, models, photos, predictions
from tagger_app.catalog.sql import fetch_ids, get_state, is_in, set_state, upsert_rows
from tagger_app.worker_api import PredictionRow

MAX_PHOTOS_PER_DELETE = 5000  # keeps each transaction short, so that a user's edit never waits long

_PREVIOUS_MODEL_KEY = "previous_model"
_SCORED_BRANCHES_KEY = "scored_branches"
_BRANCHES_AT_SWITCH_KEY = "switched_branches"

# A branch is a top-level tag with its descendants. This maps that tag's id, as a string, to a hash of
# everything in the branch that affects predictions.
type BranchFingerprints = dict[str, str]


class PredictionStore:
    """Writes predictions. Only those of the serving model and of its predecessor are kept."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def replace_predictions(
        self,
        model_id: int,
        photo_ids: Collection[int],
        prediction_rows: Sequence[PredictionRow],
        tag_ids: Collection[int] | None = None,
    ) -> None:
        """Delete the model's predictions for `photo_ids` and `tag_ids`, then store `prediction_rows`.

        `tag_ids` defaults to all tags. With no `photo_ids`, nothing is deleted.
        """
        with self._database.begin_read() as connection:
            change = Change.PREDICTIONS if model_id == get_serving_model_id(connection) else NO_CHANGE
        delete = predictions.delete().where(
            predictions.c.model_id == model_id, is_in(predictions.c.photo_id, photo_ids)
        )
        if tag_ids is not None:
            delete = delete.where(_has_tag_in(tag_ids))
        with self._database.begin_write(change) as connection:
            if photo_ids:
                connection.execute(delete)
            upsert_rows(connection, predictions, [(model_id, *row) for row in prediction_rows])

    def copy_predictions(
        self, source_model_id: int, target_model_id: int, photo_ids: Collection[int], tag_ids: Collection[int]
    ) -> None:
        """Copy the predictions for `photo_ids` and `tag_ids` to a model that is not serving yet."""
        conditions = is_in(predictions.c.photo_id, photo_ids), _has_tag_in(tag_ids)
        with self._database.begin_write() as connection:
            _copy_rows(connection, source_model_id, target_model_id, *conditions)

    def mark_scored(self, encoder_id: int, photo_ids: Collection[int]) -> None:
        """Record that predictions have been computed from these photos' embeddings."""
        update = embeddings.update().filter_by(encoder_id=encoder_id)
        with self._database.begin_write() as connection:
            connection.execute(update.where(is_in(embeddings.c.photo_id, photo_ids)).values(is_scored=True))

    def get_scored_branches(self) -> BranchFingerprints:
        """Return the fingerprint that each branch had when its stored predictions were computed."""
        with self._database.begin_read() as connection:
            return get_state(connection, _SCORED_BRANCHES_KEY, {})

    def set_scored_branches(self, fingerprints: BranchFingerprints) -> None:
        with self._database.begin_write() as connection:
            set_state(connection, _SCORED_BRANCHES_KEY, fingerprints)

    def list_unscored_annotations(self, model_id: int) -> list[tuple[int, int]]:
        """Return the sorted (photo id, tag id) of the annotations for which the model has no prediction."""
        prediction = select(predictions).filter_by(
            model_id=model_id, photo_id=annotations.c.photo_id, tag_id=annotations.c.tag_id
        )
        query = select(annotations.c.photo_id, annotations.c.tag_id).where(~prediction.exists())
        with self._database.begin_read() as connection:
            return sorted((photo_id, tag_id) for photo_id, tag_id in connection.execute(query))

    def discard_predictions(self, model_id: int) -> None:
        """Delete all predictions of a model that is not serving, before they are computed again."""
        with self._database.begin_write() as connection:
            if get_previous_model_id(connection) == model_id:
                set_state(connection, _PREVIOUS_MODEL_KEY, None)
        self._delete_in_batches(predictions.c.model_id == model_id)

    def switch_serving_model(self, model_id: int, encoder_id: int, fingerprints: BranchFingerprints) -> None:
        """Make `model_id`, whose predictions are complete, the serving model.

        Photos that have no embedding from its encoder, such as offline ones, keep their current predictions.
        The predictions of all models but this one and the previous one are then deleted.
        """
        encoded_ids = select(embeddings.c.photo_id).filter_by(encoder_id=encoder_id)
        is_unencoded = predictions.c.photo_id.in_(select(photos.c.id).except_(encoded_ids))
        with self._database.begin_write(Change.PREDICTIONS | Change.MODELS) as connection:
            previous_model_id = get_serving_model_id(connection)
            _copy_rows(connection, previous_model_id, model_id, is_unencoded)
            set_serving_model_id(connection, model_id)
            set_state(connection, _PREVIOUS_MODEL_KEY, previous_model_id)
            set_state(connection, _BRANCHES_AT_SWITCH_KEY, fingerprints)
            set_state(connection, _SCORED_BRANCHES_KEY, fingerprints)
        obsolete_model_ids = select(models.c.id).where(models.c.id.not_in([model_id, previous_model_id]))
        self._delete_in_batches(predictions.c.model_id.in_(obsolete_model_ids))

    def _delete_in_batches(self, condition: ColumnElement[bool]) -> None:
        """Delete the predictions that satisfy `condition`, with one transaction per range of photo ids."""
        with self._database.begin_read() as connection:
            photo_ids = fetch_ids(connection, select(predictions.c.photo_id).distinct().where(condition))
        for batch in batched(sorted(photo_ids), MAX_PHOTOS_PER_DELETE, strict=False):
            is_in_batch = predictions.c.photo_id.between(batch[0], batch[-1])
            with self._database.begin_write() as connection:
                connection.execute(predictions.delete().where(condition, is_in_batch))


def get_previous_model_id(connection: Connection) -> int | None:
    """Return the model that served before the last switch, if its predictions are still stored."""
    return get_state(connection, _PREVIOUS_MODEL_KEY)


def has_rescored_since_switch(connection: Connection) -> bool:
    """Return whether tag edits have changed the serving model's predictions since it began serving."""
    return get_state(connection, _BRANCHES_AT_SWITCH_KEY) != get_state(connection, _SCORED_BRANCHES_KEY)


def _has_tag_in(tag_ids: Collection[int]) -> ColumnElement[bool]:
    """Build a condition for the predictions of `tag_ids`."""
    # "+ 0" keeps SQLite from probing the primary key with every combination of photo and tag.
    return is_in(predictions.c.tag_id + 0, tag_ids)


def _copy_rows(
    connection: Connection, source_model_id: int, target_model_id: int, *conditions: ColumnElement[bool]
) -> None:
    """Copy the source model's predictions that satisfy `conditions` to the target model."""
    columns = list(predictions.c)  # the first is the model id
    rows = select(literal(target_model_id), *columns[1:]).filter_by(model_id=source_model_id)
    connection.execute(predictions.insert().from_select(columns, rows.where(*conditions)))
