"""The predictions that the worker returns, for synthetic photos whose embeddings mix text embeddings."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tagger_app.worker import predictions, prompts
from tagger_app.worker_api import Prediction, TagSpec
from tests.support.scoring_inputs import BUILTIN_MODEL, BUILTIN_TAGS, TAG_IDS, UNUSED_TAG_ID, replace_tag
from trainer.inference import postprocessor
from trainer.model_config import STANDARD_MODEL

ROWS_BY_PHOTO = {1000 + row: row for row in range(60)}
SUBJECTS = ("beagle", "lion", "ladder", "golf", "pizza")
SUBJECTS_BY_PHOTO = {photo_id: SUBJECTS[row % len(SUBJECTS)] for photo_id, row in ROWS_BY_PHOTO.items()}
ALL_TAG_IDS = list(TAG_IDS.values())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """An untrained model whose photos each mix their subject's embedding with random reference words."""
    rng = np.random.default_rng(0)
    reference_embeddings = prompts.load_reference_embeddings().numpy()
    reference_mean = reference_embeddings.mean(0)
    embeddings_path = tmp_path_factory.mktemp("records") / "embeddings.bin"
    with embeddings_path.open("wb") as file:
        for subject in SUBJECTS_BY_PHOTO.values():
            direction = prompts.load_bundled_embeddings()[subject] - reference_mean
            noise = rng.choice(reference_embeddings, STANDARD_MODEL.view_count) - reference_mean
            view_embeddings = rng.uniform(0.05, 0.25) * direction / np.linalg.norm(direction) + 0.2 * noise
            file.write(predictions.pack_embedding_record(view_embeddings.astype(np.float32)))
    return replace(BUILTIN_MODEL, embeddings_path=embeddings_path)


def index_predictions(prediction_rows):
    """Return the worker's plain tuples as `Prediction`s, keyed by (photo id, tag id)."""
    return {
        (prediction.photo_id, prediction.tag_id): prediction
        for prediction in map(Prediction._make, prediction_rows)
    }


def score_tag(model, tag_name):
    """Return the `Prediction` of `tag_name` for every photo."""
    return list(map(Prediction._make, predictions.score_tags(model, ROWS_BY_PHOTO, [TAG_IDS[tag_name]])))


def find_suggested_photos(model, tag_name):
    """Return the ids of the photos on which `tag_name` is suggested."""
    return {
        prediction.photo_id
        for prediction in map(Prediction._make, predictions.suggest_tags(model, ROWS_BY_PHOTO, None))
        if prediction.tag_id == TAG_IDS[tag_name] and prediction.margin > 0
    }


def apply_user_overrides(model):
    """Return `model` with adjustments and mutes at several depths, including the extreme adjustments."""
    for name, adjustment in {"dog": -0.3, "lion": 1, "animal": -0.1, "sport": 0.2, "ladder": -1}.items():
        model = replace_tag(model, name, adjustment=adjustment)
    model = replace_tag(model, "dish", is_muted=True)
    return replace_tag(model, "bird", is_muted=True, adjustment=1)


@pytest.mark.parametrize("has_overrides", [False, True])
def test_scores_are_in_unit_range_and_suggestions_include_ancestors(model, has_overrides):
    if has_overrides:
        model = apply_user_overrides(model)
    first_rows = dict(list(ROWS_BY_PHOTO.items())[:15])
    predictions_by_key = index_predictions(predictions.score_tags(model, first_rows, ALL_TAG_IDS))
    assert len(predictions_by_key) == 15 * len(TAG_IDS)
    for prediction in predictions_by_key.values():
        assert 0 <= prediction.threshold <= 1
        assert 0 <= prediction.threshold + prediction.margin <= 1

    suggested_keys = {key for key, prediction in predictions_by_key.items() if prediction.margin > 0}
    assert suggested_keys
    parent_ids_by_tag = {tag.id: tag.parent_id for tag in BUILTIN_TAGS}
    for photo_id, tag_id in suggested_keys:
        parent_id = parent_ids_by_tag[tag_id]
        assert parent_id is None or (photo_id, parent_id) in suggested_keys


def test_suggest_tags_returns_all_suggestions_and_few_near_misses(model):
    returned = index_predictions(predictions.suggest_tags(model, ROWS_BY_PHOTO, None))
    all_scored = index_predictions(predictions.score_tags(model, ROWS_BY_PHOTO, ALL_TAG_IDS))
    assert {key for key, prediction in all_scored.items() if prediction.margin > 0} <= returned.keys()
    near_miss_counts = Counter(
        prediction.photo_id for prediction in returned.values() if prediction.margin <= 0
    )
    assert 0 < max(near_miss_counts.values()) <= postprocessor.MAX_NEAR_MISSES


def test_single_requested_tag_is_not_a_near_miss_on_every_photo(model):
    prediction_rows = predictions.suggest_tags(model, ROWS_BY_PHOTO, [TAG_IDS["ladder"]])
    assert {Prediction(*row).tag_id for row in prediction_rows} == {TAG_IDS["ladder"]}
    assert 0 < len(prediction_rows) <= len(ROWS_BY_PHOTO) / len(SUBJECTS)


def test_prediction_is_independent_of_other_branches_and_of_batching(model, monkeypatch):
    tag_ids = [TAG_IDS["beagle"], TAG_IDS["big cat"], TAG_IDS["ladder"]]
    expected = index_predictions(predictions.score_tags(model, ROWS_BY_PHOTO, tag_ids))

    monkeypatch.setattr(predictions, "BATCH_SIZE", 7)
    edited_model = replace_tag(replace_tag(model, "food", is_muted=True), "golf", adjustment=0.3)
    reversed_rows = dict(reversed(ROWS_BY_PHOTO.items()))
    actual = index_predictions(predictions.score_tags(edited_model, reversed_rows, ALL_TAG_IDS))
    assert np.allclose(list(expected.values()), [actual[key] for key in expected], rtol=0, atol=1e-4)


def test_low_scores_remain_distinct(model):
    margins = [prediction.margin for prediction in score_tag(model, "submarine")]
    assert len(set(margins)) == len(ROWS_BY_PHOTO)
    assert max(margins) < 0


@pytest.mark.parametrize("tag_name", ["beagle", "dog", "sport"])
@pytest.mark.parametrize("adjustment", [-0.2, 0.2])
def test_adjustment_is_subtracted_from_threshold(model, tag_name, adjustment):
    adjusted_model = replace_tag(model, tag_name, adjustment=adjustment)
    for original, adjusted in zip(
        score_tag(model, tag_name), score_tag(adjusted_model, tag_name), strict=True
    ):
        assert np.isclose(adjusted.margin, original.margin + adjustment, atol=1e-6)
        assert np.isclose(adjusted.threshold, np.clip(original.threshold - adjustment, 0, 1), atol=1e-6)


def test_muting_suppresses_descendants_but_not_parent(model):
    muted_model = replace_tag(model, "dog", is_muted=True)
    assert find_suggested_photos(model, "beagle")
    assert find_suggested_photos(muted_model, "animal") == find_suggested_photos(model, "animal")
    assert predictions.suggest_tags(muted_model, ROWS_BY_PHOTO, [TAG_IDS["dog"], TAG_IDS["beagle"]]) == []
    thresholds = [prediction.threshold for prediction in score_tag(muted_model, "beagle")]
    assert thresholds == pytest.approx([1] * len(ROWS_BY_PHOTO))


def test_muted_child_does_not_suggest_its_heading(model):
    lion_photo_ids = find_suggested_photos(model, "lion")
    assert lion_photo_ids
    muted_model = replace_tag(model, "lion", is_muted=True)
    assert not lion_photo_ids & find_suggested_photos(muted_model, "big cat")


def test_renaming_keeps_prompts_and_description_replaces_them(model):
    renamed_model = replace_tag(model, "ladder", name="Rex")
    assert find_suggested_photos(renamed_model, "ladder") == find_suggested_photos(model, "ladder")
    described_model = replace_tag(model, "ladder", description="Pizza")
    photo_ids = find_suggested_photos(described_model, "ladder")
    assert {SUBJECTS_BY_PHOTO[photo_id] for photo_id in photo_ids} == {"pizza"}


def test_tag_with_meaningless_name_does_not_change_its_branch(model):
    extended_model = replace(model, tags=(*model.tags, TagSpec(UNUSED_TAG_ID, TAG_IDS["dog"], "Fido")))
    expected_rows = predictions.suggest_tags(model, ROWS_BY_PHOTO, None)
    assert predictions.suggest_tags(extended_model, ROWS_BY_PHOTO, None) == expected_rows


def test_request_without_photos_or_known_tags_returns_no_rows(model):
    assert predictions.suggest_tags(model, {}, None) == []
    assert predictions.score_tags(model, ROWS_BY_PHOTO, []) == []
    assert predictions.score_tags(model, ROWS_BY_PHOTO, [UNUSED_TAG_ID]) == []
