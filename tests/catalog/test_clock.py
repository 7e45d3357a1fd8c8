"""The order of annotations, reviews and models does not depend on the system clock."""

import time

import pytest

from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import add_unread_photos, resolve_tag_id
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def model(library, worker):
    """A fake model that suggests "dog" on photos 1 to 4."""
    photo_ids = add_unread_photos(library, 4)
    scripted_model = ScriptedModel(library, worker)
    scripted_model.set_margins(resolve_tag_id(library, "dog"), dict.fromkeys(photo_ids, 0.1))
    return scripted_model


@pytest.mark.parametrize("step_seconds", [-1e7, 0, 1e7], ids=["backward", "stopped", "forward"])
def test_feedback_is_new_exactly_until_the_next_training(library, model, monkeypatch, step_seconds):
    def set_clock(step_count):
        monkeypatch.setattr(time, "time", lambda: 1.5e9 + step_count * step_seconds)

    dog_id = resolve_tag_id(library, "dog")
    set_clock(0)
    library.annotations.annotate_photos([1], add=["dog"], mark_reviewed=True)
    assert library.annotations.count_since_training() == 1

    set_clock(1)
    library.retrain_model(JobControl())
    assert library.models.get_active_model().created_at == time.time()
    assert library.annotations.count_since_training() == 0
    assert library.statistics.measure_accuracy(dog_id).photo_count == 0
    assert library.statistics.get_tag_status(dog_id).is_trained

    for photo_id in (2, 3):
        set_clock(photo_id)
        library.annotations.annotate_photos([photo_id], mark_reviewed=True)
    assert library.annotations.count_since_training() == 2
    assert library.statistics.measure_accuracy(dog_id).photo_count == 2
    assert library.statistics.get_tag_status(dog_id).confirmed_ids == [3, 2, 1]


def test_imported_future_time_is_not_new_after_training(library, model, tmp_path):
    csv_path = tmp_path / "verdicts.csv"
    photo_path = library.photos.get_paths([1])[1]
    csv_path.write_text(f"path,tag,verdict,source,time\n{photo_path},dog,yes,click,2099-01-01T00:00:00\n")
    library.csv_transfer.import_csv(csv_path)
    library.retrain_model(JobControl())
    assert library.annotations.count_since_training() == 0
    library.annotations.annotate_photos([2], add=["dog"])
    assert library.annotations.count_since_training() == 1


def test_annotation_made_during_training_is_new(library, model, monkeypatch):
    retrain_head = model.retrain_head

    def annotate_and_retrain(*arguments):
        library.annotations.annotate_photos([2], add=["dog"])
        return retrain_head(*arguments)

    monkeypatch.setattr(model, "retrain_head", annotate_and_retrain)
    library.annotations.annotate_photos([1], add=["dog"])
    library.retrain_model(JobControl())
    assert library.annotations.count_since_training() == 1
