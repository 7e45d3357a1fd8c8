"""Decides whether the new image at a path is an edit of the old one, by comparing their thumbnails.

Signatures are too coarse for this: all screenshots of one window, or scans of one form, have nearly the same.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from tagger_app.files.images.alignment import AlignedPair, iter_aligned_pairs, match_histogram, resample_image
from tagger_app.files.images.similarity import Shot, has_similar_frames, is_same_shot
from tagger_app.files.types import FRAME_HASH_LENGTH

# `benchmarks/accuracy/same_shot.py` measures the error rates that these constants give.
_CELL_SIZE = 4  # in thumbnail pixels; details are compared cell by cell
_MIN_DETAIL_GRADIENT = 1.5  # in gray levels per pixel; JPEG noise stays below this
_MIN_CELL_SIMILARITY = 0.4  # 1 for equal gradients, and 0 for unrelated ones
_MIN_DETAILED_CELL_COUNT = 20  # fewer say nothing about an image
_BACKGROUND_GRAY_RANGE = 16
_MIN_BACKGROUND_FRACTION = 0.45  # of a flat image, such as a screenshot or a document
# The fraction of the detailed cells that may differ.
_MAX_PHOTO_MISMATCH = 0.25  # allows for retouching or a caption
_MAX_CROPPED_FLAT_MISMATCH = 0.03  # small text aliases differently after a crop
_MAX_FLAT_MISMATCH = 0.003  # less than one changed line of text
_MAX_SAME_LAYOUT_MISMATCH = 0.7  # misaligned images differ in more
_MAX_NOISY_CELL_COUNT = 2  # may differ in any image


class _Comparison(NamedTuple):
    """How many cells of two aligned images have details, and in how many of those they differ."""

    mismatch_count: int
    detailed_count: int


def is_edited_version(previous: Shot, current: Shot, previous_thumbnail: bytes, thumbnail: bytes) -> bool:
    """Return whether `current` is `previous` cropped, rotated, toned, resized or saved again.

    The two must have had the same path. If `previous_thumbnail` is empty or damaged, only the signatures
    are compared, which never suffices for a flat image.
    """
    if previous.camera and current.camera and previous.camera.casefold() != current.camera.casefold():
        return False
    is_same_time = previous.taken_at is not None and previous.taken_at == current.taken_at
    if not is_same_time and previous.taken_at is not None and current.taken_at is not None:
        return False
    if previous.image_hash[:FRAME_HASH_LENGTH] == current.image_hash[:FRAME_HASH_LENGTH]:
        # Any edit of the images would have changed the first frame, so only a lossless re-save is left.
        return previous.signature == current.signature and has_similar_frames(previous, current) is True
    if has_similar_frames(previous, current) is False:
        return False

    pixels = _decode_thumbnail(thumbnail)
    try:
        previous_pixels = _decode_thumbnail(previous_thumbnail)
    except OSError:
        return not _is_flat(pixels) and is_same_shot(previous, current)
    is_flat = _is_flat(previous_pixels) or _is_flat(pixels)
    if is_same_time and not is_flat and is_same_shot(previous, current):
        return True
    is_photo = not is_flat or (is_same_time and bool(current.camera))
    for pair in iter_aligned_pairs(previous_pixels, pixels):
        mismatch_count, detailed_count = _compare_details(pair)
        if detailed_count < _MIN_DETAILED_CELL_COUNT:
            if not pair.is_cropped and not mismatch_count:  # blurred or blank
                return is_same_shot(previous, current)
        elif mismatch_count <= _MAX_NOISY_CELL_COUNT + detailed_count * _get_max_mismatch(pair, is_photo):
            return True
        elif not pair.is_cropped and mismatch_count < detailed_count * _MAX_SAME_LAYOUT_MISMATCH:
            return False  # other content in the same layout, which no crop can explain
    return False


def _decode_thumbnail(thumbnail: bytes) -> np.ndarray:
    """Return the gray levels of a JPEG `thumbnail`. Raises `OSError` if it is damaged."""
    return np.asarray(Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("L"), np.float32)


def _is_flat(pixels: np.ndarray) -> bool:
    """Return whether a background of one shade fills much of the image."""
    histogram = np.bincount(pixels.astype(np.uint8).ravel())
    background_count = np.convolve(histogram, np.ones(_BACKGROUND_GRAY_RANGE)).max()
    return bool(background_count >= _MIN_BACKGROUND_FRACTION * pixels.size)


def _get_max_mismatch(pair: AlignedPair, is_photo: bool) -> float:
    """Return the fraction of the detailed cells that may differ between an image and its edit."""
    if is_photo:
        return _MAX_PHOTO_MISMATCH
    return _MAX_CROPPED_FLAT_MISMATCH if pair.is_cropped else _MAX_FLAT_MISMATCH


def _compare_details(pair: AlignedPair) -> _Comparison:
    """Compare the images after undoing a tone curve. Either may be the one whose highlights are clipped."""
    comparisons = [
        _compare_gradients(match_tones(first, second), second)
        for first, second in ((pair.original, pair.edited), (pair.edited, pair.original))
        for match_tones in (match_histogram, _match_background_tones)
    ]
    return min(comparisons, key=lambda result: (result.mismatch_count + 1) / (result.detailed_count + 1))


def _match_background_tones(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `image` with the tone curve that gives its smooth areas their gray levels in `reference`.

    Unlike matching the whole histogram, this can merge a pale panel into white and keep the text on it.
    """
    is_smooth = np.hypot(*np.gradient(image)) + np.hypot(*np.gradient(reference)) < _MIN_DETAIL_GRADIENT
    levels, reference_levels = (
        np.sort(np.append(array[is_smooth], [0, 255])) for array in (image, reference)
    )
    return np.interp(image, levels, reference_levels).astype(np.float32)


def _compare_gradients(first: np.ndarray, second: np.ndarray) -> _Comparison:
    """Compare each cell along each axis separately: any two lines of text look alike along the vertical."""
    grid_shape = tuple(max(1, side // _CELL_SIZE) for side in first.shape)
    is_detailed, is_mismatched = np.zeros((2, *grid_shape), bool)
    for first_slopes, second_slopes in zip(np.gradient(first), np.gradient(second), strict=True):
        energy = resample_image((first_slopes**2 + second_slopes**2) / 2, grid_shape)
        covariance = resample_image(first_slopes * second_slopes, grid_shape)
        has_detail = energy > _MIN_DETAIL_GRADIENT**2
        is_detailed |= has_detail
        is_mismatched |= has_detail & (covariance < _MIN_CELL_SIMILARITY * energy)
    return _Comparison(int(is_mismatched.sum()), int(is_detailed.sum()))
