"""Reading metadata that is stored unusually, damaged or oversized."""

import struct
import zlib

import pytest
from PIL.ExifTags import Base

from tagger_app.files.metadata import blocks, iptc, xml_parsing, xmp
from tagger_app.files.metadata.keywords import restore_unreadable_fields
from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.metadata_reader import read_metadata
from tagger_app.files.reader import read_photo
from tagger_app.files.types import KeywordField, UnreadableFileError
from tests.support.images import create_exif, create_random_image, create_xmp, save_image
from tests.support.keywords import import_keywords
from tests.support.metadata_blocks import (
    XMP_PREFIX,
    create_app1_segment,
    create_app13_segment,
    create_iptc,
    create_iptc_segment,
    create_photoshop_resource,
    create_png_chunk,
    write_jpeg,
    write_png,
)

PACKET = create_xmp(["Größe"])
GUID = "0123456789ABCDEF" * 2
PNG_XMP_KEYWORD = b"XML:com.adobe.xmp\0"


def read_keywords_and_warnings(path):
    """Return the keywords that a scan imports from `path`, and its warnings."""
    image_info = read_photo(path).image_info
    assert read_metadata(path).get_keyword_fields() == image_info.keywords
    return import_keywords(image_info.keywords), image_info.warnings


def create_extended_xmp_segments(keywords):
    """Return a main XMP segment with the keyword "Orte|Peru", and fragments that hold `keywords`."""
    pointer = f'<n:HasExtendedXMP xmlns:n="http://ns.adobe.com/xmp/note/">{GUID}</n:HasExtendedXMP>'
    content = create_xmp(keywords)
    return [create_app1_segment(XMP_PREFIX + create_xmp(lightroom=["Orte|Peru"], extra_xml=pointer))] + [
        create_app1_segment(
            b"http://ns.adobe.com/xmp/extension/\0"
            + GUID.encode()
            + struct.pack(">LL", len(content), offset)
            + content[offset : offset + 200]
        )
        for offset in range(0, len(content), 200)
    ]


def format_raw_profile(content):
    """Return `content` as the text of an ImageMagick raw profile."""
    return f"\nprofile\n{len(content):8}\n{content.hex('\n', 36)}\n".encode()


def test_extended_xmp_is_read_in_any_order(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", *reversed(create_extended_xmp_segments(["Anna", "Boris"])))
    assert read_keywords_and_warnings(path) == ({"Orte|Peru", "Anna", "Boris"}, ())


def test_incomplete_extended_xmp_is_not_taken_for_empty(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", *create_extended_xmp_segments(["Anna"])[:-1])
    image_info = read_photo(path).image_info
    assert "extended" in image_info.warnings[0]
    assert restore_unreadable_fields(
        image_info.keywords, {"dc:subject": ["Anna"], "IPTC:Keywords": ["x"]}
    ) == {
        "dc:subject": ["Anna"],
        "lr:hierarchicalSubject": ["Orte|Peru"],
    }


def test_repeated_xmp_segments_and_continued_iptc_are_read(tmp_path):
    resource = create_photoshop_resource(create_iptc(b"Cleo", b"Dora"))
    path = write_jpeg(
        tmp_path / "a.jpg",
        *(create_app1_segment(XMP_PREFIX + create_xmp([name])) for name in ("Anna", "Boris")),
        *map(create_app13_segment, (resource[:20], resource[20:])),
    )
    assert read_keywords_and_warnings(path) == ({"Anna", "Boris", "Cleo", "Dora"}, ())


@pytest.mark.parametrize("after_image_data", [False, True])
@pytest.mark.parametrize(
    ("chunk_type", "payload"),
    [
        (b"tEXt", PNG_XMP_KEYWORD + PACKET),
        (b"tEXt", PNG_XMP_KEYWORD + PACKET.decode().encode("latin-1")),
        (b"zTXt", PNG_XMP_KEYWORD + b"\0" + zlib.compress(PACKET)),
        (b"iTXt", PNG_XMP_KEYWORD + b"\0\0\0\0" + PACKET),
        (b"iTXt", PNG_XMP_KEYWORD + b"\1\0en\0\0" + zlib.compress(PACKET)),
        (b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(format_raw_profile(PACKET))),
        (b"tEXt", b"Raw profile type iptc\0" + format_raw_profile(create_iptc("Größe".encode()))),
        (
            b"tEXt",
            b"Raw profile type 8bim\0"
            + format_raw_profile(create_photoshop_resource(create_iptc("Größe".encode()))),
        ),
    ],
    ids=lambda value: value[:4].decode(),
)
def test_every_kind_of_png_text_chunk_is_read(tmp_path, chunk_type, payload, after_image_data):
    chunk = create_png_chunk(chunk_type, payload)
    path = write_png(tmp_path / "a.png", chunk, after_image_data=after_image_data)
    assert read_keywords_and_warnings(path) == ({"Größe"}, ())


@pytest.mark.parametrize(
    "chunk",
    [
        create_png_chunk(b"tEXt", PNG_XMP_KEYWORD + PACKET)[:-4] + b"\0\0\0\0",
        create_png_chunk(b"zTXt", PNG_XMP_KEYWORD + b"\7not zlib"),
        create_png_chunk(b"zTXt", PNG_XMP_KEYWORD + b"\0" + zlib.compress(PACKET + b" " * 10_000)),
        create_png_chunk(b"tEXt", b"Raw profile type xmp\0\nxmp\n1\nnot hexadecimal"),
    ],
    ids=["checksum", "compression", "oversized", "profile"],
)
def test_damaged_png_chunk_costs_only_itself(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(blocks, "MAX_PNG_TEXT_BYTES", 10_000)
    iptc_chunk = create_png_chunk(
        b"tEXt", b"Raw profile type iptc\0" + format_raw_profile(create_iptc(b"Anna"))
    )
    path = write_png(tmp_path / "a.png", chunk, iptc_chunk)
    assert read_keywords_and_warnings(path) == (
        {"Anna"},
        ("its XMP metadata cannot be read: it is damaged or too large",),
    )
    assert KeywordField.SUBJECT in read_photo(path).image_info.keywords[KeywordField.UNREADABLE]


@pytest.mark.parametrize(
    "data",
    [
        PACKET + b"\0\xff\xfe trailing bytes",
        PACKET + b'<?xpacket end="w"?>\0\0ion></rdf:RDF></x:xmpmeta>',
        b"\xef\xbb\xbf\xef\xbb\xbf\n" + PACKET,
        PACKET.decode().encode("utf-16") + b"\0\0\0",
        create_xmp(["Größe\0"], extra_xml="<dc:title>R&D &#x1; \x0b</dc:title>"),
    ],
    ids=["binary", "older packet", "leading", "utf-16", "illegal characters"],
)
def test_common_defects_of_a_packet_are_repaired(data):
    assert import_keywords(XmpPacket(data).get_keyword_fields()) == {"Größe"}


def test_undecodable_xmp_keyword_costs_only_itself(tmp_path):
    data = create_xmp(["Anna", "Größe"]).decode().encode("latin-1")
    path = write_jpeg(tmp_path / "a.jpg", xmp=data)
    keywords, (warning,) = read_keywords_and_warnings(path)
    assert keywords == {"Anna"}
    assert "not valid Unicode" in warning
    assert read_photo(path).image_info.keywords[KeywordField.UNREADABLE] == [KeywordField.SUBJECT]


def test_malformed_xmp_does_not_cost_iptc(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", create_iptc_segment(create_iptc(b"Anna")), xmp=PACKET[:-30])
    keywords, (warning,) = read_keywords_and_warnings(path)
    assert keywords == {"Anna"}
    assert "not well-formed" in warning


def test_each_iptc_keyword_is_decoded_by_itself(tmp_path):
    datasets = create_iptc("França".encode("mac-roman"), "東京".encode(), "café".encode("cp1252"), b"Anna")
    path = write_jpeg(tmp_path / "a.jpg", create_iptc_segment(datasets))
    assert read_keywords_and_warnings(path) == (
        {"Anna", "東京", "café"},
        ("it has 1 keyword in an unknown character set",),
    )


def test_damaged_iptc_dataset_costs_only_itself(tmp_path):
    datasets = create_iptc(b"Anna") + b"\x1c\x02\x78\x7f\xffcaption" + create_iptc(b"Boris")
    path = write_jpeg(tmp_path / "a.jpg", create_iptc_segment(datasets))
    assert read_keywords_and_warnings(path) == ({"Anna", "Boris"}, ("its IPTC metadata is damaged",))


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "avif", "heic", "jxl"])
def test_intact_metadata_gives_no_warning(tmp_path, extension):
    exif = create_exif(model="Acme One")
    exif[Base.XPKeywords] = "Anna\0".encode("utf-16-le")
    path = save_image(create_random_image(1), tmp_path / f"a.{extension}", exif=exif.tobytes())
    assert read_keywords_and_warnings(path) == ({"Anna"}, ())


def test_oversized_iptc_is_read_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(iptc, "_MAX_DATASET_BYTES", 16)
    path = write_jpeg(tmp_path / "a.jpg", create_iptc_segment(create_iptc(b"Anna", b"Boris")))
    assert read_keywords_and_warnings(path) == ({"Anna"}, ("its IPTC metadata is damaged",))


def test_segment_that_pillow_refuses_does_not_cost_the_image(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", create_app13_segment(b"8BIM\x04\x04"), xmp=PACKET)
    assert read_keywords_and_warnings(path) == ({"Größe"}, ("its IPTC metadata is damaged",))
    intact_path = write_jpeg(tmp_path / "b.jpg")
    assert read_photo(path).image_info.image_hash == read_photo(intact_path).image_info.image_hash


@pytest.mark.filterwarnings("ignore:Tag data larger than file")
def test_truncated_windows_keywords_are_not_taken_for_empty(tmp_path):
    exif = create_exif()
    exif[Base.XPKeywords] = "Anna;Boris\0".encode("utf-16-le")
    data = exif.tobytes()
    path = write_jpeg(tmp_path / "a.jpg", exif=data[: data.index("Boris".encode("utf-16-le"))])
    assert read_photo(path).image_info.keywords == {KeywordField.UNREADABLE: [KeywordField.WINDOWS]}


@pytest.mark.parametrize("extension", ["png", "webp", "avif", "heic"])
def test_damaged_exif_does_not_cost_the_image(tmp_path, extension):
    exif = create_exif(model="Acme One").tobytes()
    path = save_image(create_random_image(1), tmp_path / f"a.{extension}", exif=exif)
    data = path.read_bytes()
    assert data.count(exif[6:14]) == 1
    path.write_bytes(data.replace(exif[6:14], b"\xff" * 8))
    assert read_keywords_and_warnings(path) == (set(), ("its EXIF metadata is damaged",))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (create_xmp(extra_xml="<a/>" * 10_000), "tags and attributes"),
        (create_xmp(extra_xml="<a>" * 3000 + "</a>" * 3000), "depth"),
        (create_xmp(["a" * 10_001]), "characters"),
        ('<!DOCTYPE x [<!ENTITY a "b">]><x>&a;</x>'.encode("utf-16-be"), "DOCTYPE"),
        (PACKET + PACKET, "not well-formed"),
        (create_xmp(["Anna" + "\0" * 512 + "Boris"]), "not well-formed"),
    ],
    ids=["elements", "depth", "keywords", "entities", "two packets", "overwritten"],
)
def test_oversized_or_unrepairable_packet_is_refused(monkeypatch, data, message):
    monkeypatch.setattr(xml_parsing, "MAX_MARKUP_COUNT", 10_000)
    monkeypatch.setattr(xmp, "MAX_KEYWORD_TEXT_LENGTH", 10_000)
    with pytest.raises(UnreadableFileError, match=message):
        XmpPacket(data).get_keyword_fields()
