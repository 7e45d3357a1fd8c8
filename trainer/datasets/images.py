"""Decodes image files into the square pixel tensors that a backbone takes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import torch
from PIL import Image, ImageOps
from torch import Tensor

from trainer.errors import TrainerError

pillow_heif.register_heif_opener()


def load_pixels(paths: Sequence[Path], image_size: int) -> Tensor:
    """Decode `paths` in parallel into a (photos, image_size, image_size, 3) uint8 tensor.

    Images are resized without keeping their aspect ratio, because a crop could remove a labeled object.
    Raises `TrainerError` if a file cannot be decoded.
    """
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = list(pool.map(partial(_load_image, image_size=image_size), paths))
    return torch.from_numpy(np.stack(images))


def _load_image(path: Path, image_size: int) -> np.ndarray:
    """Return the image at `path` as a square RGB array, with its EXIF orientation applied."""
    try:
        with Image.open(path) as stored_image:
            stored_image.draft("RGB", (2 * image_size, 2 * image_size))  # decodes a JPEG at reduced scale
            image = ImageOps.exif_transpose(stored_image)
            if image.mode.startswith("I;16"):  # `convert` would clip 16-bit values to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB").resize((image_size, image_size), Image.Resampling.BILINEAR)
            return np.asarray(image)
    except (OSError, EOFError, RuntimeError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TrainerError(f"The image {path} cannot be read: {error}") from error
