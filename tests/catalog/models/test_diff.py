"""The difference in suggestions between the serving model and the previous one."""

import pytest

from tagger_app.catalog.models.diff import ModelDiff, TagDiff
from tagger_app.catalog.schema import BASE_MODEL_ID
from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import add_unread_photos, resolve_tag_id
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def photo_ids(library):
    return add_unread_photos(library, 100)


@pytest.fixture
def model(library, worker, photo_ids):
    """A fake model whose margins each test sets. A positive margin is a suggestion."""
    return ScriptedModel(library, worker)


@pytest.fixture
def dog_id(library):
    return resolve_tag_id(library, "dog")


def test_diff_excludes_annotated_photos_and_reverses_on_rollback(library, model, photo_ids, dog_id):
    cat_id = resolve_tag_id(library, "cat")
    model.set_margins(dog_id, dict.fromkeys(photo_ids, -0.1) | dict.fromkeys(photo_ids[:5], 0.1))
    model.set_margins(cat_id, dict.fromkeys(photo_ids[:5], 0.1))
    assert library.statistics.compute_model_diff() is None

    # The new model drops "dog" from photos 0 and 1 and adds it to photos 5 to 8, but 0 and 5 are annotated.
    library.annotations.annotate_tag(dog_id, positive_ids=[photo_ids[5]], negative_ids=[photo_ids[0]])
    model.retrained_margins[dog_id] = dict.fromkeys(photo_ids[:2], -0.1) | dict.fromkeys(photo_ids[5:9], 0.1)
    model.retrained_margins[cat_id] = dict.fromkeys(photo_ids[:5], 0.3)
    training_run = library.retrain_model(JobControl())
    model_diff = library.statistics.compute_model_diff()
    assert model_diff == ModelDiff(
        previous_model_id=BASE_MODEL_ID,
        serving_model_id=training_run.model_id,
        tag_diffs=[TagDiff(dog_id, previous_count=5, gained_ids=photo_ids[6:9], lost_ids=[photo_ids[1]])],
        changed_photo_count=4,
        has_later_tag_edits=False,
    )
    assert model_diff.tag_diffs[0].current_count == library.photos.count_by_tag()[dog_id]

    library.models.activate_model(BASE_MODEL_ID)
    library.refresh_predictions(JobControl())
    assert library.statistics.compute_model_diff().tag_diffs == [
        TagDiff(dog_id, previous_count=7, gained_ids=[photo_ids[1]], lost_ids=photo_ids[6:9])
    ]
    library.tags.set_muted(cat_id, True)
    library.refresh_predictions(JobControl())
    assert library.statistics.compute_model_diff().has_later_tag_edits


def test_diff_excludes_photos_that_previous_model_did_not_score(library, model, photo_ids, dog_id):
    # Photo 0 counts as scored too low to be stored, and photo 2 as added after the model was replaced.
    model.set_margins(dog_id, {photo_ids[1]: -0.1})
    model.retrained_margins[dog_id] = dict.fromkeys(photo_ids[:3], 0.1)
    library.retrain_model(JobControl())
    assert library.statistics.compute_model_diff().tag_diffs[0].gained_ids == photo_ids[:2]
