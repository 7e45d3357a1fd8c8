"""Branch fingerprints, which catalogs store: the hashed text is frozen, and covers every tag field."""

import hashlib
from dataclasses import fields, replace

import pytest

from tagger_app import vocabulary
from tagger_app.jobs import fingerprints
from tagger_app.worker_api import TagKind, TagSpec

ANIMAL = TagSpec(1, None, "animal", "animal")
REX = TagSpec(7, 1, "Rex's café", description='a "red" dog', is_muted=True, adjustment=-0.05)
CAR = TagSpec(2, None, "car", "car")


def compute_fingerprints(*tags):
    return fingerprints.compute_branch_fingerprints(fingerprints.group_tags_by_branch(tags))


def test_hashed_text_matches_release_0_1_0(monkeypatch):
    monkeypatch.setattr(fingerprints, "RULES_VERSION", 3)
    monkeypatch.setattr(vocabulary, "compute_fingerprint", lambda: "abc")
    released_text = (
        "((3, 'abc'), ["
        "TagSpec(id=1, parent_id=None, name='animal', builtin='animal', description='', "
        "muted=False, adjustment=0.0), "
        'TagSpec(id=7, parent_id=1, name="Rex\'s café", builtin=None, description=\'a "red" dog\', '
        "muted=True, adjustment=-0.05)])"
    )
    assert compute_fingerprints(ANIMAL, REX) == {"1": hashlib.sha256(released_text.encode()).hexdigest()[:16]}


@pytest.mark.parametrize("field_name", [field.name for field in fields(TagSpec)])
def test_every_tag_field_is_hashed(field_name):
    changed_tag = replace(REX, **{field_name: 99})
    assert fingerprints._serialize_tag(changed_tag) != fingerprints._serialize_tag(REX)


def test_tag_change_affects_only_its_own_branch():
    old_fingerprints = compute_fingerprints(ANIMAL, REX, CAR)
    new_fingerprints = compute_fingerprints(ANIMAL, replace(REX, name="Fido"), CAR)
    assert new_fingerprints["1"] != old_fingerprints["1"]
    assert new_fingerprints["2"] == old_fingerprints["2"]


def test_tag_kind_is_derived_and_survives_a_rename():
    assert "kind" not in {field.name for field in fields(TagSpec)}
    assert replace(ANIMAL, name="creature").kind is TagKind.BUILTIN
    assert REX.kind is TagKind.CUSTOM
