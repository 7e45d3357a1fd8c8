"""Image augmentation, on a horizontal gradient."""

import pytest
import torch

from trainer.optim.augmentation import augment_images


@pytest.fixture
def gradient_image():
    """A batch of one image that goes from black on the left to white on the right."""
    return torch.linspace(0, 255, 16)[None, None, :, None].expand(1, 16, 16, 3)


def test_flip_mirrors_image(gradient_image):
    flip_only_noise = torch.tensor([[0, 0, 0, 0, 0, 0.5, 0.5]])
    assert augment_images(gradient_image, flip_only_noise).allclose(gradient_image.flip(2), atol=0.01)


def test_smallest_crop_keeps_three_quarters_of_width(gradient_image):
    top_left_crop_noise = torch.tensor([[1, 1, 0, 0, 1, 0.5, 0.5]])
    cropped_image = augment_images(gradient_image, top_left_crop_noise)
    assert cropped_image.min() < 3
    assert 180 < cropped_image.max() < 195
