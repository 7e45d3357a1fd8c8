"""Which sidecar is a photo's own, what a new one holds, and what an update changes."""

import stat
import sys
from functools import partial

import pytest
from PIL.ExifTags import Base

from tagger_app.errors import TaggerError
from tagger_app.files.filenames import DirectoryListing, Sidecar
from tagger_app.files.metadata.keywords import rewrite_fields
from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.sidecars import read_sidecar, select_sidecars_to_write, update_sidecar
from tests.support.images import create_exif, create_random_image, create_xmp, save_image
from tests.support.metadata_blocks import create_iptc, create_iptc_segment, write_jpeg

DESCRIPTIVE_XML = """<dc:title><rdf:Alt><rdf:li xml:lang="x-default">Harbour</rdf:li></rdf:Alt></dc:title>\
<r:Regions xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/" rdf:parseType="Resource">\
<r:Name>Anna</r:Name></r:Regions>"""
CONTAINER_XML = f"""<c:Directory xmlns:c="http://ns.google.com/photos/1.0/container/">video</c:Directory>
<g:MotionPhoto xmlns:g="http://ns.google.com/photos/1.0/camera/">1</g:MotionPhoto>
<p:SidecarForExtension xmlns:p="http://ns.adobe.com/photoshop/1.0/">CR2</p:SidecarForExtension>
<v:Preview xmlns:v="urn:vendor">{"QUJD" * 1000}</v:Preview>"""


def get_long_sidecar(photo_path):
    """Return the sidecar that is named after the full name of `photo_path`."""
    return Sidecar(f"{photo_path.name}.xmp", has_short_name=False, is_ambiguous=False)


def export_sidecar(photo_path, confirmed, removed=()):
    """Create or update the long-named sidecar of `photo_path`, and return its path."""
    sidecar = get_long_sidecar(photo_path)
    path = photo_path.with_name(sidecar.name)
    old_fields = read_sidecar(photo_path, sidecar).keywords if path.exists() else None
    update_sidecar(
        photo_path, sidecar, old_fields, lambda fields: rewrite_fields(fields, confirmed, (), removed), True
    )
    return path


@pytest.mark.parametrize("extension", ["jpg", "webp", "heic"])
def test_new_sidecar_has_the_descriptive_xmp_of_its_photo(tmp_path, extension):
    xmp = create_xmp(["Rex"], ["darktable|exported"], extra_xml=DESCRIPTIVE_XML + CONTAINER_XML)
    photo_path = save_image(create_random_image(1), tmp_path / f"a.{extension}", xmp=xmp)
    content = export_sidecar(photo_path, ["boat"], removed=["Rex"]).read_text("utf-8")
    packet = XmpPacket(content.encode())
    assert DESCRIPTIVE_XML in content
    assert packet.get_rating() == 4
    assert packet.get_keyword_fields()["lr:hierarchicalSubject"] == ["darktable|exported", "boat"]
    assert not [word for word in ("Rex", "google", "CR2", "QUJD") if word in content]


def test_new_sidecar_has_iptc_and_exif_text_that_xmp_lacks(tmp_path):
    exif = create_exif()
    exif.update({Base.Artist: "Ann\x01", Base.Rating: 2})
    datasets = create_iptc("Café".encode("cp1252"), dataset_number=120) + create_iptc(
        b"Old", dataset_number=5
    )
    xmp = create_xmp(extra_xml=DESCRIPTIVE_XML).replace(b'xmp:Rating="4"', b"")
    photo_path = write_jpeg(tmp_path / "a.jpg", create_iptc_segment(datasets), exif=exif, xmp=xmp)
    packet = XmpPacket(export_sidecar(photo_path, ["boat"]).read_bytes())
    values = [packet.get_values(name) for name in ("dc:description", "dc:title", "dc:creator", "xmp:Rating")]
    assert values == [["Café"], ["Harbour"], ["Ann\ufffd"], ["2"]]


def test_copied_rating_is_the_sidecars_own_only_once_it_is_changed(tmp_path):
    photo_path = write_jpeg(tmp_path / "a.jpg", xmp=create_xmp())
    path = export_sidecar(photo_path, ["boat"])
    assert read_sidecar(photo_path, get_long_sidecar(photo_path)).rating is None
    path.write_bytes(path.read_bytes().replace(b'Rating="4"', b'Rating="2"'))
    assert read_sidecar(photo_path, get_long_sidecar(photo_path)).rating == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_new_sidecar_is_no_more_readable_than_its_photo(tmp_path):
    photo_path = write_jpeg(tmp_path / "a.jpg")
    photo_path.chmod(0o600)
    assert stat.S_IMODE(export_sidecar(photo_path, ["boat"]).stat().st_mode) == 0o600


@pytest.mark.parametrize("namespace_end", ["", "/"])
def test_removal_reaches_the_secondary_fields_of_a_sidecar(tmp_path, namespace_end):
    secondary_xml = f"""<m:LastKeywordXMP xmlns:m="http://ns.microsoft.com/photo/1.0{namespace_end}">
<rdf:Bag><rdf:li>Pets/Rex</rdf:li></rdf:Bag></m:LastKeywordXMP></rdf:Description>
<rdf:Description xmlns:p="http://ns.adobe.com/pdf/1.3/" p:Keywords="Rex, Lima">"""
    (tmp_path / "a.jpg.xmp").write_bytes(create_xmp(["Rex"], ["Pets|Rex"], extra_xml=secondary_xml))
    content = export_sidecar(write_jpeg(tmp_path / "a.jpg"), [], removed=["Pets|Rex"]).read_bytes()
    assert b"Rex" not in content
    assert XmpPacket(content).get_keyword_fields() == {"pdf:Keywords": ["Lima"]}


def test_image_marker_is_replaced_only_when_keywords_are_written(tmp_path):
    photo_path = write_jpeg(tmp_path / "a.jpg")
    sidecar = get_long_sidecar(photo_path)
    fields = None
    for keyword, image_marker, expected_marker in (("a", "1", "1"), ("a", "2", "1"), ("b", "3", "3")):
        edit_fields = partial(rewrite_fields, confirmed=[keyword], suggested=(), removed=())
        fields = update_sidecar(photo_path, sidecar, fields, edit_fields, False, image_marker)
        assert read_sidecar(photo_path, sidecar).image_marker == expected_marker


def test_sidecar_with_undecodable_text_is_never_rewritten(tmp_path):
    content = create_xmp(["Anna"], extra_xml="<dc:title>Самара</dc:title>").decode().encode("cp1251")
    (tmp_path / "a.jpg.xmp").write_bytes(content)
    with pytest.raises(TaggerError, match="not valid Unicode"):
        export_sidecar(write_jpeg(tmp_path / "a.jpg"), ["boat"])
    assert (tmp_path / "a.jpg.xmp").read_bytes() == content


@pytest.mark.parametrize(
    ("filenames", "declared_extension", "is_own"),
    [
        ("a.jpg", "", True),
        ("a.jpeg", "JPG", True),
        ("a.jpg", "MOV", False),
        ("a.jpg A.MOV", "", False),
        ("a.jpg a.mov", "JPG", True),
        ("a.jpg a.psd", "", False),
        ("a.jpg a.png", "", False),
        ("a.jpg a.aae a.json b.mov", "", True),
        ("a.nef a.jpg a.psd", "", True),
        ("a.nef a.mp4", "", False),
    ],
)
def test_short_sidecar_that_may_be_another_files_is_not_read(tmp_path, filenames, declared_extension, is_own):
    declaration = f"""<p:SidecarForExtension xmlns:p="http://ns.adobe.com/photoshop/1.0/">
{declared_extension}</p:SidecarForExtension>"""
    (tmp_path / "a.xmp").write_bytes(create_xmp(["Lima"], extra_xml=declaration))
    photo_name = filenames.split()[0]
    (sidecar,) = DirectoryListing([*filenames.split(), "a.xmp"]).list_sidecars(photo_name)
    assert (read_sidecar(tmp_path / photo_name, sidecar) is not None) == is_own


def test_short_name_is_not_chosen_beside_a_video():
    listing = DirectoryListing(["a.jpg", "a.mov"])
    (sidecar,) = select_sidecars_to_write("a.jpg", listing, ["a.jpg"], (), use_lightroom_names=True)
    assert sidecar.name == "a.jpg.xmp"
