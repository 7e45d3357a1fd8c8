"""Makes predictions consistent with the tag hierarchy.

A margin is a tag's score minus its threshold. A heading is a tag that only groups other tags.
"""

import torch
from torch import Tensor

from trainer.inference.tag_set import TagSet


def enforce_hierarchy(margins: Tensor, tags: TagSet, can_lift_ancestors: Tensor) -> Tensor:
    """Adjust (photos, tags) `margins` so that no tag's margin exceeds that of an ancestor.

    A tag in `can_lift_ancestors` (tags,), such as a trained one, raises its ancestors to its own margin.
    Any other tag is capped by its ancestors. A heading caps nothing, and takes its highest child margin.
    """
    is_heading = tags.is_heading_with_children[:, None]
    margins_by_tag = margins.T.contiguous()
    lifting_margins = margins_by_tag.masked_fill(~can_lift_ancestors[:, None], -torch.inf)
    lower_bounds = propagate_max_to_ancestors(lifting_margins, tags)
    capped_margins = margins_by_tag.maximum(lower_bounds).masked_fill_(is_heading, torch.inf)
    for columns in tags.columns_by_depth:
        parent_margins = capped_margins[tags.parent_columns[columns]]
        capped_margins[columns] = capped_margins[columns].minimum(parent_margins)
    return propagate_max_to_ancestors(torch.where(is_heading, lower_bounds, capped_margins), tags).T


def propagate_max_to_ancestors(values: Tensor, tags: TagSet) -> Tensor:
    """Set each row of (tags, ...) `values` to the maximum over that tag's subtree, in place. Returns it."""
    for columns in reversed(tags.columns_by_depth):
        scatter_row_max(values, tags.parent_columns[columns], values[columns])
    return values


def scatter_row_max(target: Tensor, rows: Tensor, source: Tensor) -> Tensor:
    """Set `target[rows] = max(target[rows], source)` in place, and return `target`. `rows` may repeat."""
    trailing_dimensions = (1,) * (source.dim() - 1)
    index = rows.view(-1, *trailing_dimensions).expand_as(source)
    return target.scatter_reduce_(0, index, source, "amax")
