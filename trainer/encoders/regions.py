"""Assigns tokens to the regions of an image by soft k-means.

Each region starts as a square of patches and then converges on one object. A fixed square would mix a small
object with its surroundings, and the surroundings would dominate its embedding.

A "view" is the whole image (view 0) or one region (view 1 + region index). A token represents one patch, or
several after merging. A register token holds global information about the image, not about its own patch.
"""

from math import log

import torch
from torch import Tensor
from torch.nn import functional as F

from trainer.model_config import ModelConfig

KMEANS_ITERATIONS = 3
ASSIGNMENT_LOGIT_SCALE = 10.0  # multiplies the cosine between a token and a region's centroid
OUTSIDE_SQUARE_PRIOR = 0.1  # a region's prior weight for a token outside its square; inside it is 1 more
REGISTER_WEIGHT = 0.4  # the number of patches that each register token counts as, in every region


def build_view_masks(config: ModelConfig) -> Tensor:
    """Return (patches, views): 1 where a patch lies in a view's square, else 0. Patches are row-major."""
    positions = torch.arange(config.grid_size, device="cpu")  # also while a tower is built on "meta"
    axis_masks = [
        (start <= positions) & (positions < start + config.region_size) for start in config.region_starts
    ]
    bands = torch.stack(axis_masks, 1).float()  # (grid_size, regions per axis)
    region_masks = torch.kron(bands, bands)  # every intersection of a row band and a column band
    return F.pad(region_masks, (1, 0), value=1)  # prepends view 0, which covers every patch


def compute_view_log_weights(token_values: Tensor, coverage: Tensor, register_count: int) -> Tensor:
    """Return (images, tokens, views): the log of how many patches each token counts as in each view.

    `token_values` is (images, tokens, width). `coverage` (images, tokens, views) counts each token's patches
    inside each view's square, and serves as both the initial assignment and the prior. The first
    `register_count` tokens are not clustered: every region gets them with `REGISTER_WEIGHT`.
    """
    token_values, coverage = token_values[:, register_count:].float(), coverage.float()
    patch_counts = coverage[:, register_count:, :1]
    mean_value = (patch_counts / patch_counts.sum(1, keepdim=True)).transpose(1, 2) @ token_values
    features = F.normalize(token_values - mean_value, dim=-1)

    assignments = coverage[:, register_count:, 1:] / patch_counts  # (images, tokens, regions)
    log_priors = (assignments + OUTSIDE_SQUARE_PRIOR).log()
    for _ in range(KMEANS_ITERATIONS):
        centroids = F.normalize(assignments.transpose(1, 2) @ features, dim=-1)
        logits = ASSIGNMENT_LOGIT_SCALE * features @ centroids.transpose(1, 2) + log_priors
        log_assignments = logits.log_softmax(-1)
        assignments = log_assignments.exp()

    region_log_weights = F.pad(
        log_assignments + patch_counts.log(), (0, 0, register_count, 0), value=log(REGISTER_WEIGHT)
    )
    whole_image_log_weights = coverage[..., :1].log()
    return torch.cat([whole_image_log_weights, region_log_weights], -1)
