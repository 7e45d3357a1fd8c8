"""Generates the pairs of images on which `same_shot` measures: edits of one image, and different images."""

import io
import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

type Edit = Callable[[Image.Image, random.Random], Image.Image]


def create_screenshot(layout_seed: int, text_seed: int, changed_line_count: int | None = None) -> Image.Image:
    """Return a window of text. `layout_seed` selects its size, theme, font size and number of lines.

    With `changed_line_count`, only that many lines depend on `text_seed`.
    """
    layout = random.Random(layout_seed)
    width, height = layout.choice([(1920, 1080), (1366, 768), (2560, 1440), (1080, 2340)])
    background, sidebar, ink = layout.choice(
        [("white", "#dce0e6", "black"), ("#1e1e1e", "#333338", "#d4d4d4")]
    )
    font_size = layout.choice([14, 18, 24]) * max(width, height) // 1920
    image = Image.new("RGB", (width, height), background)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, width // 6, height), sidebar)
    draw.rectangle((0, 0, width, height // 12), "#282c34")
    draw.rectangle((0, height - height // 20, width, height), "#141414")
    line_count = layout.randint(4, 30)
    for index in range(line_count):
        is_changed = changed_line_count is None or index >= line_count - changed_line_count
        line = _create_line(f"{text_seed if is_changed else layout_seed} {index}", layout.randint(30, 80))
        draw.text((width // 5, height // 8 + index * font_size * 1.4), line, ink, _load_font(font_size))
    return image


def create_document(layout_seed: int, text_seed: int) -> Image.Image:
    """Return a noisy scan of an A4 page, with a letterhead and line lengths that `layout_seed` selects."""
    layout = random.Random(layout_seed)
    image = Image.new("L", (1240, 1754), 240)
    draw = ImageDraw.Draw(image)
    draw.text((120, 90), _create_line(str(layout_seed), 24), 20, _load_font(54))
    draw.line((120, 180, 1120, 180), 20, 4)
    for index in range(layout.randint(15, 48)):
        line = _create_line(f"{text_seed} {index}", layout.choice([0, 40, 90, 90, 90, 90]))
        draw.text((120, 220 + index * 30), line, 30, _load_font(21))
    noise = np.random.default_rng(text_seed).normal(0, 4, (image.height, image.width))
    shading = np.linspace(0, layout.uniform(0, 25), image.width)
    return Image.fromarray((np.asarray(image) + noise - shading).clip(0, 255).astype(np.uint8)).convert("RGB")


def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _create_line(seed: str, length: int) -> str:
    """Return `length` random letters and spaces."""
    return "".join(random.Random(seed).choices("etaoinshrdlucmfwypETA12     ", k=length))


def _crop_image(image: Image.Image, generator: random.Random) -> Image.Image:
    """Keep 50% to 95% of each side."""
    width, height = (round(side * generator.uniform(0.5, 0.95)) for side in image.size)
    left, top = generator.randint(0, image.width - width), generator.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def _resize_image(image: Image.Image, generator: random.Random) -> Image.Image:
    return ImageOps.scale(image, generator.uniform(0.3, 0.9))


def _straighten_image(image: Image.Image, generator: random.Random) -> Image.Image:
    """Rotate by up to 4 degrees, and crop the empty corners."""
    rotated = image.rotate(generator.uniform(-4, 4), Image.Resampling.BICUBIC)
    return ImageOps.crop(rotated, max(image.size) // 25)


def _adjust_tone(image: Image.Image, generator: random.Random) -> Image.Image:
    """Change the brightness, the contrast or the gamma."""
    factor = generator.uniform(0.6, 1.5)
    if enhancer := generator.choice([ImageEnhance.Brightness, ImageEnhance.Contrast, None]):
        return enhancer(image).enhance(factor)
    return image.point(lambda level: round(255 * (level / 255) ** factor))


def _recompress_image(image: Image.Image, generator: random.Random) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=generator.randint(30, 90))
    return Image.open(buffer)


EDITS_BY_NAME: dict[str, Edit] = {
    "re-save": _recompress_image,
    "resize": _resize_image,
    "tone": _adjust_tone,
    "sharpen": lambda image, _: image.filter(ImageFilter.UnsharpMask()),
    "rotate": lambda image, generator: image.rotate(generator.choice([90, 180, 270]), expand=True),
    "straighten": _straighten_image,
    "crop": _crop_image,
    "crop, tone, resize": lambda image, generator: _resize_image(
        _adjust_tone(_crop_image(image, generator), generator), generator
    ),
}
