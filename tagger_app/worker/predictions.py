"""Predicts tags from stored embeddings, with margins and thresholds on the app's display scale of 0 to 1."""

from dataclasses import replace

import numpy as np
import torch

from tagger_app.feedback import RowsByPhoto
from tagger_app.worker.prompts import load_reference_embeddings
from tagger_app.worker.tag_set import build_tag_set, load_trained_head
from tagger_app.worker_api import ModelSpec, PredictionRow
from trainer.errors import TrainerError
from trainer.inference import embeddings, postprocessor, predictor
from trainer.inference.embeddings import PhotoEmbeddings

BATCH_SIZE = 500  # photos, whose embeddings take 15 MB


def pack_embedding_record(view_embeddings: np.ndarray) -> bytes:
    """Pack one photo's (views, width) embeddings, with their normalizers, as an embedding file's record."""
    batch = torch.from_numpy(view_embeddings)[None]
    return embeddings.pack_records(PhotoEmbeddings.from_embeddings(batch, load_reference_embeddings()))


def suggest_tags(
    model: ModelSpec, rows_by_photo: RowsByPhoto, tag_ids: list[int] | None
) -> list[PredictionRow]:
    """Return each photo's suggestions and near misses among `tag_ids`, or among all tags if it is None."""
    return _predict_rows(model, rows_by_photo, tag_ids, include_low_scores=False)


def score_tags(model: ModelSpec, rows_by_photo: RowsByPhoto, tag_ids: list[int]) -> list[PredictionRow]:
    """Return a prediction for every photo and every tag in `tag_ids`, however low it scores."""
    return _predict_rows(model, rows_by_photo, tag_ids, include_low_scores=True)


def get_trained_tag_ids(model: ModelSpec) -> set[int]:
    """Return the ids of the tags whose predictions the trained head changes.

    If the head cannot be loaded, any tag may have been trained, so all ids are returned.
    """
    try:
        head = load_trained_head(model.trained_directory)
    except TrainerError:
        return {tag.id for tag in model.tags}
    return head.tag_ids if head else set()


@torch.no_grad()
def _predict_rows(
    model: ModelSpec, rows_by_photo: RowsByPhoto, tag_ids: list[int] | None, *, include_low_scores: bool
) -> list[PredictionRow]:
    """Predict `tag_ids` (None for all tags) in batches of photos, and return a row per photo and tag.

    Unless `include_low_scores` is set, only suggestions and near misses are returned.
    """
    if tag_ids is not None:
        model = _restrict_to_branches(model, tag_ids)
    if not rows_by_photo or not model.tags:
        return []
    tags = build_tag_set(model)
    head = load_trained_head(model.trained_directory)
    all_tag_ids = torch.tensor(tags.ids)
    is_requested = torch.isin(all_tag_ids, all_tag_ids if tag_ids is None else torch.tensor(tag_ids))

    prediction_rows: list[PredictionRow] = []
    for batch in torch.tensor(list(rows_by_photo.items())).split(BATCH_SIZE):
        photo_ids, record_rows = batch.unbind(1)
        predictions = predictor.predict_tags(
            embeddings.read_records(model.embeddings_path, record_rows.tolist()), tags, head
        )
        displayed = postprocessor.to_display_scale(predictions, tags, predictor.get_trained_mask(tags, head))
        if include_low_scores:
            is_returned = is_requested.expand_as(displayed.margins)
        else:
            is_returned = is_requested & postprocessor.select_stored_predictions(displayed.margins, tags)

        indices = is_returned.nonzero(as_tuple=True)
        photo_indices, tag_columns = indices
        margins, thresholds = displayed.select_entries(indices)
        prediction_rows.extend(
            zip(
                photo_ids[photo_indices].tolist(),
                all_tag_ids[tag_columns].tolist(),
                margins.tolist(),
                thresholds.tolist(),
                predictions.region_indices[indices].tolist(),
                strict=True,
            )
        )
    return prediction_rows


def _restrict_to_branches(model: ModelSpec, tag_ids: list[int]) -> ModelSpec:
    """Return `model` with only the top-level branches that contain `tag_ids`.

    A tag's prediction depends only on its own branch, so the other branches need not be scored.
    """
    root_ids_by_tag: dict[int, int] = {}
    for tag in model.tags:  # parents precede their children
        root_ids_by_tag[tag.id] = tag.id if tag.parent_id is None else root_ids_by_tag[tag.parent_id]
    requested_root_ids = {root_ids_by_tag[tag_id] for tag_id in tag_ids if tag_id in root_ids_by_tag}
    branch_tags = tuple(tag for tag in model.tags if root_ids_by_tag[tag.id] in requested_root_ids)
    return replace(model, tags=branch_tags)
