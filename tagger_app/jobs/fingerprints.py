"""Fingerprints of the tag tree's top-level branches, which show whose stored predictions are outdated.

A tag's predictions depend on the tags of its own top-level branch and on no others.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from tagger_app import vocabulary
from tagger_app.catalog.models.predictions import BranchFingerprints
from tagger_app.worker_api import TagSpec

RULES_VERSION = 3  # increment it when a change to the scoring code outdates stored predictions

type TagsByBranch = dict[str, list[TagSpec]]  # keyed by the top-level tag's id, as a JSON object key


def group_tags_by_branch(tags: Sequence[TagSpec]) -> TagsByBranch:
    """Group `tags`, which lists parents before their children, by their top-level ancestor."""
    top_level_ids_by_tag: dict[int, int] = {}
    tags_by_branch = defaultdict(list)
    for tag in tags:
        top_level_id = top_level_ids_by_tag[tag.parent_id] if tag.parent_id else tag.id
        top_level_ids_by_tag[tag.id] = top_level_id
        tags_by_branch[str(top_level_id)].append(tag)
    return tags_by_branch


def compute_branch_fingerprints(tags_by_branch: TagsByBranch) -> BranchFingerprints:
    """Hash each branch's tags together with the versions of the scoring rules and the vocabulary.

    Catalogs store the fingerprints, so any change to the hashed text rescores every catalog.
    """
    versions_text = f"({RULES_VERSION}, {vocabulary.compute_fingerprint()!r})"
    fingerprints = {}
    for branch, tags in tags_by_branch.items():
        tags_text = ", ".join(map(_serialize_tag, tags))
        branch_text = f"({versions_text}, [{tags_text}])"
        fingerprints[branch] = hashlib.sha256(branch_text.encode()).hexdigest()[:16]
    return fingerprints


def _serialize_tag(tag: TagSpec) -> str:
    """Return the text that is hashed for `tag`. Its labels are frozen, whatever the fields are named."""
    return (
        f"TagSpec(id={tag.id!r}, parent_id={tag.parent_id!r}, name={tag.name!r}, "
        f"builtin={tag.builtin_name!r}, description={tag.description!r}, "
        f"muted={tag.is_muted!r}, adjustment={tag.adjustment!r})"
    )
