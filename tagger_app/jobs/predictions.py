"""Keeps the stored predictions consistent with the active model, the tags and the embeddings.

The *active* model is the one that the user selected or that training adopted. The *serving* model is the
one whose predictions are displayed. They differ until the active model's predictions are complete.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, islice

from tagger_app.catalog.annotations.tag_states import PredictionsByTag
from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.feedback import RowsByPhoto
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.fingerprints import compute_branch_fingerprints, group_tags_by_branch
from tagger_app.jobs.progress import JobControl
from tagger_app.worker_api import ModelSpec, Prediction, PredictionRow, Progress

PHOTOS_PER_CHUNK = 2000
ANNOTATED_PHOTOS_PER_CHUNK = 200
MAX_CHUNKS_IN_FLIGHT = 2  # parts of scoring are single-threaded, so a second chunk uses the idle cores


def refresh_predictions(
    context: JobContext, job_control: JobControl, *, score_annotations: bool = True
) -> None:
    """Switch to the active model or rescore changed tags, then score the photos with new embeddings.

    With `score_annotations`, also runs `score_annotated_tags`. Starts no worker if nothing is outdated.
    """
    catalog = context.catalog
    with context.hold_job_lock(job_control):
        active_model = catalog.models.get_active_model()
        serving_model = catalog.models.get_serving_model()
        if _should_switch_model(context, active_model, serving_model):
            _switch_serving_model(context, active_model, serving_model, job_control)
        else:
            _rescore_changed_tags(context, serving_model, job_control)
        score_new_photos(context, context.get_model_spec(active_model), active_model, job_control)
        if score_annotations:
            score_annotated_tags(context, job_control)


def score_new_photos(
    context: JobContext, model_spec: ModelSpec, model: ModelRecord, job_control: JobControl
) -> None:
    """Store predictions for the photos whose embeddings from `model`'s encoder have not been scored.

    The predictions are stored under the serving model, so they are displayed immediately.
    """
    catalog = context.catalog
    rows_by_photo = catalog.embeddings.get_rows_by_photo(model.encoder_id, only_unscored=True)
    serving_model = catalog.models.get_serving_model()
    if serving_model.encoder_id != model.encoder_id:
        # The library is being re-encoded. Photos that have predictions keep them until the switch.
        served_photos = catalog.embeddings.get_rows_by_photo(serving_model.encoder_id, rows_by_photo)
        catalog.predictions.mark_scored(model.encoder_id, served_photos)
        rows_by_photo = {
            photo_id: row for photo_id, row in rows_by_photo.items() if photo_id not in served_photos
        }
    for chunk, prediction_rows in _predict_in_chunks(context, model_spec, rows_by_photo, None, job_control):
        catalog.predictions.replace_predictions(serving_model.id, chunk, prediction_rows)
        catalog.predictions.mark_scored(model.encoder_id, chunk)


def score_annotated_tags(context: JobContext, job_control: JobControl) -> None:
    """Store a prediction for each annotation that has none, so that its score is displayed however low."""
    catalog, worker = context.catalog, context.worker
    with context.hold_job_lock(job_control):
        model = catalog.models.get_serving_model()
        tree = catalog.tags.get_tree()
        tag_ids_by_photo: dict[int, set[int]] = defaultdict(set)
        for photo_id, tag_id in catalog.predictions.list_unscored_annotations(model.id):
            if tag_id in tree:
                tag_ids_by_photo[photo_id].add(tag_id)

        rows_by_photo = catalog.embeddings.get_rows_by_photo(model.encoder_id, tag_ids_by_photo)
        for chunk in _split_into_chunks(rows_by_photo, ANNOTATED_PHOTOS_PER_CHUNK):
            tag_ids = sorted({tag_id for photo_id in chunk for tag_id in tag_ids_by_photo[photo_id]})
            prediction_rows = worker.call(
                job_control, worker.predictions.score_tags, context.get_model_spec(model), chunk, tag_ids
            )
            # A row starts with its photo id and tag id.
            annotated_rows = [row for row in prediction_rows if row[1] in tag_ids_by_photo[row[0]]]
            catalog.predictions.replace_predictions(model.id, (), annotated_rows)


def score_photos(
    context: JobContext, photo_ids: Collection[int], tag_ids: Sequence[int]
) -> dict[int, PredictionsByTag]:
    """Return the serving model's predictions of `tag_ids` by photo id, however low, without storing them.

    Photos that have no embedding are omitted.
    """
    model = context.catalog.models.get_serving_model()
    rows_by_photo = context.catalog.embeddings.get_rows_by_photo(model.encoder_id, photo_ids)
    unique_tag_ids = sorted(set(tag_ids))
    predictions_by_photo: dict[int, dict[int, Prediction]] = defaultdict(dict)
    for chunk in _split_into_chunks(rows_by_photo, PHOTOS_PER_CHUNK):
        for row in context.worker.predictions.score_tags(
            context.get_model_spec(model), chunk, unique_tag_ids
        ):
            prediction = Prediction(*row)
            predictions_by_photo[prediction.photo_id][prediction.tag_id] = prediction
    return dict(predictions_by_photo)


def _should_switch_model(context: JobContext, active_model: ModelRecord, serving_model: ModelRecord) -> bool:
    """Return whether `active_model` is not serving yet, and its encoder is ready for the whole library."""
    if active_model.id == serving_model.id:
        return False
    if active_model.encoder_id == serving_model.encoder_id:
        return True
    return not context.catalog.embeddings.list_pending_photo_ids(active_model.encoder_id)


def _switch_serving_model(
    context: JobContext, new_model: ModelRecord, old_model: ModelRecord, job_control: JobControl
) -> None:
    """Store `new_model`'s predictions beside `old_model`'s, then make it serve in one transaction."""
    catalog = context.catalog
    model_spec = context.get_model_spec(new_model)
    catalog.predictions.discard_predictions(new_model.id)
    rows_by_photo = catalog.embeddings.get_rows_by_photo(new_model.encoder_id)
    reusable_tag_ids = _find_reusable_tag_ids(context, new_model, old_model, job_control)
    outdated_tag_ids = [tag.id for tag in model_spec.tags if tag.id not in reusable_tag_ids]
    for chunk, prediction_rows in _predict_in_chunks(
        context, model_spec, rows_by_photo, outdated_tag_ids, job_control, "Updating suggestions"
    ):
        catalog.predictions.replace_predictions(new_model.id, (), prediction_rows)
        catalog.predictions.copy_predictions(old_model.id, new_model.id, chunk, reusable_tag_ids)

    fingerprints = compute_branch_fingerprints(group_tags_by_branch(model_spec.tags))
    catalog.predictions.switch_serving_model(new_model.id, new_model.encoder_id, fingerprints)
    if new_model.encoder_id != old_model.encoder_id:
        catalog.embeddings.delete_other_encoders([new_model.encoder_id, old_model.encoder_id])


def _find_reusable_tag_ids(
    context: JobContext, new_model: ModelRecord, old_model: ModelRecord, job_control: JobControl
) -> set[int]:
    """Return the tags whose stored predictions from `old_model` also hold for `new_model`.

    These are the tags of the up-to-date branches in which neither model has a trained tag.
    """
    if new_model.encoder_id != old_model.encoder_id:
        return set()
    worker = context.worker
    new_spec, old_spec = context.get_model_spec(new_model), context.get_model_spec(old_model)
    trained_tag_ids: set[int] = set()
    for model_spec in (new_spec, old_spec):
        trained_tag_ids |= worker.call(job_control, worker.predictions.get_trained_tag_ids, model_spec)

    tags_by_branch = group_tags_by_branch(new_spec.tags)
    stored_fingerprints = context.catalog.predictions.get_scored_branches()
    reusable_tag_ids: set[int] = set()
    for branch, fingerprint in compute_branch_fingerprints(tags_by_branch).items():
        branch_tag_ids = {tag.id for tag in tags_by_branch[branch]}
        if stored_fingerprints.get(branch) == fingerprint and trained_tag_ids.isdisjoint(branch_tag_ids):
            reusable_tag_ids |= branch_tag_ids
    return reusable_tag_ids


def _rescore_changed_tags(context: JobContext, model: ModelRecord, job_control: JobControl) -> None:
    """Recompute `model`'s predictions for the top-level branches whose fingerprints have changed."""
    prediction_store = context.catalog.predictions
    model_spec = context.get_model_spec(model)
    tags_by_branch = group_tags_by_branch(model_spec.tags)
    current_fingerprints = compute_branch_fingerprints(tags_by_branch)
    stored_fingerprints = prediction_store.get_scored_branches()
    if current_fingerprints == stored_fingerprints:
        return

    # Drop the outdated fingerprints first. Otherwise, if this run is interrupted and the tag change is
    # then undone, a half-rescored branch would appear to be up to date.
    unchanged_fingerprints = dict(current_fingerprints.items() & stored_fingerprints.items())
    prediction_store.set_scored_branches(unchanged_fingerprints)

    changed_branches = current_fingerprints.keys() - unchanged_fingerprints
    tag_ids = [tag.id for branch in changed_branches for tag in tags_by_branch[branch]]
    if tag_ids:
        rows_by_photo = context.catalog.embeddings.get_rows_by_photo(model.encoder_id)
        for chunk, prediction_rows in _predict_in_chunks(
            context, model_spec, rows_by_photo, tag_ids, job_control, "Applying changed tags"
        ):
            prediction_store.replace_predictions(model.id, chunk, prediction_rows, tag_ids)
    prediction_store.set_scored_branches(current_fingerprints)


def _predict_in_chunks(
    context: JobContext,
    model_spec: ModelSpec,
    rows_by_photo: RowsByPhoto,
    tag_ids: list[int] | None,
    job_control: JobControl,
    progress_stage: str = "",
) -> Iterator[tuple[RowsByPhoto, list[PredictionRow]]]:
    """Yield each chunk of photos with its suggestions and near misses among `tag_ids` (None for all tags).

    The worker scores the next chunks while the caller stores the current one. Progress is reported only
    if `progress_stage` is given.
    """
    worker = context.worker
    chunks = _split_into_chunks(rows_by_photo, PHOTOS_PER_CHUNK)
    # A generator: each chunk is submitted only when its future is taken.
    submissions = (
        worker.submit(job_control, worker.predictions.suggest_tags, model_spec, chunk, tag_ids)
        for chunk in chunks
    )
    futures_in_flight = deque(islice(submissions, MAX_CHUNKS_IN_FLIGHT))
    for chunk_index, chunk in enumerate(chunks):
        if progress_stage:
            scored_count = chunk_index * PHOTOS_PER_CHUNK
            job_control.report_progress(Progress(progress_stage, scored_count, len(rows_by_photo), "photos"))
        prediction_rows = worker.wait_for_result(job_control, futures_in_flight.popleft())
        futures_in_flight.extend(islice(submissions, 1))
        yield chunk, prediction_rows


def _split_into_chunks(rows_by_photo: RowsByPhoto, chunk_size: int) -> list[RowsByPhoto]:
    return [dict(items) for items in batched(rows_by_photo.items(), chunk_size, strict=False)]
