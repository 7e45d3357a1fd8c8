"""Reads and edits the XMP keywords of JPEGs and sidecars as another program would, without Tagger's code."""

import io
import os
import struct

from lxml import etree

from tests.support.images import create_random_image, create_xmp

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_SUBJECT = "{http://purl.org/dc/elements/1.1/}subject"
_KEYWORD_PROPERTIES = (
    _SUBJECT,
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject",
    "{http://www.digikam.org/ns/1.0/}TagsList",
)
_XMP_SIGNATURE = b"http://ns.adobe.com/xap/1.0/\0"
_APP1_MARKER, _START_OF_SCAN_MARKER = b"\xff\xe1", b"\xff\xda"
_PADDING_BYTES = 200  # lets a later edit add keywords without changing the file's size


def create_jpeg(seed, size=(96, 64)):
    """Return a JPEG without metadata, of the random image for `seed`."""
    stream = io.BytesIO()
    create_random_image(seed, size).save(stream, "JPEG")
    return stream.getvalue()


def split_jpeg(data):
    """Return the JPEG `data` without its XMP segment, and that segment's packet or None."""
    offset = 2
    while (marker := data[offset : offset + 2]) != _START_OF_SCAN_MARKER:
        end = offset + 2 + struct.unpack_from(">H", data, offset + 2)[0]
        payload = data[offset + 4 : end]
        if marker == _APP1_MARKER and payload.startswith(_XMP_SIGNATURE):
            return data[:offset] + data[end:], payload.removeprefix(_XMP_SIGNATURE)
        offset = end
    return data, None


def read_keywords(path):
    """Return the entries of all XMP keyword fields in a JPEG or sidecar. Raises if it does not parse."""
    packet = _read_packet(path)
    if packet is None:
        return set()
    properties = etree.fromstring(packet).iter(*_KEYWORD_PROPERTIES)
    return {item.text for element in properties for item in element.iter(f"{_RDF}li")}


def edit_keywords(path, add=(), remove=(), *, keep_size_and_mtime=False):
    """Add and remove entries in each keyword field of a JPEG or sidecar, in place, and keep all other XMP.

    A sidecar that does not exist is created. `keep_size_and_mtime` keeps the size only if the packet fits.
    """
    old_stat = path.stat() if path.exists() else None
    old_packet = _read_packet(path) if old_stat else None
    root = etree.fromstring(old_packet or create_xmp(), etree.XMLParser(remove_blank_text=True))
    if root.find(f".//{_SUBJECT}") is None:
        etree.SubElement(etree.SubElement(root.find(f".//{_RDF}Description"), _SUBJECT), f"{_RDF}Bag")
    for (array,) in list(root.iter(*_KEYWORD_PROPERTIES)):
        array[:] = [item for item in array if item.text not in remove]
        for keyword in add:
            etree.SubElement(array, f"{_RDF}li").text = keyword

    packet = etree.tostring(root)
    packet = packet.ljust(len(old_packet or b"") if keep_size_and_mtime else len(packet) + _PADDING_BYTES)
    path.write_bytes(packet if path.suffix == ".xmp" else _replace_packet(path.read_bytes(), packet))
    if keep_size_and_mtime and old_stat:
        os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))


def _read_packet(path):
    return path.read_bytes() if path.suffix == ".xmp" else split_jpeg(path.read_bytes())[1]


def _replace_packet(jpeg_data, packet):
    """Return `jpeg_data` with `packet` as its XMP, after the first segment (JFIF)."""
    data, _ = split_jpeg(jpeg_data)
    offset = 4 + struct.unpack_from(">H", data, 4)[0]
    payload = _XMP_SIGNATURE + packet
    return data[:offset] + _APP1_MARKER + struct.pack(">H", len(payload) + 2) + payload + data[offset:]
