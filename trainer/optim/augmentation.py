"""Batched image augmentation, on the device that holds the images."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

# The columns of `noise`, by the parameter that they control.
_CROP_SIZE_COLUMNS = slice(0, 2)  # x, y
_CROP_OFFSET_COLUMNS = slice(2, 4)  # x, y
FLIP_COLUMN = 4  # a value below 0.5 flips the image horizontally
_TONE_COLUMNS = slice(5, 7)  # brightness, contrast

_MIN_CROP_FRACTION = 0.75  # of each side; a smaller crop would often remove a labeled object
_MAX_TONE_CHANGE = 0.2  # brightness and contrast are scaled by 1 plus or minus at most this


def augment_images(pixels: Tensor, noise: Tensor) -> Tensor:
    """Return the images randomly cropped, flipped, and changed in brightness and contrast.

    `pixels` is (photos, size, size, 3), from 0 to 255, and the result is float32 of the same shape and range.
    `noise` is (photos, 7 or more), uniform in [0, 1), and is the only source of randomness.
    """
    # Half precision is too coarse for the sampling coordinates.
    with torch.autocast(pixels.device.type, enabled=False):
        noise = noise.to(pixels.device)
        images = pixels.permute(0, 3, 1, 2).float()
        images = _adjust_tone(_crop_and_flip(images, noise), noise)
        return images.permute(0, 2, 3, 1)


def _crop_and_flip(images: Tensor, noise: Tensor) -> Tensor:
    """Resample a crop of each (photos, 3, size, size) image to full size, mirrored with probability 0.5."""
    scales = 1 - (1 - _MIN_CROP_FRACTION) * noise[:, _CROP_SIZE_COLUMNS]
    offsets = (1 - scales) * (2 * noise[:, _CROP_OFFSET_COLUMNS] - 1)
    scales[:, 0] *= torch.where(noise[:, FLIP_COLUMN] < 0.5, -1, 1)
    affine_matrices = torch.cat([scales.diag_embed(), offsets[..., None]], 2)
    grid = affine_grid(affine_matrices, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _adjust_tone(images: Tensor, noise: Tensor) -> Tensor:
    """Scale the contrast and then the brightness of each (photos, 3, size, size) image."""
    factors = 1 + _MAX_TONE_CHANGE * (2 * noise[:, _TONE_COLUMNS, None, None, None] - 1)
    brightness, contrast = factors.unbind(1)
    mean_levels = images.mean((1, 2, 3), keepdim=True)
    return (brightness * mean_levels.lerp(images, contrast)).clamp(0, 255)
