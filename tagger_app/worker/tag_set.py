"""Builds what `trainer` scores with from the app's `ModelSpec`: the tag tensors and the trained head."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagger_app import vocabulary
from tagger_app.vocabulary import VocabularyEntry
from tagger_app.worker import prompts
from tagger_app.worker.encoders import embed_texts
from tagger_app.worker_api import EncoderSpec, ModelSpec, TagKind, TagSpec
from trainer.inference import name_filter
from trainer.inference.head import Head
from trainer.inference.tag_set import TagSet, VocabularyPriors
from trainer.model_config import STANDARD_MODEL
from trainer.retrain.serialization import load_head

# The model matches "our boat" to any boat. Only examples can identify the one that is meant.
POSSESSIVE_PATTERN = re.compile(r"(my|our)\s", re.IGNORECASE)
NO_PARENT = -1  # the parent column of a top-level tag


class _PromptTable(NamedTuple):
    """The embedded prompts of a set of tags. Both `_pairs` have shape (pairs, 2): tag column, prompt row."""

    primary_embeddings: Tensor  # (tags, width): each tag's first prompt; zeros for a heading
    extra_embeddings: Tensor  # (prompts, width): all other prompts, whose rows follow the primary ones
    extra_pairs: Tensor  # the tags' prompts after their first
    negative_pairs: Tensor
    text_page_rows: tuple[int, ...]  # the rows of `prompts.TEXT_PAGE_PROMPTS`


@lru_cache(maxsize=4)
def build_tag_set(model: ModelSpec) -> TagSet:
    """Return the tags of `model` as tensors, with one column per tag in the order of `model.tags`.

    A prompt that is neither bundled nor cached on disk loads the text tower.
    """
    tags = model.tags
    columns_by_id = {tag.id: column for column, tag in enumerate(tags)}
    parent_columns = [NO_PARENT if tag.parent_id is None else columns_by_id[tag.parent_id] for tag in tags]
    entries = [_resolve_entry(tag) for tag in tags]
    is_heading = [entry.is_heading for entry in entries]
    prompt_table = _build_prompt_table(entries, model.encoder)
    return TagSet(
        ids=tuple(columns_by_id),
        parent_columns=torch.tensor(parent_columns),
        prompt_embeddings=prompt_table.primary_embeddings,
        is_heading=torch.tensor(is_heading),
        is_muted=_propagate_muting(tags, parent_columns),
        adjustments=_propagate_adjustments(tags, parent_columns, is_heading),
        vocabulary_priors=_build_priors(tags, entries, prompt_table),
    )


@lru_cache(maxsize=2)
def load_trained_head(trained_directory: Path | None) -> Head | None:
    """Return the head saved in `trained_directory`, or None if the model is untrained."""
    return load_head(trained_directory) if trained_directory else None


def _is_in_vocabulary(tag: TagSpec) -> bool:
    """Return whether `tag` is built in. One that has left the vocabulary file is scored as a custom tag."""
    return tag.kind is TagKind.BUILTIN and tag.builtin_name in _load_builtin_entries()


def _resolve_entry(tag: TagSpec) -> VocabularyEntry:
    """Return the vocabulary entry that defines the prompts of `tag`.

    A custom tag gets an entry with only its name. A description replaces all prompts, negative ones included.
    """
    entry = _load_builtin_entries()[tag.builtin_name] if _is_in_vocabulary(tag) else VocabularyEntry(tag.name)
    if description := tag.description.strip():
        return VocabularyEntry(entry.name, prompts=(description,), is_exclusive=entry.is_exclusive)
    return entry


def _build_prompt_table(entries: Sequence[VocabularyEntry], encoder: EncoderSpec) -> _PromptTable:
    """Embed the prompts of `entries`, and record which rows belong to which tag."""
    primary_prompts = []  # "" for a heading
    extra_prompts, negative_prompts = [], []  # both hold (tag column, prompt)
    for column, entry in enumerate(entries):
        tag_prompts = prompts.get_prompts(entry)
        primary_prompts.append(tag_prompts[0] if tag_prompts else "")
        extra_prompts += [(column, prompt) for prompt in tag_prompts[1:]]
        negative_prompts += [(column, prompt) for prompt in entry.negative_prompts]

    # Scoring time is proportional to the number of rows, so tags that use the same prompt share its row.
    other_prompts = {prompt for _column, prompt in extra_prompts + negative_prompts}
    other_prompts.update(prompts.TEXT_PAGE_PROMPTS)
    all_prompts = primary_prompts + sorted(other_prompts - set(primary_prompts))
    rows_by_prompt = {prompt: row for row, prompt in enumerate(all_prompts)}
    embeddings = _stack_prompt_embeddings(all_prompts, encoder)

    def build_index_pairs(column_prompts: list[tuple[int, str]]) -> Tensor:
        pairs = [(column, rows_by_prompt[prompt]) for column, prompt in column_prompts]
        return torch.tensor(pairs, dtype=torch.long).view(-1, 2)

    return _PromptTable(
        primary_embeddings=embeddings[: len(entries)],
        extra_embeddings=embeddings[len(entries) :],
        extra_pairs=build_index_pairs(extra_prompts),
        negative_pairs=build_index_pairs(negative_prompts),
        text_page_rows=tuple(rows_by_prompt[prompt] for prompt in prompts.TEXT_PAGE_PROMPTS),
    )


def _stack_prompt_embeddings(all_prompts: list[str], encoder: EncoderSpec) -> Tensor:
    """Return the (prompts, width) embeddings of `all_prompts`, with zeros for an empty prompt."""
    embeddings_by_prompt = prompts.embed_prompts(
        filter(None, all_prompts), partial(embed_texts, encoder), prompts.load_bundled_embeddings()
    )
    embeddings_by_prompt[""] = np.zeros(STANDARD_MODEL.tower.width, np.float32)
    return torch.from_numpy(np.array([embeddings_by_prompt[prompt] for prompt in all_prompts]))


def _build_priors(
    tags: Sequence[TagSpec], entries: Sequence[VocabularyEntry], prompt_table: _PromptTable
) -> VocabularyPriors:
    """Collect the per-tag inputs of zero-shot scoring, other than each tag's primary prompt.

    Marks are inherited along the vocabulary file's hierarchy, wherever the user has moved a tag since.
    """
    is_cautious, requires_depiction = [], []
    for tag in tags:
        ancestry = _list_entry_and_ancestors(tag.builtin_name)
        is_cautious.append(any(entry.is_cautious for entry in ancestry))
        is_allowed_on_text_pages = not ancestry or any(entry.is_allowed_on_text_pages for entry in ancestry)
        requires_depiction.append(not is_allowed_on_text_pages)
    subtree_prompt_counts = _count_subtree_prompts()
    return VocabularyPriors(
        is_exclusive=torch.tensor([entry.is_exclusive for entry in entries]),
        is_cautious=torch.tensor(is_cautious),
        requires_depiction=torch.tensor(requires_depiction),
        subtree_prompt_counts=torch.tensor([float(subtree_prompt_counts[tag.builtin_name]) for tag in tags]),
        meaningless_name_scores=_score_meaningless_names(tags, prompt_table.primary_embeddings),
        extra_prompt_embeddings=prompt_table.extra_embeddings,
        extra_prompt_pairs=prompt_table.extra_pairs,
        negative_prompt_pairs=prompt_table.negative_pairs,
        page_prompt_rows=prompt_table.text_page_rows,
    )


def _score_meaningless_names(tags: Sequence[TagSpec], primary_embeddings: Tensor) -> Tensor:
    """Return a (tags,) score from 0 to 1 that a tag's name, like "Rex", describes no appearance.

    Only a custom tag without a description can score above 0.
    """
    name_only_columns = [
        column
        for column, tag in enumerate(tags)
        if not _is_in_vocabulary(tag) and not tag.description.strip()
    ]
    scores = torch.zeros(len(tags))
    scores[name_only_columns] = name_filter.score_meaningless_names(
        primary_embeddings[name_only_columns],
        prompts.load_reference_embeddings(),
        prompts.load_meaningless_name_embeddings(),
    )
    possessive_columns = [
        column for column in name_only_columns if POSSESSIVE_PATTERN.match(tags[column].name)
    ]
    scores[possessive_columns] = 1
    return scores


def _propagate_muting(tags: Sequence[TagSpec], parent_columns: list[int]) -> Tensor:
    """Return a (tags,) mask of the muted tags and all of their descendants."""
    is_muted: list[bool] = []
    for tag, parent_column in zip(tags, parent_columns, strict=True):
        is_parent_muted = parent_column != NO_PARENT and is_muted[parent_column]
        is_muted.append(tag.is_muted or is_parent_muted)
    return torch.tensor(is_muted)


def _propagate_adjustments(
    tags: Sequence[TagSpec], parent_columns: list[int], is_heading: list[bool]
) -> Tensor:
    """Return each tag's threshold adjustment plus those of the headings above it, with shape (tags,).

    A heading has no threshold of its own, so its adjustment applies to its descendants.
    """
    adjustments: list[float] = []
    adjustments_for_children: list[float] = []
    for column, (tag, parent_column) in enumerate(zip(tags, parent_columns, strict=True)):
        inherited = 0.0 if parent_column == NO_PARENT else adjustments_for_children[parent_column]
        adjustment = inherited + tag.adjustment
        adjustments.append(adjustment)
        adjustments_for_children.append(adjustment if is_heading[column] else inherited)
    return torch.tensor(adjustments)


def _list_entry_and_ancestors(builtin_name: str | None) -> list[VocabularyEntry]:
    """Return a built-in tag's entry followed by its ancestors' entries; an empty list for a custom tag."""
    entry = _load_builtin_entries().get(builtin_name)
    return [entry, *_list_entry_and_ancestors(entry.parent)] if entry else []


@cache
def _load_builtin_entries() -> dict[str | None, VocabularyEntry]:
    """Return the vocabulary's entries by name, parents before their children."""
    return {entry.name: entry for entry in vocabulary.load_entries()}


@cache
def _count_subtree_prompts() -> Counter[str | None]:
    """Count the prompts of each built-in tag and its descendants, by tag name.

    The counts come from the vocabulary file, so that custom tags never move a built-in tag's threshold.
    """
    counts: Counter[str | None] = Counter()
    for entry in reversed(_load_builtin_entries().values()):  # children before their parents
        counts[entry.name] += len(prompts.get_prompts(entry))
        if entry.parent:
            counts[entry.parent] += counts[entry.name]
    return counts
