"""A custom tag is learned from a few examples when its name does not describe it."""

import pytest

from tagger_app.feedback import AnnotationSource
from tests.support.synthetic_dataset import AXES, CAR, DOG, PROMPT_EMBEDDINGS_BY_TAG, REX


def add_three_rex_examples(dataset, source=AnnotationSource.BATCH):
    for photo_id in dataset.list_true_photos(REX)[:3]:
        dataset.annotate_photo(photo_id, REX, True, source)


@pytest.mark.parametrize("source", [AnnotationSource.CLICK, AnnotationSource.BATCH, AnnotationSource.KEYWORD])
def test_three_examples_separate_one_dog_from_other_dogs(dataset, source):
    assert dataset.compute_f1([REX]) == 0
    add_three_rex_examples(dataset, source)
    assert dataset.retrain_model().is_adopted
    assert dataset.compute_f1([REX], rows=slice(None)) > 0.85


def test_three_examples_suffice_in_library_of_ten_photos(dataset_factory):
    dataset = dataset_factory(photo_count=10, rex_photo_ids=range(5))
    add_three_rex_examples(dataset)
    dataset.retrain_model()
    assert ((dataset.predict_margins()[REX] > 0) == dataset.true_labels[REX]).all()


def test_subject_in_a_tenth_of_the_library_is_learned(dataset_factory):
    dataset = dataset_factory(rex_photo_ids=range(0, 500, 10))
    add_three_rex_examples(dataset)
    dataset.retrain_model()
    assert dataset.compute_f1([REX]) > 0.85


def test_accurate_name_is_not_replaced_by_prototype(dataset, monkeypatch):
    monkeypatch.setitem(PROMPT_EMBEDDINGS_BY_TAG, REX, AXES["car"])
    dataset.true_labels[REX] = dataset.true_labels[CAR]
    add_three_rex_examples(dataset)
    dataset.retrain_model()
    assert dataset.compute_f1([REX]) > 0.97


def test_overly_broad_name_is_replaced_after_negatives(dataset, monkeypatch):
    monkeypatch.setitem(PROMPT_EMBEDDINGS_BY_TAG, REX, AXES["dog"])
    assert dataset.compute_f1([REX]) < 0.5
    is_other_dog = dataset.true_labels[DOG] & ~dataset.true_labels[REX]
    for photo_id in is_other_dog.nonzero()[:3, 0].tolist():
        dataset.annotate_photo(photo_id, REX, False, AnnotationSource.BATCH)
    add_three_rex_examples(dataset)
    dataset.retrain_model()
    assert dataset.compute_f1([REX]) > 0.8


def test_unrelated_examples_match_few_other_photos(dataset):
    """This is the case of a workflow keyword such as "to print"."""
    for photo_id in range(20):
        dataset.annotate_photo(photo_id, REX, True, AnnotationSource.KEYWORD)
    dataset.retrain_model()
    assert (dataset.predict_margins()[REX][20:] > 0).float().mean() < 0.03


def test_new_few_shot_tag_is_adopted_when_other_tags_are_rejected(dataset):
    dataset.correct_photos(range(100), mark_reviewed=True)
    for photo_id in dataset.list_true_photos(DOG):
        if photo_id >= 100:
            dataset.annotate_photo(photo_id, DOG, False, AnnotationSource.BATCH)
    old_dog_margins = dataset.predict_margins()[DOG]
    add_three_rex_examples(dataset)
    assert dataset.retrain_model().is_adopted
    assert dataset.compute_f1([REX]) > 0.8
    assert ((dataset.predict_margins()[DOG] > 0) == (old_dog_margins > 0)).all()
