"""Zero-shot prediction takes its dimensions from the embeddings."""

import pytest
import torch

from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.predictor import predict_tags
from trainer.inference.tag_set import TagSet


@pytest.mark.parametrize("region_count", [1, 4, 9, 25])
def test_best_region_is_found_for_any_region_count(region_count):
    subject, background = torch.eye(2)
    tags = TagSet(
        ids=(1,),
        parent_columns=torch.tensor([-1]),
        prompt_embeddings=subject[None],
        is_heading=torch.tensor([False]),
        is_muted=torch.tensor([False]),
        adjustments=torch.zeros(1),
    )
    # Photo i shows the subject in region i only.
    embeddings = background.repeat(region_count, 1 + region_count, 1)
    photo_indices = torch.arange(region_count)
    embeddings[photo_indices, 1 + photo_indices] = subject
    photos = PhotoEmbeddings.from_embeddings(embeddings, reference_embeddings=torch.eye(2))
    assert torch.equal(predict_tags(photos, tags, head=None).region_indices[:, 0], photo_indices)
