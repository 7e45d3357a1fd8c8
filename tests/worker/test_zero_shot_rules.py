"""How zero-shot scoring and the tag hierarchy turn per-prompt logits into tags, on the real vocabulary."""

import torch

from tagger_app.worker.tag_set import build_tag_set
from tests.support.scoring_inputs import BUILTIN_MODEL, TAG_IDS, predict_from_logits, suggest_from_logits
from trainer.inference import hierarchy

DOG_LOGITS = {"dog": -2.5, "pet dog": -2.5, "mixed breed dog": -3.5}
BREEDS = ("beagle", "basset hound", "dachshund", "poodle", "pug", "greyhound")


def get_column(tag_name):
    """Return the tag's column in a (photos, tags) tensor. Tag ids start at 1."""
    return TAG_IDS[tag_name] - 1


def enforce_hierarchy(margins_by_name, trained_names=()):
    """Enforce the hierarchy on one photo whose other margins are -5. Return the positive margins by name."""
    margins = torch.full((1, len(TAG_IDS)), -5.0)
    for name, margin in margins_by_name.items():
        margins[0, get_column(name)] = margin
    is_trained = torch.tensor([name in trained_names for name in TAG_IDS])
    final_margins = hierarchy.enforce_hierarchy(margins, build_tag_set(BUILTIN_MODEL), is_trained)[0].tolist()
    return {name: margin for name, margin in zip(TAG_IDS, final_margins, strict=True) if margin > 0}


def test_photo_without_matches_gets_no_tags():
    assert suggest_from_logits({}) == set()


def test_exclusive_group_suggests_only_its_best_child():
    logits = DOG_LOGITS | dict.fromkeys(BREEDS, -2.7) | {"beagle": -1.2}
    assert suggest_from_logits(logits) == {"animal", "dog", "beagle"}


def test_tied_exclusive_children_fall_back_to_parent():
    assert suggest_from_logits(DOG_LOGITS | dict.fromkeys(BREEDS, -2.9)) == {"animal", "dog"}


def test_exclusive_children_compete_only_within_a_region():
    logits = DOG_LOGITS | {"beagle": -2.8, "poodle": -2.8}
    in_separate_regions = suggest_from_logits(logits, {0: {"beagle": -0.3}, 8: {"poodle": -1.6}})
    in_same_region = suggest_from_logits(logits, {0: {"beagle": -0.3, "poodle": -1.6}})
    assert {"beagle", "poodle"} <= in_separate_regions
    assert "beagle" in in_same_region
    assert "poodle" not in in_same_region


def test_non_exclusive_siblings_do_not_compete():
    assert {"dog", "cat"} <= suggest_from_logits({"dog": -1, "pet dog": -1, "cat": -3, "pet cat": -3})


def test_matching_child_raises_its_ancestors():
    assert suggest_from_logits({"weimaraner": -1.0}) == {"animal", "dog", "Weimaraner"}


def test_stronger_negative_prompt_suppresses_tag():
    hot_dog_logits = {"hot dog": -2.0}
    assert suggest_from_logits(hot_dog_logits) == {"food", "dish", "hot dog"}
    assert suggest_from_logits(hot_dog_logits | {"dog": -0.7}) == {"animal", "dog"}


def test_person_is_not_tagged_as_ape_even_beside_an_animal():
    ape_logits = {"chimpanzee": -1.4}
    assert "chimpanzee" in suggest_from_logits(ape_logits)
    assert suggest_from_logits(ape_logits | {"man": -0.7}) == {"person"}
    man_with_dog_logits = ape_logits | DOG_LOGITS | {"man": -0.7, "beagle": -2.0}
    suggested_names = suggest_from_logits(man_with_dog_logits, {8: {"beagle": -0.5}})
    assert suggested_names == {"person", "animal", "dog", "beagle"}


def test_cautious_tag_has_higher_threshold():
    assert suggest_from_logits({"yoga": -2.8, "ladder": -2.8}) == {"tools and supplies", "ladder"}


def test_word_on_text_page_does_not_suggest_its_tag():
    logits_by_region = {4: {"street market": -1.8}}
    assert "market" in suggest_from_logits({"street market": -4.0}, logits_by_region)
    receipt_logits = {"street market": -4.0, "receipt": -0.8}
    assert suggest_from_logits(receipt_logits, logits_by_region) == {"document", "receipt"}


def test_best_region_is_reported():
    predictions = predict_from_logits({}, {5: {"beagle": -1.0}, 7: {"ladder": -8.5}})
    columns = [get_column(name) for name in ("beagle", "animal", "ladder")]
    assert predictions.region_indices[0, columns].tolist() == [5, 5, 7]


def test_parent_caps_child_margin_unless_child_is_trained():
    assert enforce_hierarchy({"lion": 2.0}) == {}
    assert enforce_hierarchy({"lion": 2.0, "animal": 1.0}) == {"animal": 1, "big cat": 1, "lion": 1}
    assert enforce_hierarchy({"lion": 2.0}, trained_names=["lion"]) == {"animal": 2, "big cat": 2, "lion": 2}


def test_heading_applies_without_a_child_only_when_trained():
    assert enforce_hierarchy({"sport": 2.0}) == {}
    assert enforce_hierarchy({"sport": 2.0}, trained_names=["sport"]) == {"sport": 2}
    assert enforce_hierarchy({"golf": 1.0}, trained_names=["sport"]) == {"sport": 1, "golf": 1}
