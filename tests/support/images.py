"""Builders of small synthetic images, photo files and metadata, and an ExifTool wrapper."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from PIL.ExifTags import IFD, Base

RED, GREEN, BLUE, GRAY = (220, 30, 30), (30, 200, 30), (30, 30, 220), (128, 128, 128)
UPRIGHT_QUADRANT_COLORS = ["red", "green", "blue", "gray"]

_CFA_PATTERN_TAG = 33422

requires_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed")


def create_quadrant_image(width=96, height=64):
    """Return an image whose quadrants are red and green at the top, and blue and gray at the bottom."""
    return Image.fromarray(np.uint8([[RED, GREEN], [BLUE, GRAY]])).resize((width, height), Image.NEAREST)


def get_quadrant_colors(pixels):
    """Return the name of the color at the center of each quadrant of an RGB array, in row-major order."""
    height, width = pixels.shape[:2]
    colors = [pixels[height * y // 4, width * x // 4].astype(int) for y in (1, 3) for x in (1, 3)]
    return ["gray" if np.ptp(color) < 50 else ("red", "green", "blue")[color.argmax()] for color in colors]


def create_random_image(seed, size=(96, 64)):
    """Return an image of smooth random colors. One `seed` gives the same content at every `size`."""
    coarse_pixels = np.random.default_rng(seed).integers(20, 200, (8, 12, 3), np.uint8)
    return Image.fromarray(coarse_pixels).resize(size, Image.BICUBIC)


def save_image(image, path, **options):
    """Save `image` in the format that the extension of `path` names, and return `path`."""
    if path.suffix == ".heic":
        import pillow_heif

        pillow_heif.from_pillow(image).save(path, **options)
        return path
    if path.suffix == ".jxl":
        import pillow_jxl  # noqa: F401 (registers the format with Pillow)
    image.save(path, **options)
    return path


def save_frames(path, scene_seeds, size=(96, 64), **options):
    """Save one random frame for each of `scene_seeds` as a multi-frame file, and return `path`."""
    first_frame, *later_frames = (create_random_image(seed, size) for seed in scene_seeds)
    if path.suffix == ".heic":
        import pillow_heif

        heif_file = pillow_heif.from_pillow(first_frame)
        for frame in later_frames:
            heif_file.add_from_pillow(frame)
        heif_file.save(path, **options)
    else:
        first_frame.save(path, save_all=True, append_images=later_frames, **options)
    return path


def create_screenshot(line, line_count=12):
    """Return a window with a title bar and a sidebar, in which the text `line` is repeated."""
    image = Image.new("RGB", (960, 540), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 160, 540), "#dce0e6")
    draw.rectangle((0, 0, 960, 45), "#282c34")
    draw.text((180, 70), f"{line}\n" * line_count, "black", font_size=14)
    return image


def create_exif(orientation=1, taken_at=None, model=None):
    """Return EXIF data. `taken_at` is text such as "2020:01:02 03:04:05"; a `model` gets the make "Acme"."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    if model:
        exif[Base.Make], exif[Base.Model] = "Acme Corporation", model
    if taken_at:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = taken_at
    return exif


def write_dng(path, image, preview, orientation=1):
    """Write a DNG as cameras do: `preview` in the first directory, `image` as a Bayer mosaic in a SubIFD."""
    linear_rgb = (np.asarray(image) / 255) ** 2.2
    rows, columns = np.indices(linear_rgb.shape[:2])
    rggb_channels = rows % 2 + columns % 2
    mosaic = np.uint16(linear_rgb[rows, columns, rggb_channels] * 65535)
    xyz_to_rgb_numerators = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)
    color_matrix = [value for numerator in xyz_to_rgb_numerators for value in (numerator, 10000)]
    main_tags = [
        (Base.Make, "s", 0, "Acme"),
        (Base.Model, "s", 0, "One"),
        (Base.Orientation, "H", 1, orientation),
        (Base.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (Base.ColorMatrix1, "2i", 9, color_matrix),
        (Base.AsShotNeutral, "2I", 3, (1,) * 6),
    ]
    mosaic_tags = [(Base.CFARepeatPatternDim, "H", 2, (2, 2)), (_CFA_PATTERN_TAG, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(path) as file:
        file.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=main_tags, metadata=None)
        file.write(mosaic, photometric="cfa", extratags=mosaic_tags, metadata=None)


def create_xmp(subject=(), lightroom=(), digikam=(), extra_xml=""):
    """Return an XMP packet with a rating of 4, as another program would write it.

    The first three arguments are the entries of the keyword fields, which are inserted without escaping.
    """
    properties = (
        _format_xmp_array("dc:subject", "rdf:Bag", subject)
        + _format_xmp_array("lr:hierarchicalSubject", "rdf:Bag", lightroom)
        + _format_xmp_array("digiKam:TagsList", "rdf:Seq", digikam)
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:digiKam="http://www.digikam.org/ns/1.0/"
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4">{properties}{extra_xml}</rdf:Description>
</rdf:RDF></x:xmpmeta>""".encode()


def _format_xmp_array(property_name, array_type, entries):
    """Return the XML of an array property, or "" if there are no `entries`."""
    if not entries:
        return ""
    items = "".join(f"<rdf:li>{entry}</rdf:li>" for entry in entries)
    return f"<{property_name}><{array_type}>{items}</{array_type}></{property_name}>"


def run_exiftool(*arguments):
    """Run ExifTool, and return the completed process. Arguments go on standard input, to keep them UTF-8."""
    argument_lines = "\n".join(["-charset", "filename=utf8", *map(str, arguments)])
    return subprocess.run(
        ["exiftool", "-@", "-"], input=argument_lines, capture_output=True, encoding="utf-8", check=True
    )


def read_keywords_with_exiftool(path):
    """Return the sorted entries of each non-empty keyword tag in `path`, and any warning, by tag name."""
    tags = ("Subject", "HierarchicalSubject", "TagsList", "Keywords", "XPKeywords", "Warning")
    (values_by_tag,) = json.loads(run_exiftool("-j", "-struct", *(f"-{tag}" for tag in tags), path).stdout)
    entries_by_tag = {}
    for tag, value in values_by_tag.items():
        entries = value if isinstance(value, list) else [value]
        if tag in tags and entries:
            entries_by_tag[tag] = sorted(map(str, entries))
    return entries_by_tag
