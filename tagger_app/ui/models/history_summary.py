"""The data and the summary text of the model history page. No Qt, so it is loaded off the UI thread.

A model is *adopted* if the retrain that created it also made it the active model.
"""

from typing import NamedTuple

from tagger_app.catalog.models.diff import ModelDiff
from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.library import Library
from tagger_app.text import format_count


class ModelHistory(NamedTuple):
    """All models of the catalog, and how the last switch between two of them changed the suggestions."""

    models: list[ModelRecord]  # the oldest first
    active_model: ModelRecord  # the model that the user or the last retrain has chosen
    serving_model: ModelRecord  # the model whose predictions are displayed
    diff: ModelDiff | None  # None before the first switch, and during a switch

    @property
    def is_switching(self) -> bool:
        """Whether the active model's predictions are still being computed."""
        return self.active_model != self.serving_model


class HistorySummary(NamedTuple):
    """The text of the page's banner."""

    headline: str
    reason: str


def load_model_history(library: Library) -> ModelHistory:
    """Read the models, and compare the serving model's suggestions with its predecessor's. Blocks."""
    active_model = library.models.get_active_model()
    serving_model = library.models.get_serving_model()
    models = library.models.list_models()
    diff = library.statistics.compute_model_diff() if active_model == serving_model else None
    return ModelHistory(models, active_model, serving_model, diff)


def find_rollback_model_id(history: ModelHistory) -> int | None:
    """Return the id of the last serving model before the active one, if it is older, and otherwise None.

    It is newer after a rollback. During a switch, it is the model that is still serving.
    """
    previous_id = history.diff.previous_model_id if history.diff else history.serving_model.id
    return previous_id if previous_id < history.active_model.id else None


def summarize_history(history: ModelHistory) -> HistorySummary:
    """Describe the latest event: a switch in progress, a rollback, or a retrain that was adopted or not."""
    active_model, latest_model, diff = history.active_model, history.models[-1], history.diff
    if history.is_switching:
        return HistorySummary(f"Switching to model {active_model.id}…", active_model.message)
    if diff and diff.previous_model_id > diff.serving_model_id:
        return HistorySummary(_format_change_counts(diff), f"You rolled back {_format_switch(diff)}.")
    if latest_model != active_model and not latest_model.is_adopted:
        reason = latest_model.message
        if diff:
            reason += f" Below is the earlier change, {_format_switch(diff)}."
        return HistorySummary(f"The last retrain kept model {active_model.id}", reason)
    if not diff:
        return HistorySummary("No retrain yet", "Correct or review some photos, then press Retrain.")
    return HistorySummary(_format_change_counts(diff), active_model.message)


def _format_switch(diff: ModelDiff) -> str:
    return f"from model {diff.previous_model_id} to model {diff.serving_model_id}"


def _format_change_counts(diff: ModelDiff) -> str:
    """Return the numbers of changed photos, and of suggestions gained and lost over all tags."""
    if not diff.tag_diffs:
        return "No photo changed"
    gained_count = sum(len(tag_diff.gained_ids) for tag_diff in diff.tag_diffs)
    lost_count = sum(len(tag_diff.lost_ids) for tag_diff in diff.tag_diffs)
    return (
        f"{format_count(diff.changed_photo_count, 'photo')} changed: "
        f"{format_count(gained_count, 'suggestion')} gained, {lost_count:,} lost"
    )
