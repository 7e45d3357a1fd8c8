"""The column names of the annotation CSV, which are independent of the field names of its rows."""

from tagger_app.files.annotation_csv import AnnotationRow, RowKind, read_rows, write_rows


def test_each_field_is_written_to_its_column_and_read_back(tmp_path):
    row = AnnotationRow(
        path="a.jpg",
        tag="=dog",
        kind=RowKind.POSITIVE,
        source="click",
        timestamp=60.0,
        newest_tag="cat",
        content_hash="c0",
        image_hashes="a1 b2",
        taken_at=-60.0,
    )
    path = tmp_path / "annotations.csv"
    write_rows(path, [row])
    assert path.read_text("utf-8-sig").splitlines() == [
        "path,tag,verdict,source,time,newest_tag,content_hash,picture_hash,taken",
        "a.jpg,'=dog,yes,click,1970-01-01T00:01:00+00:00,cat,c0,a1 b2,1969-12-31T23:59:00+00:00",
    ]
    assert read_rows(path) == {2: row}  # keyed by line number
