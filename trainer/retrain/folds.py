"""Grouped cross-validation: near-duplicates and bursts share a fold, so that none leaks into its test set."""

import torch
from torch import Tensor

# Similarities are cosines between whole-image embeddings.
DUPLICATE_SIMILARITY = 0.96
BURST_SIMILARITY = 0.8
MAX_BURST_GAP_SECONDS = 60.0
ROWS_PER_BATCH = 1024
HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash


def group_near_duplicates(embeddings: Tensor, taken_at: Tensor) -> Tensor:
    """Return (photos,): the first row of each photo's group of near-duplicates and burst shots.

    `embeddings` is (photos, width), of unit length. `taken_at` is (photos,) in seconds, NaN if unknown.
    """
    edge_batches = []
    for rows in torch.arange(len(embeddings)).split(ROWS_PER_BATCH):
        similarities = embeddings[rows] @ embeddings.T
        batch_rows, other_rows = (similarities > BURST_SIMILARITY).nonzero().T
        is_burst = (taken_at[rows[batch_rows]] - taken_at[other_rows]).abs() <= MAX_BURST_GAP_SECONDS
        is_duplicate = similarities[batch_rows, other_rows] > DUPLICATE_SIMILARITY
        edge_batches.append(torch.stack([rows[batch_rows], other_rows])[:, is_burst | is_duplicate])
    return _label_connected_components(torch.cat(edge_batches, 1), len(embeddings))


def assign_folds(group_ids: Tensor, fold_count: int) -> Tensor:
    """Return (photos,) fold indices. Each is a hash of the group id alone, so it is stable across runs."""
    return ((group_ids * HASH_MULTIPLIER) >> 16) % fold_count


def _label_connected_components(edges: Tensor, node_count: int) -> Tensor:
    """Return the lowest node of each node's component. `edges` (2, edges) lists both directions."""
    sources, targets = edges
    labels = torch.arange(node_count)
    while True:
        lowest_neighbor_labels = labels.scatter_reduce(0, sources, labels[targets], "amin")
        if torch.equal(labels, lowest_neighbor_labels):
            return labels
        labels = lowest_neighbor_labels[lowest_neighbor_labels]  # pointer jumping
