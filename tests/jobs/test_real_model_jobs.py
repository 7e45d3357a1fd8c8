"""The prediction, ingest and retrain jobs, with the real model."""

import shutil

import pytest
from PIL import Image

from tagger_app.catalog.schema import BASE_MODEL_ID
from tagger_app.errors import CancelledError
from tagger_app.jobs import predictions
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tests.support.library_helpers import get_photos_by_filename, get_tag_states, resolve_tag_id


@pytest.fixture(scope="module")
def library(tagged_catalog, tmp_path_factory):
    """The tagged sample photos. All tests here share it, because its worker takes seconds to start."""
    catalog_directory = shutil.copytree(tagged_catalog, tmp_path_factory.mktemp("jobs") / "catalog")
    with Library(catalog_directory) as shared_library:
        yield shared_library


def get_annotated_tag(library, photo_id):
    """Return the first of a photo's displayed tags that the user has annotated."""
    return next(tag for tag in library.photos.get_photo_tags([photo_id])[photo_id] if tag.source)


def get_margin(photo_tag):
    return photo_tag.score - photo_tag.threshold


def get_suggestion_margins(photo_tags):
    return {tag.tag_id: get_margin(tag) for tag in photo_tags if tag.state == "suggested"}


def test_refresh_applies_tag_changes_and_their_undo(library):
    photos = get_photos_by_filename(library)
    library.tags.add_tags(["launch pad with towers"])
    library.tags.set_muted(resolve_tag_id(library, "cat"), True)
    library.refresh_predictions(JobControl())
    assert get_tag_states(library, photos["rocket.jpg"].id)["launch pad with towers"] == "suggested"
    assert get_tag_states(library, photos["coffee.jpg"].id).get("launch pad with towers") != "suggested"
    assert get_tag_states(library, photos["cat.jpg"].id).get("cat") != "suggested"

    library.undo_history.undo()
    library.refresh_predictions(JobControl())
    assert get_tag_states(library, photos["cat.jpg"].id)["cat"] == "suggested"


def test_retrain_raises_an_annotated_margin_and_rollback_restores_it(library):
    cat_id = get_photos_by_filename(library)["cat.jpg"].id
    library.annotations.annotate_photos([cat_id], add=["Tom"])
    library.refresh_predictions(JobControl(), score_annotations=True)
    original_margin = get_margin(get_annotated_tag(library, cat_id))

    run = library.retrain_model(JobControl())
    assert library.models.get_serving_model().id == run.model_id
    retrained_tag = get_annotated_tag(library, cat_id)
    assert retrained_tag.state == "confirmed"
    assert get_margin(retrained_tag) > original_margin

    library.models.activate_model(BASE_MODEL_ID)
    library.refresh_predictions(JobControl(), score_annotations=True)
    assert get_margin(get_annotated_tag(library, cat_id)) == pytest.approx(original_margin, abs=1e-4)


def test_model_switch_rescores_only_affected_branches_and_matches_fresh_scores(library, monkeypatch):
    photo_ids = library.photos.list_ids()
    all_tag_ids = [tag.id for tag in library.tags.get_tree().specs]
    cat_tag, cup_tag, motorcycle_tag = (
        resolve_tag_id(library, name) for name in ("cat", "cup", "motorcycle")
    )
    library.annotations.annotate_photos([get_photos_by_filename(library)["cat.jpg"].id], remove=["cat"])
    trained_model_id = library.retrain_model(JobControl()).model_id

    requested_tag_id_lists = []
    predict_in_chunks = predictions._predict_in_chunks

    def record_and_predict(context, model_spec, rows_by_photo, tag_ids, *arguments):
        requested_tag_id_lists.append(tag_ids)
        return predict_in_chunks(context, model_spec, rows_by_photo, tag_ids, *arguments)

    monkeypatch.setattr(predictions, "_predict_in_chunks", record_and_predict)
    for model_id, adjustment in (BASE_MODEL_ID, 0.1), (trained_model_id, 0):
        requested_tag_id_lists.clear()
        library.tags.set_adjustment(cup_tag, adjustment)  # not yet applied when the switch begins
        library.models.activate_model(model_id)
        library.refresh_predictions(JobControl())

        rescored_tag_ids = set(requested_tag_id_lists[0])
        assert {cat_tag, cup_tag} <= rescored_tag_ids
        assert motorcycle_tag not in rescored_tag_ids
        fresh_tags_by_photo = library.score_photos(photo_ids, all_tag_ids)
        for photo_id, stored_tags in library.photos.get_photo_tags(photo_ids).items():
            expected_margins = get_suggestion_margins(fresh_tags_by_photo[photo_id])
            assert get_suggestion_margins(stored_tags) == pytest.approx(expected_margins, abs=1e-4)


def test_ingest_starts_with_visible_photos_resumes_and_does_not_reencode_a_rename(
    library, sample_photos, tmp_path
):
    directory = tmp_path / "more"
    directory.mkdir()
    for i in range(10):
        with Image.open(sample_photos / "cat.jpg") as image:
            image.rotate(i + 1).save(directory / f"{i}.jpg")
    library.scan_roots([library.roots.add_root(directory)], JobControl())
    pending_ids = library._catalog.ingest.list_pending_photo_ids(BASE_MODEL_ID)

    reports = []
    yield_after_first_photo = JobControl(
        report_progress=reports.append,
        should_yield=lambda: any(report.total for report in reports),
        get_visible_photo_ids=lambda: pending_ids[-1:],
    )
    library.run_pending_work(yield_after_first_photo)
    assert get_tag_states(library, pending_ids[-1])["cat"] == "suggested"

    library.run_pending_work(JobControl())
    assert all(get_tag_states(library, photo_id)["cat"] == "suggested" for photo_id in pending_ids)

    embeddings_path = library.directory / "vectors/1.bin"
    embedding_bytes = embeddings_path.read_bytes()
    (directory / "0.jpg").rename(directory / "renamed.jpg")
    library.scan_roots(library.roots.list_roots(), JobControl())
    library.run_pending_work(JobControl())
    assert get_photos_by_filename(library)["renamed.jpg"].id in pending_ids
    assert embeddings_path.read_bytes() == embedding_bytes


def test_cancelled_retrain_adds_no_model_or_directory(library):
    original_models = library.models.list_models()
    job_control = JobControl()
    job_control.cancel_event.set()
    with pytest.raises(CancelledError):
        library.retrain_model(job_control)
    assert library.models.list_models() == original_models
    expected_names = {model.directory_name for model in original_models if model.directory_name}
    assert {path.name for path in library.models.directory.iterdir()} == expected_names
