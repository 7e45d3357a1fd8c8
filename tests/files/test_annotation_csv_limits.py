"""The size limits of an annotation CSV file."""

import os
import threading
from contextlib import suppress

import pytest

from tagger_app.errors import TaggerError
from tagger_app.files import annotation_csv, annotation_table
from tagger_app.files.annotation_table import AnnotationTable, is_within_limits

HEADER = "path,tag,verdict\n"
THREE_ROWS = f"{HEADER}a.jpg,x,yes\nb.jpg,y,yes\nc.jpg,z,yes\n".encode()


@pytest.mark.parametrize(
    ("constant_name", "limit"),
    [("MAX_CSV_ROWS", 3), ("MAX_CSV_PHOTOS", 3), ("MAX_CSV_TAGS", 3), ("MAX_CSV_BYTES", len(THREE_ROWS))],
)
def test_limits_are_inclusive_and_known_to_the_export(tmp_path, monkeypatch, constant_name, limit):
    def set_limit(value):
        for module in (annotation_csv, annotation_table):
            monkeypatch.setattr(module, constant_name, value, raising=False)

    path = tmp_path / "a.csv"
    path.write_bytes(THREE_ROWS)
    rows = [row for _, row in annotation_csv.iter_rows(path)]
    set_limit(limit)
    assert AnnotationTable(path).verdict_count == 3
    assert is_within_limits(rows, len(THREE_ROWS))
    set_limit(limit - 1)
    with pytest.raises(TaggerError, match="the limit of"):
        AnnotationTable(path)
    assert not is_within_limits(rows, len(THREE_ROWS))


@pytest.mark.parametrize(
    ("row", "expected_cause"),
    [
        ("x" * 2_000_000, "line 2: a line can have at most"),
        ('a.jpg,"' + "xxxxxxxxx\n" * 20_000, "line 2: field larger"),
        ("a.jpg,dog," + "x" * 100_000, "must be yes, no or reviewed"),
    ],
    ids=["line", "unclosed-cell", "verdict"],
)
def test_oversized_row_gives_a_short_error(tmp_path, row, expected_cause):
    (tmp_path / "a.csv").write_text(HEADER + row)
    with pytest.raises(TaggerError, match=expected_cause) as error_info:
        AnnotationTable(tmp_path / "a.csv")
    assert len(str(error_info.value)) < 2000


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
@pytest.mark.parametrize("is_endless", [False, True])
def test_pipe_is_read_up_to_the_size_limit(tmp_path, monkeypatch, is_endless):
    def write_pipe():
        with suppress(BrokenPipeError), path.open("wb") as pipe:
            pipe.write(THREE_ROWS)
            while is_endless:
                pipe.write(THREE_ROWS * 100)

    monkeypatch.setattr(annotation_csv, "MAX_CSV_BYTES", 10**6)
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer_thread = threading.Thread(target=write_pipe, daemon=True)
    writer_thread.start()
    if is_endless:
        with pytest.raises(TaggerError, match="limit of 1 MB"):
            AnnotationTable(path)
    else:
        assert AnnotationTable(path).verdict_count == 3
    writer_thread.join()
