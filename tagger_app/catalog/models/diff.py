"""Compares the suggestions of the serving model with those of the model that it replaced."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, Select, func, select

from tagger_app.catalog.models.predictions import get_previous_model_id, has_rescored_since_switch
from tagger_app.catalog.models.registry import get_serving_model_id
from tagger_app.catalog.schema import Status, annotations, embeddings, models, photos, predictions
from tagger_app.catalog.sql import fetch_ids
from tagger_app.tag_tree import TagTree

# Each tag's photo ids as a JSON array. Most tags are equal under both models, and so are never parsed.
type PhotoJsonByTag = dict[int, str]


class TagDiff(NamedTuple):
    """The photos on which one tag's suggestion differs between the two models."""

    tag_id: int
    previous_count: int  # photos with the tag under the previous model, including confirmed ones
    gained_ids: list[int]
    lost_ids: list[int]

    @property
    def current_count(self) -> int:
        return self.previous_count + len(self.gained_ids) - len(self.lost_ids)


class ModelDiff(NamedTuple):
    """The effect of the last switch of the serving model."""

    previous_model_id: int
    serving_model_id: int
    tag_diffs: list[TagDiff]  # the largest difference first
    changed_photo_count: int  # photos that gained or lost any tag
    has_later_tag_edits: bool  # tags were edited after the switch, and only the serving model was rescored


def compute_model_diff(connection: Connection, tree: TagTree) -> ModelDiff | None:
    """Return the differences on the photos that both models scored, or None if there is no previous model.

    A photo on which a tag is confirmed or rejected does not count as gaining or losing that tag.
    """
    previous_model_id = get_previous_model_id(connection)
    if previous_model_id is None:
        return None
    serving_model_id = get_serving_model_id(connection)
    previous_suggestions = _load_suggested_photos(connection, previous_model_id)
    current_suggestions = _load_suggested_photos(connection, serving_model_id)
    positives = _load_annotated_photos(connection, is_positive=True)
    negatives = _load_annotated_photos(connection, is_positive=False)
    present_ids = set(fetch_ids(connection, select(photos.c.id).where(photos.c.status != Status.MISSING)))
    comparable_ids = present_ids.intersection(fetch_ids(connection, _select_scored_photos(previous_model_id)))

    tag_diffs = []
    for tag in tree:
        if tag.is_heading or previous_suggestions.get(tag.id) == current_suggestions.get(tag.id):
            continue
        confirmed_ids = _collect_photo_ids(positives, tree.get_subtree_ids(tag.id))
        annotated_ids = confirmed_ids | _collect_photo_ids(negatives, tree.get_path_ids(tag.id))
        previous_ids = _collect_photo_ids(previous_suggestions, [tag.id]) - annotated_ids
        current_ids = _collect_photo_ids(current_suggestions, [tag.id]) - annotated_ids
        gained_ids = sorted((current_ids - previous_ids) & comparable_ids)
        lost_ids = sorted((previous_ids - current_ids) & comparable_ids)
        if gained_ids or lost_ids:
            current_count = len((current_ids | confirmed_ids) & present_ids)
            previous_count = current_count - len(gained_ids) + len(lost_ids)
            tag_diffs.append(TagDiff(tag.id, previous_count, gained_ids, lost_ids))
    tag_diffs.sort(key=lambda diff: len(diff.gained_ids) + len(diff.lost_ids), reverse=True)
    changed_ids = {photo_id for diff in tag_diffs for photo_id in diff.gained_ids + diff.lost_ids}
    return ModelDiff(
        previous_model_id,
        serving_model_id,
        tag_diffs,
        len(changed_ids),
        has_rescored_since_switch(connection),
    )


def _select_scored_photos(model_id: int) -> Select[int]:
    """Select the photos that `model_id` has scored.

    A scored photo may have no prediction high enough to be stored. But embeddings are scored in the order in
    which they are appended, so every row up to the last one that has a prediction was scored.
    """
    encoder_id = select(models.c.encoder_id).filter_by(id=model_id).scalar_subquery()
    has_prediction = select(predictions).filter_by(model_id=model_id, photo_id=embeddings.c.photo_id).exists()
    last_scored_row = (
        select(embeddings.c.row)
        .filter_by(encoder_id=encoder_id)
        .where(has_prediction)
        .order_by(embeddings.c.row.desc())
        .limit(1)
        .correlate(None)
        .scalar_subquery()
    )
    query = select(embeddings.c.photo_id).filter_by(encoder_id=encoder_id)
    return query.where(embeddings.c.row <= last_scored_row)


def _load_suggested_photos(connection: Connection, model_id: int) -> PhotoJsonByTag:
    """Return the photos on which `model_id` predicts each tag above its threshold."""
    query = select(predictions.c.tag_id, func.json_group_array(predictions.c.photo_id))
    query = query.where(predictions.c.model_id == model_id, predictions.c.margin > 0)
    return dict(connection.execute(query.group_by(predictions.c.tag_id)).all())


def _load_annotated_photos(connection: Connection, *, is_positive: bool) -> PhotoJsonByTag:
    """Return the photos that have a positive, or a negative, annotation of exactly each tag."""
    query = select(annotations.c.tag_id, func.json_group_array(annotations.c.photo_id))
    query = query.where(annotations.c.is_positive == is_positive)
    return dict(connection.execute(query.group_by(annotations.c.tag_id)).all())


def _collect_photo_ids(photo_json_by_tag: PhotoJsonByTag, tag_ids: Iterable[int]) -> set[int]:
    """Return the union of the photo ids of `tag_ids`."""
    photo_ids: set[int] = set()
    for tag_id in tag_ids:
        if tag_id in photo_json_by_tag:
            photo_ids.update(json.loads(photo_json_by_tag[tag_id]))
    return photo_ids
