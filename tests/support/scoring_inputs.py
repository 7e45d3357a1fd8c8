"""An untrained model with the real vocabulary, and zero-shot scoring of photos given as per-prompt logits."""

from dataclasses import replace
from pathlib import Path

import torch

from tagger_app import vocabulary
from tagger_app.worker import prompts
from tagger_app.worker.tag_set import build_tag_set
from tagger_app.worker_api import EncoderSpec, ModelSpec, TagSpec
from trainer.inference import hierarchy, zero_shot
from trainer.model_config import STANDARD_MODEL

_ENTRIES = vocabulary.load_entries()
TAG_IDS = {entry.name: tag_id for tag_id, entry in enumerate(_ENTRIES, 1)}  # by name
UNUSED_TAG_ID = len(TAG_IDS) + 1
BUILTIN_TAGS = tuple(
    TagSpec(TAG_IDS[entry.name], TAG_IDS.get(entry.parent), entry.name, builtin_name=entry.name)
    for entry in _ENTRIES
)
BUILTIN_MODEL = ModelSpec(
    EncoderSpec(Path(), Path()), embeddings_path=Path(), trained_directory=None, tags=BUILTIN_TAGS
)
UNMATCHED_LOGIT = -9.0


def replace_tag(model, tag_name, /, **fields):
    """Return a copy of `model` in which the tag called `tag_name` has the given `TagSpec` fields."""
    tags = tuple(replace(tag, **fields) if tag.name == tag_name else tag for tag in model.tags)
    return replace(model, tags=tags)


def predict_from_logits(logits_by_prompt, logits_by_region=None):
    """Return the zero-shot predictions of `BUILTIN_MODEL` for one photo, before the hierarchy is enforced.

    `logits_by_prompt` applies to every view of the photo. `logits_by_region` maps a region's index to further
    logits by prompt, which apply to that region only. Every other logit is `UNMATCHED_LOGIT`.
    """
    tags = build_tag_set(BUILTIN_MODEL)
    logits = torch.full((len(tags.all_prompt_embeddings), STANDARD_MODEL.view_count, 1), UNMATCHED_LOGIT)
    for prompt, logit in logits_by_prompt.items():
        logits[_find_prompt_rows(tags, prompt)] = logit
    for region_index, region_logits in (logits_by_region or {}).items():
        view_index = 1 + region_index  # view 0 is the whole image
        for prompt, logit in region_logits.items():
            logits[_find_prompt_rows(tags, prompt), view_index] = logit
    return zero_shot.score_tags(logits, tags)


def suggest_from_logits(logits_by_prompt, logits_by_region=None):
    """Return the names of the tags that are suggested for the photo given to `predict_from_logits`."""
    tags = build_tag_set(BUILTIN_MODEL)
    predictions = predict_from_logits(logits_by_prompt, logits_by_region)
    is_trained = torch.zeros(len(tags), dtype=torch.bool)
    margins = hierarchy.enforce_hierarchy(predictions.margins, tags, is_trained)[0].tolist()
    return {tag.name for tag, margin in zip(BUILTIN_TAGS, margins, strict=True) if margin > 0}


def _find_prompt_rows(tags, prompt):
    """Return a mask of the rows of `tags.all_prompt_embeddings` that hold `prompt`."""
    embedding = torch.from_numpy(prompts.load_bundled_embeddings()[prompt])
    is_prompt_row = (tags.all_prompt_embeddings == embedding).all(1)
    assert is_prompt_row.any(), f"no built-in tag uses the prompt {prompt!r}"
    return is_prompt_row
