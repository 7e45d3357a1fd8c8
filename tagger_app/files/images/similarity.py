"""Decides whether two files with different pixels show the same shot, by comparing tiny grayscale copies."""

from functools import cache
from typing import Protocol

import numpy as np
from PIL import Image

_SIGNATURE_SIZE = 24  # the side of a signature, in pixels
_GRID_SIZE = 12  # the side to which each crop of a signature is resampled for comparison
_MAX_CAPTURE_GAP_SECONDS = 2  # a phone can give the RAW and the JPEG of one shot slightly different times
_MIN_CROP_FRACTION = 0.4  # of each side
_MIN_GRAY_RANGE = 4  # a signature that spans fewer gray levels is blank
# Thresholds on the correlation of gradients. Unrelated photos score about 0.45, and rarely reach 0.6.
_MIN_CORRELATION_WITH_CAPTURE_TIME = 0.65
_MIN_CORRELATION_WITHOUT_CAPTURE_TIME = 0.8


class Shot(Protocol):
    """The attributes that are compared. An `ImageInfo` and a row of `expressions.SHOT_COLUMNS` have them."""

    @property
    def image_hash(self) -> str: ...
    @property
    def signature(self) -> bytes: ...
    @property
    def taken_at(self) -> float | None: ...
    @property
    def camera(self) -> str | None: ...


def compute_signature(image: Image.Image) -> bytes:
    """Return the pixels of `image`, reduced to a tiny 8-bit grayscale square."""
    return image.convert("L").resize((_SIGNATURE_SIZE, _SIGNATURE_SIZE), Image.Resampling.BOX).tobytes()


def is_same_shot(first: Shot, second: Shot) -> bool:
    """Return whether two images are edits (exposure, size, rotation, crop) of one shot, or its RAW and JPEG.

    The thresholds assume that the two files already share a name. Equal capture times do not suffice,
    because a camera whose clock was never set gives all its photos the same time.
    """
    if first.camera and second.camera and first.camera.casefold() != second.camera.casefold():
        return False
    first_pixels, second_pixels = (_unpack_signature(shot.signature)[0] for shot in (first, second))
    is_either_blank = bool(min(np.ptp(first_pixels), np.ptp(second_pixels)) < _MIN_GRAY_RANGE)
    if first.taken_at is None or second.taken_at is None:
        if is_either_blank:
            return False
        return _is_similar(first_pixels, second_pixels, _MIN_CORRELATION_WITHOUT_CAPTURE_TIME)
    if abs(first.taken_at - second.taken_at) > _MAX_CAPTURE_GAP_SECONDS:
        return False
    return is_either_blank or _is_similar(first_pixels, second_pixels, _MIN_CORRELATION_WITH_CAPTURE_TIME)


def has_similar_frames(first: Shot, second: Shot) -> bool | None:
    """Return whether the frames sampled after the first are alike, or None if either image has none."""
    first_frames, second_frames = (_unpack_signature(shot.signature)[1:] for shot in (first, second))
    if not len(first_frames) or not len(second_frames):
        return None
    return len(first_frames) == len(second_frames) and all(
        np.array_equal(frame, other) or _is_similar(frame, other, _MIN_CORRELATION_WITH_CAPTURE_TIME)
        for frame, other in zip(first_frames, second_frames, strict=True)
    )


def _unpack_signature(signature: bytes) -> np.ndarray:
    """Return the frames of `signature` as a uint8 array of shape (frames, height, width)."""
    return np.frombuffer(signature, np.uint8).reshape(-1, _SIGNATURE_SIZE, _SIGNATURE_SIZE)


def _is_similar(first: np.ndarray, second: np.ndarray, min_correlation: float) -> bool:
    """Return whether two signatures reach `min_correlation` under some rotation, reflection and crop."""
    crop_matrices = _build_crop_matrices()
    # Most pairs match uncropped, which avoids the slow search over all crops.
    if _compute_max_correlation(first, second, crop_matrices[:1]) >= min_correlation:
        return True
    return _compute_max_correlation(first, second, crop_matrices) >= min_correlation


def _compute_max_correlation(first: np.ndarray, second: np.ndarray, crop_matrices: np.ndarray) -> float:
    """Return the highest correlation of either signature, in any orientation, with a crop of the other.

    Each crop applies one of `crop_matrices` to the rows and one to the columns.
    """
    uncropped_matrix = crop_matrices[0]
    max_correlation = 0.0
    for original, edited in ((first, second), (second, first)):
        crops = (crop_matrices @ original)[:, None] @ crop_matrices.transpose(0, 2, 1)
        grid = uncropped_matrix @ edited @ uncropped_matrix.T
        orientations = np.stack([np.rot90(reflection, i) for reflection in (grid, grid.T) for i in range(4)])
        correlations = _compute_gradient_features(crops) @ _compute_gradient_features(orientations).T
        max_correlation = max(max_correlation, float(correlations.max()))
    return max_correlation


@cache
def _build_crop_matrices() -> np.ndarray:
    """Return matrices that each crop one axis of a signature and resample it to the grid by area averaging.

    The shape is (crops, _GRID_SIZE, _SIGNATURE_SIZE). The first matrix covers the whole axis.
    """
    max_removed_count = round(_SIGNATURE_SIZE * (1 - _MIN_CROP_FRACTION))
    cell_boundaries = np.array(  # (crops, _GRID_SIZE + 1), in pixels
        [
            np.linspace(start, start + _SIGNATURE_SIZE - removed_count, _GRID_SIZE + 1)
            for removed_count in range(max_removed_count + 1)
            for start in range(removed_count + 1)
        ]
    )
    # The fraction of each pixel that lies before each boundary.
    coverage = (cell_boundaries[..., None] - np.arange(_SIGNATURE_SIZE)).clip(0, 1)
    weights = np.diff(coverage, axis=1)
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


def _compute_gradient_features(grids: np.ndarray) -> np.ndarray:
    """Return one centered unit vector of horizontal and vertical differences for each grid in `grids`.

    `grids` has the shape (..., _GRID_SIZE, _GRID_SIZE); the leading axes are flattened.
    """
    difference_count = _GRID_SIZE * (_GRID_SIZE - 1)
    gradients = np.concatenate(
        [np.diff(grids, axis=axis).reshape(-1, difference_count) for axis in (-1, -2)], axis=1
    )
    gradients /= np.sqrt(np.abs(gradients) + 1)  # so that one strong edge, such as a horizon, cannot dominate
    gradients -= gradients.mean(axis=1, keepdims=True)
    return gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-6)
