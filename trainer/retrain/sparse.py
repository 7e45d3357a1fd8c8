"""Scores a sparse subset of (photo, tag) pairs, with gradients, without computing the dense product."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")


class SparseEntries:
    """The true entries of a (photos, tags) mask, ordered by photo. Each reads one row of a feature matrix."""

    def __init__(self, mask: Tensor, features: Tensor, feature_rows: Tensor) -> None:
        """`feature_rows` (photos, tags) gives each entry's row of (rows, width) `features`.

        All the rows of one photo must precede those of the next photo.
        """
        self.features = features
        photo_indices, tag_indices = mask.nonzero().T
        row_order = feature_rows[photo_indices, tag_indices].argsort(stable=True)
        self.photo_indices, self.tag_indices = photo_indices[row_order], tag_indices[row_order]
        entry_rows = feature_rows[self.photo_indices, self.tag_indices]
        tag_count = mask.shape[1]

        # For the forward pass: the (feature rows, tags) sparsity pattern, in CSR format.
        row_offsets = torch.searchsorted(entry_rows, torch.arange(len(features) + 1))
        self.pattern = torch.sparse_csr_tensor(
            row_offsets, self.tag_indices, torch.zeros(len(entry_rows)), size=(len(features), tag_count)
        )

        # For the backward pass: the same entries, sorted by tag.
        self.tag_order = self.tag_indices.argsort(stable=True)
        self.rows_in_tag_order = entry_rows[self.tag_order]
        self.tag_offsets = torch.searchsorted(self.tag_indices[self.tag_order], torch.arange(tag_count))

        # For `pad_by_photo`: each entry's flat index in the padded matrix.
        _, padded_rows, entry_counts = self.photo_indices.unique_consecutive(
            return_inverse=True, return_counts=True
        )
        self._padded_shape = (len(entry_counts), int(entry_counts.max()))
        first_entries = entry_counts.cumsum(0) - entry_counts
        padded_columns = torch.arange(len(padded_rows)) - first_entries[padded_rows]
        self._padded_indices = padded_rows * self._padded_shape[1] + padded_columns

    def gather_values(self, matrix: Tensor) -> Tensor:
        """Return the (entries,) values of a dense (photos, tags) `matrix`."""
        return matrix[self.photo_indices, self.tag_indices]

    def pad_by_photo(self, values: Tensor) -> Tensor:
        """Arrange (entries,) `values` in one row for each photo that has entries, padded with zeros."""
        flat_values = values.new_zeros(self._padded_shape).flatten()
        return flat_values.index_copy(0, self._padded_indices, values).view(self._padded_shape)

    def compute_dot_products(self, weights: Tensor) -> Tensor:
        """Return (entries,): each entry's feature row times its tag's row of (tags, width) `weights`."""
        return _SampledMatmul.apply(weights, self)


class _SampledMatmul(torch.autograd.Function):
    """Computes `entries.features @ weights.T` at the entries only. It is differentiable in `weights`."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, entries: SparseEntries) -> Tensor:
        ctx.entries = entries
        return torch.sparse.sampled_addmm(entries.pattern, entries.features, weights.T).values()

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        """Sum each tag's feature rows, weighted by the gradients of its entries."""
        entries: SparseEntries = ctx.entries
        weight_gradient = embedding_bag(
            entries.rows_in_tag_order,
            entries.features,
            entries.tag_offsets,
            mode="sum",
            per_sample_weights=output_gradient[entries.tag_order],
        )
        return weight_gradient, None
