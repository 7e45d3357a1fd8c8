"""The tags of one catalog, as tensors."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor


def _create_empty_pairs() -> Tensor:
    return torch.zeros(0, 2, dtype=torch.long)


@dataclass(frozen=True)
class VocabularyPriors:
    """What the built-in vocabulary specifies about each tag, beyond its first prompt."""

    is_exclusive: Tensor  # (tags,) bool: its children are competing names for one object
    is_cautious: Tensor  # (tags,) bool: its typical setting alone tends to cause false positives
    requires_depiction: Tensor  # (tags,) bool: its name printed on a page does not count as a match
    subtree_prompt_counts: Tensor  # (tags,): its prompts plus its descendants'; 0 for a custom tag
    meaningless_name_scores: Tensor  # (tags,) from 0 to 1: how certainly its name describes nothing visible
    extra_prompt_embeddings: Tensor  # (prompts, width), of unit length: all but the tags' first prompts
    # Both are (pairs, 2): a tag's column, and a row of `TagSet.all_prompt_embeddings`. An extra prompt
    # describes another appearance of the tag. A negative prompt describes something that is confused with it.
    extra_prompt_pairs: Tensor = field(default_factory=_create_empty_pairs)
    negative_prompt_pairs: Tensor = field(default_factory=_create_empty_pairs)
    page_prompt_rows: tuple[int, ...] = ()  # the rows of `all_prompt_embeddings` that describe a page of text


@dataclass(frozen=True)
class TagSet:
    """A tag hierarchy with its prompts. A tag's column is its index in `ids`."""

    ids: tuple[int, ...]  # parents precede their children
    parent_columns: Tensor  # (tags,), -1 for a top-level tag
    prompt_embeddings: Tensor  # (tags, width): the unit embedding of its first prompt; zeros for a heading
    is_heading: Tensor  # (tags,) bool: it only groups other tags
    is_muted: Tensor  # (tags,) bool, also true for the descendants of a muted tag
    adjustments: Tensor  # (tags,): the user's offset to the margin, on the display scale
    vocabulary_priors: VocabularyPriors | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def columns_by_id(self) -> dict[int, int]:
        return {tag_id: column for column, tag_id in enumerate(self.ids)}

    @cached_property
    def columns_by_depth(self) -> list[Tensor]:
        """The columns of the tags at depth 1, 2 and so on. Top-level tags, at depth 0, are left out."""
        depths: list[int] = []
        for parent_column in self.parent_columns.tolist():
            depths.append(0 if parent_column < 0 else depths[parent_column] + 1)
        depth_tensor = torch.tensor(depths)
        return [(depth_tensor == depth).nonzero()[:, 0] for depth in range(1, max(depths, default=0) + 1)]

    @cached_property
    def priors(self) -> VocabularyPriors:
        """`vocabulary_priors`, or neutral priors if there are none."""
        if self.vocabulary_priors:
            return self.vocabulary_priors
        zeros = torch.zeros(len(self))
        return VocabularyPriors(
            is_exclusive=zeros.bool(),
            is_cautious=zeros.bool(),
            requires_depiction=zeros.bool(),
            subtree_prompt_counts=zeros,
            meaningless_name_scores=zeros,
            extra_prompt_embeddings=self.prompt_embeddings[:0],
        )

    @cached_property
    def all_prompt_embeddings(self) -> Tensor:
        """(prompts, width): each tag's first prompt in column order, followed by the extra prompts."""
        return torch.cat([self.prompt_embeddings, self.priors.extra_prompt_embeddings])

    @cached_property
    def is_exclusive_child(self) -> Tensor:
        """(tags,) bool: its parent is exclusive, so it competes with its siblings."""
        return (self.parent_columns >= 0) & self.priors.is_exclusive[self.parent_columns]

    @cached_property
    def is_variety(self) -> Tensor:
        """(tags,) bool: an exclusive child whose parent is a valid fallback, as "dog" is for a breed."""
        return self.is_exclusive_child & ~self.is_heading[self.parent_columns]

    @cached_property
    def is_heading_with_children(self) -> Tensor:
        """(tags,) bool: a heading that is the parent of some tag."""
        return self.is_heading & torch.isin(torch.arange(len(self)), self.parent_columns)

    @cached_property
    def is_specific(self) -> Tensor:
        """(tags,) bool: it has an ancestor that is not a heading."""
        is_specific = torch.zeros(len(self), dtype=torch.bool)
        for columns in self.columns_by_depth:
            is_specific[columns] = (is_specific | ~self.is_heading)[self.parent_columns[columns]]
        return is_specific
