"""Exporting annotations to a CSV file and importing them, into the same or a second catalog."""

import csv
import shutil

import pytest

from tagger_app.catalog.annotations.store import load_feedback_snapshot
from tagger_app.errors import TaggerError
from tests.support.images import create_xmp
from tests.support.scripted_model import ScriptedModel

# Names that a spreadsheet, a CSV parser or SQL's LIKE could misinterpret.
SPECIAL_TAG_NAMES = ["=1+1", "'=quoted", "<b>x</b>", "50%_'", "-5", "@home", 'say "a;b,c"', "東京"]
FORMULA_PREFIXES = ("=", "+", "-", "@")

pytestmark = pytest.mark.usefixtures("two_photos")


@pytest.fixture
def two_photos(library_fixture):
    """Adds `a.jpg`, which has the keyword "People|Rose", and `b.jpg` to the library."""
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=["People|Rose"]))
    library_fixture.add_photo("b.jpg")
    library_fixture.scan_and_ingest()


def collect_feedback(library_fixture, file_names):
    """Return the sets of annotations, reviews and impressions, with names and paths in place of ids."""
    catalog = library_fixture.library._catalog
    tree = catalog.tags.get_tree()
    names_by_photo = {library_fixture.get_photo_id(name): name for name in file_names}
    snapshot = load_feedback_snapshot(catalog.database, tree, dict.fromkeys(names_by_photo, 0), None)
    annotations = {
        (
            names_by_photo[photo_id],
            tree.get_path(tag_id),
            tree[tag_id].builtin_name,
            is_positive,
            source,
            round(timestamp, 6),
        )
        for photo_id, tag_id, is_positive, source, timestamp in snapshot.annotations
    }
    reviews = {
        (names_by_photo[photo_id], round(timestamp, 6), tree.get_path(last_tag_id), is_random_sample)
        for photo_id, timestamp, last_tag_id, is_random_sample in snapshot.reviews
    }
    impressions = {
        (names_by_photo[photo_id], tree.get_path(tag_id), was_suggested)
        for photo_id, tag_id, was_suggested in snapshot.impressions
    }
    return annotations, reviews, impressions


def predict_tags(library_fixture, file_name, **margins_by_tag_name):
    """Install a fake model that gives one photo these margins. A positive margin is a suggestion."""
    model = ScriptedModel(library_fixture.library, library_fixture.worker)
    photo_id = library_fixture.get_photo_id(file_name)
    for tag_name, margin in margins_by_tag_name.items():
        model.set_margins(library_fixture.get_tag_id(tag_name), {photo_id: margin})


def import_csv_text(library_fixture, text):
    """Import `text` as the file `in.csv` in the photo directory, and return the summary."""
    library_fixture.write_file("in.csv", text.encode())
    return library_fixture.library.csv_transfer.import_csv(library_fixture.directory / "in.csv")


def test_round_trip_is_exact_and_accepts_no_new_suggestions(
    library_fixture, second_library_fixture, tmp_path
):
    source, target, csv_path = library_fixture, second_library_fixture, tmp_path / "all.csv"
    predict_tags(source, "b.jpg", animal=0.2, cat=0.2, beach=-0.1)
    source.annotate_photo(
        "a.jpg", add=[*SPECIAL_TAG_NAMES, "|rose", "|animal|poodle", "sunset"], remove=["dog"]
    )
    source.annotate_photo("b.jpg", mark_reviewed=True, is_random_sample=True)
    source.library.tags.add_tags(["made after the review"])
    source.library.tags.rename_tag(source.get_tag_id("animal"), "Tier")
    source.library.csv_transfer.export_csv(csv_path)
    with csv_path.open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(FORMULA_PREFIXES)]

    target.scan_and_ingest()
    predict_tags(target, "b.jpg", food=0.3)
    target.library.csv_transfer.import_csv(csv_path)
    expected_feedback = collect_feedback(source, ["a.jpg", "b.jpg"])
    assert all(expected_feedback)
    assert collect_feedback(target, ["a.jpg", "b.jpg"]) == expected_feedback
    assert target.get_tag_paths("b.jpg", "suggested") == {"food"}


def test_import_matches_moved_photos_and_keeps_annotations_of_absent_ones(
    library_fixture, second_library_fixture, tmp_path
):
    source, target, csv_path = library_fixture, second_library_fixture, tmp_path / "all.csv"
    source.annotate_photo("a.jpg", add=["cat"])
    source.annotate_photo("b.jpg", add=["dog"])
    source.library.csv_transfer.export_csv(csv_path)
    (source.directory / "a.jpg").rename(source.directory / "moved.jpg")
    (source.directory / "b.jpg").rename(tmp_path / "away.jpg")
    source.add_photo("b.jpg", scene_seed=1)  # a different image at the exported path

    target.scan_and_ingest()
    assert target.library.csv_transfer.import_csv(csv_path).absent_photo_count == 1
    assert target.get_tag_paths("moved.jpg") == {"animal|cat", "person|Rose"}
    assert not target.get_tag_paths("b.jpg")

    shutil.move(tmp_path / "away.jpg", source.directory / "back.jpg")
    target.scan_and_ingest()
    assert target.get_tag_paths("back.jpg") == {"animal|dog"}
    photo_id = target.get_photo_id("back.jpg")
    assert target.library.photos.get_photos([photo_id])[photo_id].width == 96


def test_rows_apply_in_order_as_one_undo_step(library_fixture):
    predict_tags(library_fixture, "b.jpg", food=0.2, water=0.2)
    lines = [
        "path,tag,verdict",
        "b.jpg,poodle,yes",
        "B.JPG,Dog,no",
        f"{library_fixture.directory / 'b.jpg'},food,no",
        "b.jpg,New,yes",
        "b.jpg,,reviewed",
    ]
    summary = import_csv_text(library_fixture, "\n".join(lines))
    assert summary.message == "Imported 5 verdicts on 1 photo."
    assert library_fixture.get_tag_paths("b.jpg") == {"New", "water"}
    assert library_fixture.get_tag_paths("b.jpg", "rejected") == {"animal|dog", "food"}

    library_fixture.library.undo_history.undo()
    assert not library_fixture.get_tag_paths("b.jpg")
    assert not library_fixture.library.tags.get_tree().find_tags("New")


@pytest.mark.parametrize(
    ("invalid_row", "expected_cause"),
    [
        ("a.jpg,dog,maybe", "'maybe'"),
        ("nowhere.jpg,dog,yes", "nowhere.jpg is not in the library"),
        ("a.jpg,,yes", "tag is empty"),
        ("a.jpg,dog,reviewed", "takes no tag"),
        ("a.jpg,Paris, France,yes", "more cells"),
        ("a.jpg,rose,yes", "fits several tags"),
        ('a.jpg,"dog,yes\nb.jpg,cat,yes', "end of data"),
    ],
)
def test_invalid_row_reports_its_line_and_applies_nothing(library_fixture, invalid_row, expected_cause):
    with pytest.raises(TaggerError, match=f"in.csv, line 4: .*{expected_cause}"):
        import_csv_text(library_fixture, f"path,tag,verdict\nb.jpg,New,yes\n\n{invalid_row}\n")
    assert not library_fixture.get_tag_paths("b.jpg")
    assert not library_fixture.library.tags.get_tree().find_tags("New")
