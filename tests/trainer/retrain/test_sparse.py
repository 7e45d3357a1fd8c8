"""Sparse scoring, checked against the dense computation."""

import torch

from trainer.retrain.sparse import SparseEntries


def test_sparse_scores_and_gradients_equal_dense_ones():
    torch.manual_seed(0)
    photo_count, tag_count, rows_per_photo, width = 6, 5, 3, 8
    features = torch.randn(photo_count * rows_per_photo, width)
    weights = torch.randn(tag_count, width, requires_grad=True)
    mask = torch.rand(photo_count, tag_count) < 0.5
    mask[2], mask[:, 4] = False, False  # a photo and a tag without entries
    first_rows = rows_per_photo * torch.arange(photo_count)[:, None]
    feature_rows = first_rows + torch.randint(rows_per_photo, mask.shape)

    entries = SparseEntries(mask, features, feature_rows)
    sparse_scores = entries.pad_by_photo(entries.compute_dot_products(weights))
    dense_scores = (features[feature_rows] * weights).sum(-1) * mask
    assert torch.allclose(sparse_scores.sum(1), dense_scores.sum(1)[mask.any(1)], atol=1e-5)

    (sparse_gradient,) = torch.autograd.grad(sparse_scores.square().sum(), weights)
    (dense_gradient,) = torch.autograd.grad(dense_scores.square().sum(), weights)
    assert torch.allclose(sparse_gradient, dense_gradient, atol=1e-4)
