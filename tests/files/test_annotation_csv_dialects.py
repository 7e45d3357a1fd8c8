"""Reading annotation CSV files in the encodings and layouts that spreadsheets save."""

import pytest

from tagger_app.errors import TaggerError
from tagger_app.files import annotation_csv
from tagger_app.files.annotation_csv import AnnotationRow, CsvEncodingError

CSV_TEXT = "path,tag,verdict\na.jpg,Größe,yes\na.jpg,cat,no\nb.jpg,,reviewed\n"


def read_rows(path, encoding=None):
    return [row for _, row in annotation_csv.iter_rows(path, encoding)]


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CSV_TEXT.replace(",", "\t").encode("utf-16"),
        CSV_TEXT.replace("\n", "\r").encode("utf-16-le"),
        CSV_TEXT.replace("path,tag,verdict", '"Path", TAG ,Verdict,,').replace("yes", " Yes,,").encode(),
        ('My "tags, 2024,,\n,,\n' + CSV_TEXT.replace("\n", "\n,,\n\n")).encode(),
        "Verdict,Time,Tag,Path\nyes,noon,Größe,a.jpg\nNO,,cat,a.jpg\nreviewed,,,b.jpg".encode(),
    ],
    ids=["semicolons", "unicode-text", "no-bom", "case-and-spaces", "title-and-empty-rows", "other-columns"],
)
def test_spreadsheet_dialects_give_the_same_rows(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    expected_rows = [
        AnnotationRow("a.jpg", "Größe", "yes"),
        AnnotationRow("a.jpg", "cat", "no"),
        AnnotationRow("b.jpg", "", "reviewed"),
    ]
    assert read_rows(tmp_path / "a.csv") == expected_rows


@pytest.mark.parametrize(
    ("content", "expected_cause"), [(b"a.jpg,dog,yes", "no header"), (b"PK\3\4\0\0", "Save it as CSV")]
)
def test_headerless_and_binary_files_are_rejected(tmp_path, content, expected_cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(TaggerError, match=expected_cause):
        read_rows(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Größe"), ("cp1251", "Бабушка"), ("cp1250", "Łódź"), ("cp932", "東京")]
)
def test_code_page_is_read_only_if_named(tmp_path, encoding, name):
    path = tmp_path / "a.csv"
    path.write_bytes(f"path,tag,verdict\na.jpg,dog,no\na.jpg,{name},yes\n".encode(encoding))
    with pytest.raises(CsvEncodingError, match=r"line 3: the text is not UTF-8.*--encoding"):
        read_rows(path)
    assert [row.tag for row in read_rows(path, encoding)] == ["dog", name]


@pytest.mark.parametrize(
    ("encoding", "expected_cause"),
    [("klingon", "no encoding"), ("base64", "no encoding"), ("ascii", "not ASCII"), ("utf-16", "not UTF-16")],
)
def test_unknown_or_wrong_encoding_is_rejected(tmp_path, encoding, expected_cause):
    (tmp_path / "a.csv").write_bytes(CSV_TEXT.encode())
    with pytest.raises(TaggerError, match=expected_cause):
        read_rows(tmp_path / "a.csv", encoding)


def test_every_offered_code_page_can_be_read(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"path,tag,verdict\na.jpg,dog,yes\n")
    for encoding in annotation_csv.CODE_PAGE_NAMES:
        assert read_rows(tmp_path / "a.csv", encoding) == [AnnotationRow("a.jpg", "dog", "yes")]
