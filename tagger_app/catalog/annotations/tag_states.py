"""Combines a photo's annotations with the model's predictions into the state of each tag."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tagger_app.catalog.models.registry import get_serving_model_id
from tagger_app.catalog.schema import annotations, predictions
from tagger_app.catalog.sql import is_in
from tagger_app.feedback import Annotation
from tagger_app.tag_tree import TagTree
from tagger_app.worker_api import Prediction

MAX_NEAR_MISSES = 6  # how many tags below their threshold a photo shows

type AnnotationsByTag = Mapping[int, Annotation]  # of one photo
type PredictionsByTag = Mapping[int, Prediction]  # of one photo


class TagState(StrEnum):
    """The state of one tag on one photo. An annotation overrides the prediction."""

    CONFIRMED = "confirmed"  # it or a descendant has a positive annotation
    REJECTED = "rejected"  # it or an ancestor has a negative annotation
    SUGGESTED = "suggested"  # predicted above its threshold
    BELOW = "below"  # predicted below its threshold, or not scored


class PhotoTag(NamedTuple):
    """One tag's state and score on one photo."""

    tag_id: int
    state: TagState
    source: str | None  # of the tag's own annotation; None if it has none, even if a relative has one
    score: float  # 0, with a threshold of 1, until the model has scored it
    threshold: float
    region_index: int | None  # the cell of the 3x3 grid that scored highest; None until scored

    @property
    def is_applied(self) -> bool:
        """Whether the photo counts as having the tag."""
        return self.state in (TagState.CONFIRMED, TagState.SUGGESTED)


def load_annotations(connection: Connection, photo_ids: Iterable[int]) -> dict[int, dict[int, Annotation]]:
    """Return annotations by photo id and then tag id, in a `defaultdict`."""
    annotations_by_photo: dict[int, dict[int, Annotation]] = defaultdict(dict)
    for row in connection.execute(select(annotations).where(is_in(annotations.c.photo_id, photo_ids))):
        annotation = Annotation(*row)
        annotations_by_photo[annotation.photo_id][annotation.tag_id] = annotation
    return annotations_by_photo


def load_predictions(connection: Connection, photo_ids: Iterable[int]) -> dict[int, dict[int, Prediction]]:
    """Return the serving model's stored predictions by photo id and then tag id, in a `defaultdict`."""
    query = select(*predictions.c["photo_id", "tag_id", "margin", "threshold", "region_index"]).where(
        predictions.c.model_id == get_serving_model_id(connection), is_in(predictions.c.photo_id, photo_ids)
    )
    predictions_by_photo: dict[int, dict[int, Prediction]] = defaultdict(dict)
    for row in connection.execute(query):
        prediction = Prediction(*row)
        predictions_by_photo[prediction.photo_id][prediction.tag_id] = prediction
    return predictions_by_photo


def build_photo_tags(
    tree: TagTree,
    annotations_by_tag: AnnotationsByTag,
    predictions_by_tag: PredictionsByTag,
    tag_ids: Iterable[int],
) -> list[PhotoTag]:
    """Return the state and score of each of `tag_ids` on one photo, in the given order."""
    confirmed_ids, rejected_ids = _propagate_annotations(tree, annotations_by_tag)
    photo_tags = []
    for tag_id in tag_ids:
        prediction = predictions_by_tag.get(tag_id)
        if tag_id in confirmed_ids:
            state = TagState.CONFIRMED
        elif tag_id in rejected_ids:
            state = TagState.REJECTED
        elif prediction and prediction.margin > 0:
            state = TagState.SUGGESTED
        else:
            state = TagState.BELOW
        source = annotations_by_tag[tag_id].source if tag_id in annotations_by_tag else None
        if prediction:
            score = prediction.threshold + prediction.margin
            photo_tag = PhotoTag(tag_id, state, source, score, prediction.threshold, prediction.region_index)
        else:
            photo_tag = PhotoTag(tag_id, state, source, score=0.0, threshold=1.0, region_index=None)
        photo_tags.append(photo_tag)
    return photo_tags


def list_visible_tags(
    tree: TagTree, annotations_by_tag: AnnotationsByTag, predictions_by_tag: PredictionsByTag
) -> list[PhotoTag]:
    """Return one photo's applied tags, its other annotated tags and its near misses.

    Near misses are the highest-margin tags below their threshold, except headings, which only group tags.
    The applied tags come first, and each group is sorted by descending margin.
    """
    tag_ids = [tag_id for tag_id in {*annotations_by_tag, *predictions_by_tag} if tag_id in tree]
    photo_tags = build_photo_tags(tree, annotations_by_tag, predictions_by_tag, tag_ids)
    photo_tags.sort(key=lambda tag: (not tag.is_applied, tag.threshold - tag.score, tag.tag_id))
    below_threshold_tags = [
        tag for tag in photo_tags if tag.state is TagState.BELOW and not tree[tag.tag_id].is_heading
    ]
    near_misses = set(below_threshold_tags[:MAX_NEAR_MISSES])
    return [tag for tag in photo_tags if tag.is_applied or tag.source or tag in near_misses]


def filter_most_specific(tree: TagTree, photo_tags: Sequence[PhotoTag]) -> list[PhotoTag]:
    """Return the applied tags that have no applied descendant. A heading counts only if it is annotated."""
    applied_tags = [tag for tag in photo_tags if tag.is_applied]
    ancestor_ids = {ancestor_id for tag in applied_tags for ancestor_id in tree.get_path_ids(tag.tag_id)[:-1]}
    return [
        tag
        for tag in applied_tags
        if tag.tag_id not in ancestor_ids and (tag.source or not tree[tag.tag_id].is_heading)
    ]


def load_tag_summaries(
    connection: Connection, tree: TagTree, photo_ids: Iterable[int]
) -> dict[int, list[tuple[int, TagState]]]:
    """Return the (tag id, state) of each photo's most specific applied tags.

    Confirmed tags come first, then suggestions by descending margin. This serves long listings, and is many
    times faster than `list_visible_tags` followed by `filter_most_specific`.
    """
    photo_ids = list(photo_ids)
    annotations_by_photo = load_annotations(connection, photo_ids)
    suggestions_json_by_photo = _load_suggestions_as_json(connection, photo_ids)
    parent_ids_by_tag = {tag.id: tag.parent_id for tag in tree}
    suggestible_ids = {tag.id for tag in tree if not tag.is_heading}
    summaries_by_photo = {}
    for photo_id in photo_ids:
        suggested_ids = json.loads(suggestions_json_by_photo.get(photo_id, "[]"))
        states_by_tag = {tag_id: TagState.SUGGESTED for tag_id in suggested_ids if tag_id in suggestible_ids}
        if photo_id in annotations_by_photo:
            confirmed_ids, rejected_ids = _propagate_annotations(tree, annotations_by_photo[photo_id])
            for tag_id in (*confirmed_ids, *rejected_ids):  # an annotation overrides the suggestion
                states_by_tag.pop(tag_id, None)
            states_by_tag = dict.fromkeys(sorted(confirmed_ids), TagState.CONFIRMED) | states_by_tag
        ancestor_ids = _collect_ancestor_ids(parent_ids_by_tag, states_by_tag)
        summaries_by_photo[photo_id] = [
            (tag_id, state) for tag_id, state in states_by_tag.items() if tag_id not in ancestor_ids
        ]
    return summaries_by_photo


def _load_suggestions_as_json(connection: Connection, photo_ids: Iterable[int]) -> dict[int, str]:
    """Return each photo's suggested tag ids as a JSON array, by descending margin."""
    suggestions = (
        select(predictions.c.photo_id, predictions.c.tag_id)
        .where(predictions.c.model_id == get_serving_model_id(connection), predictions.c.margin > 0)
        .where(is_in(predictions.c.photo_id, photo_ids))
        .order_by(predictions.c.photo_id, predictions.c.margin.desc())
        .subquery()
    )
    query = select(suggestions.c.photo_id, func.json_group_array(suggestions.c.tag_id))
    return dict(connection.execute(query.group_by(suggestions.c.photo_id)).all())


def _collect_ancestor_ids(parent_ids_by_tag: Mapping[int, int | None], tag_ids: Iterable[int]) -> set[int]:
    """Return every proper ancestor of `tag_ids`."""
    ancestor_ids: set[int] = set()
    for tag_id in tag_ids:
        parent_id = parent_ids_by_tag[tag_id]
        while parent_id and parent_id not in ancestor_ids:
            ancestor_ids.add(parent_id)
            parent_id = parent_ids_by_tag[parent_id]
    return ancestor_ids


def _propagate_annotations(tree: TagTree, annotations_by_tag: AnnotationsByTag) -> tuple[set[int], set[int]]:
    """Return the ids of one photo's confirmed tags and of its rejected tags.

    A positive annotation propagates to the tag's ancestors, and a negative one to its descendants.
    """
    confirmed_ids: set[int] = set()
    rejected_ids: set[int] = set()
    for annotation in annotations_by_tag.values():
        if annotation.tag_id not in tree:
            continue
        if annotation.is_positive:
            confirmed_ids.update(tree.get_path_ids(annotation.tag_id))
        else:
            rejected_ids.update(tree.get_subtree_ids(annotation.tag_id))
    return confirmed_ids, rejected_ids
