"""Writing keywords into photo files with ExifTool, and verifying the result."""

import os
import struct
import subprocess
import sys

import psutil
import pytest
from PIL import Image, PngImagePlugin

from tagger_app.errors import TaggerError
from tagger_app.files.embedding import embedder as embedder_module
from tagger_app.files.embedding.embedder import KeywordEmbedder
from tagger_app.files.metadata_reader import read_metadata
from tagger_app.files.types import KeywordField
from tests.support.images import (
    create_exif,
    create_random_image,
    create_xmp,
    requires_exiftool,
    run_exiftool,
    save_image,
)

VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0" + bytes(range(256))

pytestmark = requires_exiftool


@pytest.fixture(scope="module")
def embedder():
    with KeywordEmbedder("exiftool") as embedder:
        yield embedder


def create_photo(path, **options):
    return save_image(create_random_image(1), path, **options)


def read_fields(path):
    return read_metadata(path).get_keyword_fields()


def create_box(box_type, payload):
    return struct.pack(">L4s", len(payload) + 8, box_type) + payload


def insert_jpeg_segment(path, marker, payload, offset=2):
    data = path.read_bytes()
    path.write_bytes(
        data[:offset] + struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload + data[offset:]
    )


def assert_refused(embedder, path, cause):
    """Assert that embedding fails with `cause`, and leaves the directory of `path` as it was."""
    original_content = path.read_bytes()
    with pytest.raises(TaggerError, match=cause):
        embedder.embed_keywords(path, ["dog"], [])
    assert path.read_bytes() == original_content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "webp", "tif", "heic", "avif", "jxl"])
def test_keywords_are_added_and_removed_and_time_is_kept(embedder, tmp_path, extension):
    path = create_photo(tmp_path / f"a.{extension}")
    os.utime(path, (10**9, 10**9))
    assert embedder.embed_keywords(path, ["animal|dog", "東京 & <Größe>"], [])
    assert embedder.embed_keywords(path, [], ["animal|dog"])
    assert not embedder.embed_keywords(path, ["東京 & <Größe>"], ["animal|dog"])
    assert read_fields(path)[KeywordField.SUBJECT] == ["東京 & <Größe>"]
    assert path.stat().st_mtime == 10**9


def test_jpeg_with_extension_of_png_is_written(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg").rename(tmp_path / "a.png")
    assert embedder.embed_keywords(path, ["dog"], [])


def test_transparency_of_lossless_webp_is_kept(embedder, tmp_path):
    path = save_image(Image.new("RGBA", (8, 8), (1, 2, 3, 4)), tmp_path / "a.webp", lossless=True)
    assert embedder.embed_keywords(path, ["dog"], [])
    assert path.read_bytes()[20] & 0x10  # the alpha flag of VP8X


def test_keywords_in_extended_xmp_are_kept(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg")
    names = [f"Keyword {index:050}" for index in range(1100)]
    run_exiftool("-overwrite_original", *(f"-XMP-dc:Subject={name}" for name in names), path)
    assert b"/xmp/extension/" in path.read_bytes()
    assert embedder.embed_keywords(path, ["dog"], names[:1])
    assert set(read_fields(path)[KeywordField.SUBJECT]) == {"dog", *names[1:]}


def test_keywords_in_png_text_chunk_are_kept(embedder, tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"tEXt", b"XML:com.adobe.xmp\0" + create_xmp(["Lima"]))
    path = create_photo(tmp_path / "a.png", pnginfo=chunks)
    assert embedder.embed_keywords(path, ["dog"], [])
    assert set(read_fields(path)[KeywordField.SUBJECT]) == {"Lima", "dog"}


def test_removal_reaches_every_keyword_field(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg")
    list_tags = embedder_module._LIST_TAGS_BY_FIELD.values()
    categories = "".join(f'<Category Assigned="1">{name}</Category>' for name in ("Anna", "Boris"))
    run_exiftool(
        "-overwrite_original",
        *(f"-{tag}={name}" for tag in list_tags for name in ("Anna", "Boris")),
        "-XPKeywords=Anna;Boris",
        "-XMP-pdf:Keywords=Anna, Boris",
        f"-XMP-acdsee:Categories=<Categories>{categories}</Categories>",
        path,
    )
    assert embedder.embed_keywords(path, [], ["Boris"])
    assert read_fields(path).keys() == set(KeywordField) - {KeywordField.SUGGESTED, KeywordField.UNREADABLE}
    assert b"Boris" not in path.read_bytes().replace(b"\0", b"")


def test_iptc_keywords_keep_their_bytes_in_any_encoding_and_length(embedder, tmp_path):
    kept_values = ["Größe".encode("cp1252"), "東京".encode(), b"k" * 80]
    values = [*kept_values, "Köln".encode("cp1252"), "Łódź".encode(), b"r" * 80]
    block = b"".join(struct.pack(">BBBH", 0x1C, 2, 25, len(value)) + value for value in values)
    path = create_photo(tmp_path / "a.jpg")
    resource = b"8BIM\4\4\0\0" + struct.pack(">L", len(block)) + block + bytes(len(block) % 2)
    insert_jpeg_segment(path, 0xED, b"Photoshop 3.0\0" + resource)
    assert embedder.embed_keywords(path, [], ["Köln", "Łódź", "r" * 80])
    assert [value for value in values if value in path.read_bytes()] == kept_values


@pytest.mark.parametrize(("digest", "expected_caption"), [("new", "XMP"), ("0" * 32, "IPTC")])
def test_iptc_digest_stays_current_or_stale(embedder, tmp_path, digest, expected_caption):
    path = create_photo(tmp_path / "a.jpg")
    run_exiftool(
        "-overwrite_original", "-XMP-dc:Description=XMP", "-IPTC:Caption-Abstract=IPTC",
        "-IPTC:Keywords=Boris", f"-IPTCDigest={digest}", path,
    )  # fmt: skip
    assert embedder.embed_keywords(path, [], ["Boris"])
    assert run_exiftool("-use", "MWG", "-s3", "-MWG:Description", path).stdout.strip() == expected_caption


@pytest.mark.parametrize("is_xmp_after_index", [False, True])
def test_multi_picture_index_locates_every_image(embedder, tmp_path, is_xmp_after_index):
    path = create_photo(tmp_path / "a.mpo", save_all=True, append_images=[create_random_image(2)])
    with Image.open(path) as image:
        second_entry = image.mpinfo[0xB002][1]
    data = path.read_bytes()
    second_image = data[-second_entry["Size"] :]
    if is_xmp_after_index:
        payload = b"http://ns.adobe.com/xap/1.0/\0" + create_xmp(["Lima"])
        insert_jpeg_segment(path, 0xE1, payload, data.index(b"\xff\xdb"))
        path.write_bytes(embedder_module.repair_structure(data, path.read_bytes()))

    assert embedder.embed_keywords(path, ["dog"], [])
    data = path.read_bytes()
    with Image.open(path) as image:
        first_entry, second_entry = image.mpinfo[0xB002]
    assert data[first_entry["Size"] :] == second_image
    assert data[data.index(b"MPF\0") + 4 + second_entry["DataOffset"] :] == second_image


def test_video_after_jpeg_is_kept(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes() + VIDEO)
    assert embedder.embed_keywords(path, ["dog"], [])
    assert path.read_bytes().endswith(b"\xff\xd9" + VIDEO)


def test_video_of_heic_motion_photo_stays_last_and_its_offset_follows(embedder, tmp_path):
    def create_trailer(image_size):
        record = b"MotionPhoto_Datampv2" + struct.pack(">LL", image_size + 8, len(VIDEO))
        return create_box(b"mpvd", VIDEO) + create_box(b"sefd", record)

    path = create_photo(tmp_path / "a.heic")
    path.write_bytes(path.read_bytes() + create_trailer(path.stat().st_size))
    assert embedder.embed_keywords(path, ["dog"], [])
    assert path.read_bytes().endswith(create_trailer(path.read_bytes().index(VIDEO) - 8))


def test_file_with_malformed_xmp_is_refused(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg", xmp=create_xmp(["Lima"])[:-60])
    assert_refused(embedder, path, "cannot be read")


def test_fragment_of_extended_xmp_that_would_be_dropped_is_refused(embedder, tmp_path):
    path = create_photo(tmp_path / "a.jpg", xmp=create_xmp(["Lima"]))
    header = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + struct.pack(">LL", 100, 0)
    insert_jpeg_segment(path, 0xE1, header + b"<x:xmpmeta", path.read_bytes().index(b"\xff\xdb"))
    assert_refused(embedder, path, "extended XMP")


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "webp", "tif", "heic", "jxl"])
def test_changed_image_data_is_refused(embedder, tmp_path, monkeypatch, extension):
    def corrupt_image_data(old_data, new_data):
        offset = new_data.rindex(old_data[-60:-30])
        return new_data[:offset] + bytes([new_data[offset] ^ 1]) + new_data[offset + 1 :]

    monkeypatch.setattr(embedder_module, "repair_structure", corrupt_image_data)
    assert_refused(embedder, create_photo(tmp_path / f"a.{extension}"), "writing would change")


@pytest.mark.parametrize(
    ("old_bytes", "new_bytes", "cause"),
    [
        (b"Acme", b"Apex", "IFD0:Make"),
        (b"Rating>4", b"Rating>5", "Rating"),
        (b"Lima", b"Lama", "subject"),
        (b"<rdf:li>dog</rdf:li>", b" " * 20, "exactly these keywords"),
        (VIDEO, b"", "video"),
    ],
)
def test_changed_metadata_or_trailer_is_refused(embedder, tmp_path, monkeypatch, old_bytes, new_bytes, cause):
    path = create_photo(tmp_path / "a.jpg", exif=create_exif(model="One"), xmp=create_xmp(["Lima"]))
    path.write_bytes(path.read_bytes() + VIDEO)
    monkeypatch.setattr(
        embedder_module, "repair_structure", lambda _, data: data.replace(old_bytes, new_bytes)
    )
    assert_refused(embedder, path, cause)


def test_edit_by_another_program_during_the_write_is_kept(embedder, tmp_path, monkeypatch):
    path = create_photo(tmp_path / "a.jpg")

    def edit_original(_old_data, new_data):
        create_photo(path, xmp=create_xmp(["Emma"]))
        return new_data

    monkeypatch.setattr(embedder_module, "repair_structure", edit_original)
    with pytest.raises(TaggerError, match="just changed"):
        embedder.embed_keywords(path, ["dog"], [])
    assert read_fields(path) == {KeywordField.SUBJECT: ["Emma"]}


def test_one_process_serves_many_files_and_is_restarted_after_a_crash(embedder, tmp_path):
    process = embedder._get_process()
    assert embedder.embed_keywords(create_photo(tmp_path / "a.jpg"), ["dog"], [])
    assert embedder._get_process() is process
    process._process.kill()
    process._process.wait()
    assert embedder.embed_keywords(create_photo(tmp_path / "b.jpg"), ["dog"], [])


def test_exiftool_exits_when_its_parent_is_killed():
    source = (
        "from tagger_app.files.embedding.exiftool_process import ExifToolProcess\n"
        "exiftool = ExifToolProcess('exiftool')\n"
        "print(exiftool._process.pid, flush=True)\n"
        "input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        exiftool = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    for _ in range(300):
        if psutil.wait_procs([exiftool], timeout=0.1)[0] or exiftool.status() == psutil.STATUS_ZOMBIE:
            return
    exiftool.kill()
    pytest.fail("ExifTool is still running")
