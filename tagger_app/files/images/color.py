"""Converts decoded images of any mode and color space to opaque 8-bit sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

# An ICC profile, or the ITU-T H.273 codes of the primaries and the transfer function. None means sRGB.
type ColorSpace = bytes | tuple[int, int] | None
# The CIE xy chromaticities of red, green and blue.
type _Primaries = tuple[tuple[float, float], ...]

_ADOBE_RGB_CODE = -1  # H.273 has no codes for Adobe RGB
ADOBE_RGB = (_ADOBE_RGB_CODE, _ADOBE_RGB_CODE)

_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_PRIMARIES_BY_CODE = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
    _ADOBE_RGB_CODE: ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
}
_D65_WHITE_XYZ = np.array([0.3127, 0.3290, 0.3583]) / 0.3290

_LINEAR_TRANSFER_CODE = 8
_PQ_TRANSFER_CODE = 16
_HLG_TRANSFER_CODE = 18
_REFERENCE_WHITE_NITS = 203  # BT.2408
_TONE_MAP_KNEE = 0.5  # HDR light above this fraction of reference white is compressed into [knee, 1]
_LOOKUP_TABLE_SIZE = 52  # grid points per channel


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Convert `image` to a mode that Pillow can resample smoothly: L, LA, RGB, RGBA, CMYK or LAB."""
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image)).clip(0, 1)
        return Image.fromarray(np.uint8(values * 255 + 0.5))
    if image.mode.startswith("I"):
        return _scale_integers_to_8_bit(image)
    is_grayscale = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        mode = "LA" if is_grayscale else "RGBA"
    elif is_grayscale:
        mode = "L"
    else:
        mode = image.mode if image.mode in ("CMYK", "LAB") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def convert_to_srgb(image: Image.Image, color_space: ColorSpace) -> Image.Image:
    """Convert the output of `convert_to_8_bit` from `color_space` to sRGB, composited on white."""
    alpha = None
    if image.mode in ("LA", "RGBA"):
        alpha = image.getchannel("A")
        image = image.convert(image.mode.removesuffix("A"))
    if isinstance(color_space, bytes) and (transform := _build_icc_transform(color_space, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if isinstance(color_space, tuple):
        primaries_code, transfer_code = color_space
        if primaries_code in _PRIMARIES_BY_CODE or transfer_code in _LINEARIZERS_BY_CODE:
            image = image.filter(_build_lookup_table(primaries_code, transfer_code))
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def _scale_integers_to_8_bit(image: Image.Image) -> Image.Image:
    """Convert a 16- or 32-bit grayscale image to mode L, inferring its bit depth from its largest value.

    Pillow's own conversion clips at 255, which turns such an image white.
    """
    values = np.asarray(image)
    max_value = int(values.max())
    if max_value <= 255:
        bit_depth = 8
    elif max_value < 4096:
        bit_depth = 12  # 12-bit data is not scaled to the 16-bit range
    else:
        bit_depth = max(max_value.bit_length(), 16)
    return Image.fromarray((values >> (bit_depth - 8)).clip(0).astype(np.uint8))


@lru_cache(maxsize=16)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from the ICC `profile` to sRGB, for images in `mode`.

    Returns None if the profile is invalid, is for another mode, or is equivalent to sRGB.
    """
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except OSError, ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        samples = np.uint8(_build_rgb_grid(6).reshape(1, -1, 3) * 255)
        transformed_samples = np.asarray(transform.apply(Image.fromarray(samples)), int)
        if np.abs(transformed_samples - samples).max() <= 1:
            return None
    return transform


@lru_cache(maxsize=8)
def _build_lookup_table(primaries_code: int, transfer_code: int) -> ImageFilter.Color3DLUT:
    """Return a 3D lookup table from the given H.273 color space to sRGB. Unknown codes are read as sRGB."""
    linearize = _LINEARIZERS_BY_CODE.get(transfer_code, _linearize_srgb)
    linear_rgb = linearize(_build_rgb_grid(_LOOKUP_TABLE_SIZE))
    source_to_xyz = _compute_rgb_to_xyz_matrix(_PRIMARIES_BY_CODE.get(primaries_code, _SRGB_PRIMARIES))
    source_to_srgb = np.linalg.inv(_compute_rgb_to_xyz_matrix(_SRGB_PRIMARIES)) @ source_to_xyz
    linear_rgb = (linear_rgb @ source_to_srgb.T).clip(0)
    if transfer_code in (_PQ_TRANSFER_CODE, _HLG_TRANSFER_CODE):
        linear_rgb = _compress_highlights(linear_rgb)
    return ImageFilter.Color3DLUT(_LOOKUP_TABLE_SIZE, _encode_srgb(linear_rgb.clip(0, 1)).astype(np.float32))


def _compress_highlights(linear_rgb: np.ndarray) -> np.ndarray:
    """Tone-map HDR colors (..., 3) into [0, 1] with a Reinhard curve above the knee, preserving hue."""
    peak = linear_rgb.max(axis=-1, keepdims=True).clip(_TONE_MAP_KNEE)
    excess = (peak - _TONE_MAP_KNEE) / (1 - _TONE_MAP_KNEE)
    compressed_peak = _TONE_MAP_KNEE + (1 - _TONE_MAP_KNEE) * excess / (1 + excess)
    return linear_rgb * (compressed_peak / peak)


def _build_rgb_grid(size: int) -> np.ndarray:
    """Return evenly spaced colors in [0, 1], of shape (size, size, size, 3), with red varying fastest."""
    return np.moveaxis(np.indices((size,) * 3)[::-1], 0, -1) / (size - 1)


def _compute_rgb_to_xyz_matrix(primaries: _Primaries) -> np.ndarray:
    """Return the (3, 3) matrix from linear RGB with these `primaries` and a D65 white point to CIE XYZ."""
    chromaticities = np.array([(x, y, 1 - x - y) for x, y in primaries]).T
    return chromaticities * np.linalg.solve(chromaticities, _D65_WHITE_XYZ)


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Convert linear light in [0, 1] to an sRGB signal."""
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def _linearize_srgb(signal: np.ndarray) -> np.ndarray:
    """Convert an sRGB signal in [0, 1] to linear light."""
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _linearize_pq(signal: np.ndarray) -> np.ndarray:
    """Convert a PQ (SMPTE ST 2084) signal in [0, 1] to linear light, with reference white at 1."""
    root = signal ** (1 / 78.84375)
    nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return nits / _REFERENCE_WHITE_NITS


def _linearize_hlg(signal: np.ndarray) -> np.ndarray:
    """Convert an HLG (BT.2100) signal (..., 3) to light on a 1,000-nit display; reference white is 1."""
    scene_light = np.where(
        signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    )
    luminance = scene_light @ np.array([[0.2627], [0.6780], [0.0593]])
    return 1000 * scene_light * luminance**0.2 / _REFERENCE_WHITE_NITS


_LINEARIZERS_BY_CODE: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    _LINEAR_TRANSFER_CODE: lambda signal: signal,
    _PQ_TRANSFER_CODE: _linearize_pq,
    _HLG_TRANSFER_CODE: _linearize_hlg,
    _ADOBE_RGB_CODE: lambda signal: signal ** (563 / 256),
}
