"""The catalog's trained models, and which of them is in use.

The active model is the one that the user or the last training run selected. The serving model is the one
whose predictions are stored and displayed. The active model starts serving once its predictions are ready.
"""

import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from tagger_app.catalog import clock
from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.schema import BASE_MODEL_ID, models
from tagger_app.catalog.sql import get_state, set_state
from tagger_app.errors import TaggerError
from tagger_app.worker_api import TrainingOutcome

_ACTIVE_MODEL_KEY = "active_model"
_SERVING_MODEL_KEY = "shown_model"
_TRAINING_TIMESTAMP_KEY_PREFIX = "trained_at "  # followed by a model id


class ModelRecord(NamedTuple):
    """A row of the `models` table. The fields are its column keys, in order."""

    id: int
    kind: str  # base, quick, deep or imported
    encoder_id: int  # the model whose encoder computes its embeddings
    directory_name: str | None  # under `models/`; None for the base model
    created_at: float  # by the system clock, for display only
    is_adopted: bool  # its training run made it the active model
    message: str  # the outcome of that run, for the user
    metrics: dict[str, float]


def get_serving_model_id(connection: Connection) -> int:
    return get_state(connection, _SERVING_MODEL_KEY, BASE_MODEL_ID)


def set_serving_model_id(connection: Connection, model_id: int) -> None:
    set_state(connection, _SERVING_MODEL_KEY, model_id)


def get_training_timestamp(connection: Connection, model_id: int) -> float:
    """Return the logical timestamp up to which the model saw feedback: 0 for the zero-shot model."""
    if model_id == BASE_MODEL_ID:
        return 0.0
    # Release 0.1.0 stored only the time at which training began.
    created_at = connection.execute(select(models.c.created_at).filter_by(id=model_id)).scalar_one()
    return get_state(connection, f"{_TRAINING_TIMESTAMP_KEY_PREFIX}{model_id}", created_at)


class ModelRegistry:
    """Records models and selects the active one. `directory` has a subdirectory for each trained model."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.directory = database.path.parent / "models"

    def list_models(self) -> list[ModelRecord]:
        """Return all models, oldest first."""
        with self._database.begin_read() as connection:
            return list(map(ModelRecord._make, connection.execute(select(models).order_by(models.c.id))))

    def get_model(self, model_id: int) -> ModelRecord:
        """Return the model with this id. Raises `TaggerError` if there is none."""
        for model in self.list_models():
            if model.id == model_id:
                return model
        raise TaggerError(f"There is no model {model_id}. `tagger models list` shows them.")

    def get_active_model(self) -> ModelRecord:
        with self._database.begin_read() as connection:
            return self.get_model(get_state(connection, _ACTIVE_MODEL_KEY, BASE_MODEL_ID))

    def get_serving_model(self) -> ModelRecord:
        with self._database.begin_read() as connection:
            return self.get_model(get_serving_model_id(connection))

    def get_training_timestamp(self, model: ModelRecord) -> float:
        with self._database.begin_read() as connection:
            return get_training_timestamp(connection, model.id)

    def get_model_directory(self, model: ModelRecord) -> Path | None:
        """Return the directory of the model's files, or None for the base model."""
        return self.directory / model.directory_name if model.directory_name else None

    def activate_model(self, model_id: int) -> None:
        """Make `model_id` the active model. Raises `TaggerError` if it is unknown or its files are gone."""
        model = self.get_model(model_id)
        model_directory = self.get_model_directory(model)
        if model_directory and not model_directory.is_dir():
            raise TaggerError(f"The files of model {model_id} are gone from {model_directory}.")
        with self._database.begin_write(Change.MODELS) as connection:
            set_state(connection, _ACTIVE_MODEL_KEY, model.id)

    def add_model(
        self,
        kind: str,
        encoder_id: int | None,
        model_directory: Path,
        feedback_timestamp: float,
        outcome: TrainingOutcome,
    ) -> int:
        """Record a finished training run, activate its model if it was adopted, and return the model's id.

        `encoder_id` is None for a model that has its own fine-tuned encoder. `feedback_timestamp` is the
        timestamp of the `FeedbackSnapshot` that it was trained on.
        """
        values = {
            "kind": kind,
            "encoder_id": 0,  # set below, because it may be the id that the insert assigns
            "directory_name": model_directory.name,
            "created_at": time.time(),
            "is_adopted": outcome.is_adopted,
            "message": outcome.message,
            "metrics": outcome.metrics,
        }
        with self._database.begin_write(Change.MODELS) as connection:
            model_id = connection.execute(models.insert().returning(models.c.id), values).scalar_one()
            connection.execute(
                models.update().filter_by(id=model_id).values(encoder_id=encoder_id or model_id)
            )
            set_state(connection, f"{_TRAINING_TIMESTAMP_KEY_PREFIX}{model_id}", feedback_timestamp)
            clock.advance_clock(connection, feedback_timestamp)
            if outcome.is_adopted:
                set_state(connection, _ACTIVE_MODEL_KEY, model_id)
        return model_id

    def ensure_base_model(self) -> None:
        """Insert the row of the zero-shot base model if the catalog is new."""
        if self.list_models():
            return
        base_model = ModelRecord(
            id=BASE_MODEL_ID,
            kind="base",
            encoder_id=BASE_MODEL_ID,
            directory_name=None,
            created_at=time.time(),
            is_adopted=True,
            message="Before any training.",
            metrics={},
        )
        with self._database.begin_write() as connection:
            connection.execute(models.insert().prefix_with("OR IGNORE"), base_model._asdict())
