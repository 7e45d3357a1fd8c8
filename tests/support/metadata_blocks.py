"""Builds JPEG segments, PNG chunks and IPTC blocks byte by byte, including those that no library writes."""

import struct
import zlib

from tests.support.images import create_random_image, save_image

XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"


def create_iptc(*values, dataset_number=25):
    """Return IPTC datasets with the encoded `values`, which are keywords by default."""
    return b"".join(struct.pack(">BBBH", 0x1C, 2, dataset_number, len(value)) + value for value in values)


def create_photoshop_resource(datasets):
    """Return the Photoshop image resource that holds IPTC `datasets`."""
    return b"8BIM\x04\x04\0\0" + struct.pack(">L", len(datasets)) + datasets


def create_app1_segment(payload):
    """Return a JPEG APP1 segment, the type that holds EXIF and XMP."""
    return b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload


def create_app13_segment(resources):
    """Return a JPEG APP13 segment with Photoshop image `resources`."""
    payload = b"Photoshop 3.0\0" + resources
    return b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload


def create_iptc_segment(datasets):
    """Return a JPEG segment with IPTC `datasets`."""
    return create_app13_segment(create_photoshop_resource(datasets))


def write_jpeg(path, *segments, **save_options):
    """Write a JPEG that starts with `segments`, and return `path`."""
    data = save_image(create_random_image(1), path, **save_options).read_bytes()
    path.write_bytes(data[:2] + b"".join(segments) + data[2:])
    return path


def create_png_chunk(chunk_type, payload):
    """Return a PNG chunk with its length and checksum."""
    checksum = zlib.crc32(chunk_type + payload)
    return struct.pack(">L", len(payload)) + chunk_type + payload + struct.pack(">L", checksum)


def write_png(path, *chunks, after_image_data=False):
    """Write a PNG with `chunks` before or after its image data, and return `path`."""
    data = save_image(create_random_image(1), path).read_bytes()
    offset = data.index(b"IEND" if after_image_data else b"IDAT") - 4
    path.write_bytes(data[:offset] + b"".join(chunks) + data[offset:])
    return path
