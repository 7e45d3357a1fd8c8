"""Aligns an edited image with its original, through any crop, resize, quarter turn, flip and slight tilt.

Images are 2-D float32 arrays of gray levels. A transform is a 3 x 3 affine matrix that maps (x, y, 1) in the
edited image to the original, with both coordinates running from 0 to 1, so that it holds at any resolution.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

_SEARCH_SIDE = 64  # the original's longest side, in pixels, during the search for crops
_SEARCH_SCALES = np.geomspace(1, 0.35, 22)  # relative to the largest crop of the edit's aspect ratio
_MIN_SEARCH_SIDE = 6  # in pixels; a smaller crop matches almost anything
_CANDIDATE_COUNT = 4
_REFINEMENT_SIDES = (24, 48, 96, 192, 352)  # the edit's longest side at each level, in pixels
_REFINEMENT_STEP_COUNT = 5  # at each level
_MIN_CROP_FRACTION = 0.003  # of a side: about one pixel of a thumbnail
_MAX_OVERHANG_FRACTION = 0.1  # of a side; the corners of a tilted edit lie outside the original
_MIN_AREA_FRACTION = 0.05
_OUTSIDE_LEVEL = -1000  # marks the pixels that lie outside the original
_CONVERGED_SHIFT = 0.03  # in pixels
_BLUR_KERNEL = (0.03, 0.24, 0.46, 0.24, 0.03)  # hides JPEG noise and differences between resampling filters


class _Alignment(NamedTuple):
    """A hypothesis of which part of `original` is shown by `edited`, which is already turned and flipped."""

    original: np.ndarray
    edited: np.ndarray
    transform: np.ndarray


class AlignedPair(NamedTuple):
    """The common part of two images, slightly blurred and of the same shape."""

    original: np.ndarray
    edited: np.ndarray
    is_cropped: bool  # or tilted


def iter_aligned_pairs(first: np.ndarray, second: np.ndarray) -> Iterator[AlignedPair]:
    """Yield two images under each plausible alignment, the cheapest first. Either may be the original."""
    orientations = [_Alignment(first, edited, np.eye(3)) for edited in _list_orientations(second)]
    uncropped = max(orientations, key=_score_uncropped)
    yield _resample_pair(_refine_alignment(uncropped) or uncropped, max(_REFINEMENT_SIDES))
    candidates = [*_iter_best_crops(first, second), *_iter_best_crops(second, first)]
    candidates.sort(key=lambda candidate: -candidate[0])
    for _, alignment in candidates[:_CANDIDATE_COUNT]:
        if refined := _refine_alignment(alignment):
            yield _resample_pair(refined, max(_REFINEMENT_SIDES))


def resample_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize `image` to `shape` (height, width), and blur it slightly."""
    blurred = np.pad(_resize_image(image, shape, Image.Resampling.BICUBIC), len(_BLUR_KERNEL) // 2, "edge")
    for size in shape:  # blur one axis, then transpose to reach the other
        rows = [weight * blurred[offset : offset + size] for offset, weight in enumerate(_BLUR_KERNEL)]
        blurred = np.sum(rows, axis=0).T
    return blurred


def match_histogram(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `image` with the monotonic tone curve that gives it the gray levels of `reference`."""
    quantile_indices = np.linspace(0, image.size - 1, 256).astype(int)
    levels, reference_levels = (np.sort(array, axis=None)[quantile_indices] for array in (image, reference))
    return np.interp(image, levels, reference_levels).astype(np.float32)


def _resize_image(image: np.ndarray, shape: tuple[int, ...], resampling: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((shape[1], shape[0]), resampling))


def _list_orientations(image: np.ndarray) -> list[np.ndarray]:
    """Return the eight quarter turns and flips of `image`."""
    return [np.rot90(reflection, turn_count) for reflection in (image, image.T) for turn_count in range(4)]


def _score_uncropped(alignment: _Alignment) -> float:
    """Return the correlation of the two whole images of `alignment`, at a low resolution."""
    shape = (_SEARCH_SIDE, _SEARCH_SIDE)
    original, edited = (_compute_search_features(image, shape) for image in alignment[:2])
    return float((original * edited).sum())


def _compute_search_features(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the gradients of `image` at `shape`, compressed so that no single edge dominates: (2, h, w)."""
    gradients = np.stack(np.gradient(_resize_image(image, shape, Image.Resampling.BILINEAR)))
    return gradients / np.sqrt(np.abs(gradients) + 1)


def _iter_best_crops(original: np.ndarray, edited: np.ndarray) -> Iterator[tuple[float, _Alignment]]:
    """Yield the correlation and alignment of the best crop for each orientation and scale of `edited`."""
    shape = np.round(np.multiply(original.shape, _SEARCH_SIDE / max(original.shape))).astype(int).clip(2)
    features = _compute_search_features(original, tuple(shape))
    spectrum = np.fft.rfft2(features)
    energy = (features**2).sum(axis=0)
    reduced = _resize_image(edited, _scale_shape(edited.shape, 2 * _SEARCH_SIDE), Image.Resampling.BILINEAR)
    for oriented, template_image in zip(_list_orientations(edited), _list_orientations(reduced), strict=True):
        largest_shape = np.multiply(oriented.shape, min(shape / oriented.shape))
        for scale in _SEARCH_SCALES:
            height, width = np.round(largest_shape * scale).astype(int)
            if min(height, width) < _MIN_SEARCH_SIDE:
                break
            template = _compute_search_features(template_image, (height, width))
            cross_spectrum = (spectrum * np.fft.rfft2(template, energy.shape).conj()).sum(axis=0)
            window_energies = sliding_window_view(energy, height, axis=0).sum(axis=-1)
            window_energies = sliding_window_view(window_energies, width, axis=1).sum(axis=-1)
            row_count, column_count = window_energies.shape
            products = np.fft.irfft2(cross_spectrum, energy.shape)[:row_count, :column_count]
            correlations = products / np.sqrt((window_energies + 1) * ((template**2).sum() + 1))
            top, left = np.unravel_index(correlations.argmax(), correlations.shape)
            transform = np.array([[width, 0, left], [0, height, top], [0, 0, 1]]) / [
                [shape[1]],
                [shape[0]],
                [1],
            ]
            # A small crop correlates more easily by chance.
            yield float(correlations.max() * scale**0.25), _Alignment(original, oriented, transform)


def _refine_alignment(alignment: _Alignment) -> _Alignment | None:
    """Improve the transform by Lucas-Kanade steps, from coarse to fine. Returns None if it diverges."""
    for side in _REFINEMENT_SIDES:
        for _ in range(_REFINEMENT_STEP_COUNT):
            update = _estimate_update(_resample_pair(alignment, side))
            alignment = alignment._replace(transform=alignment.transform @ (np.eye(3) + update))
            if not _is_plausible(alignment.transform):
                return None
            if np.abs(update).max() * side < _CONVERGED_SHIFT:
                break
    return alignment


def _is_plausible(transform: np.ndarray) -> bool:
    """Return whether `transform` maps the edit to a sizable part of the original, and not far beyond it."""
    corners = transform[:2] @ [[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]]
    overhang = np.abs(corners - 0.5).max() - 0.5
    return bool(overhang < _MAX_OVERHANG_FRACTION and np.linalg.det(transform) > _MIN_AREA_FRACTION)


def _estimate_update(pair: AlignedPair) -> np.ndarray:
    """Return the small 3 x 3 addition to the identity transform that best aligns `pair` further."""
    original, edited = match_histogram(pair.original, pair.edited), pair.edited
    height, width = edited.shape
    gradient_y, gradient_x = np.gradient((original + edited) / 2)
    y, x = np.meshgrid(*((np.arange(size) + 0.5) / size for size in (height, width)), indexing="ij")
    derivatives = [slope * term for slope in (gradient_x * width, gradient_y * height) for term in (x, y, 1)]
    jacobian = np.stack(derivatives).reshape(6, -1)
    # `einsum` avoids BLAS, whose threads are many times slower on such small products when the CPU is busy.
    normal_matrix = np.einsum("ik,jk->ij", jacobian, jacobian)
    solution = np.linalg.lstsq(normal_matrix, np.einsum("ik,k->i", jacobian, (edited - original).ravel()))[0]
    return np.vstack([solution.reshape(2, 3), np.zeros(3)])


def _resample_pair(alignment: _Alignment, max_side: int) -> AlignedPair:
    """Return both images in the edit's frame, at the lower of their resolutions and within `max_side`."""
    original, edited, transform = alignment
    extent = np.hypot(*transform[:2, :2])[::-1]  # the crop's (height, width), as fractions of the original's
    side = min(max_side, max(edited.shape), max(extent * original.shape))
    shape = _scale_shape(edited.shape, side)
    original_shape = np.round(shape / extent).astype(int)
    original = resample_image(original, tuple(original_shape))
    edited = resample_image(edited, shape)

    to_pixels = np.diag([*original_shape[::-1], 1]) @ transform @ np.diag([1 / shape[1], 1 / shape[0], 1])
    coefficients = to_pixels[:2].ravel()
    warped = Image.fromarray(original).transform(
        shape[::-1], Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC, fillcolor=_OUTSIDE_LEVEL
    )
    original = np.asarray(warped)
    is_cropped = bool(np.abs(transform - np.eye(3)).max() > _MIN_CROP_FRACTION)
    return AlignedPair(np.where(original == _OUTSIDE_LEVEL, edited, original), edited, is_cropped)


def _scale_shape(shape: tuple[int, ...], longest_side: float) -> tuple[int, int]:
    """Return `shape` scaled to `longest_side`, with at least the two pixels a side that a gradient needs."""
    height, width = (max(2, round(side * longest_side / max(shape))) for side in shape)
    return height, width
