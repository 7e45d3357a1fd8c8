"""A catalog, sidecars and a CSV file from release 0.1.0 open with nothing lost."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tagger_app.library import Library

RECORD_COUNT_QUERIES = {
    "verdicts": "SELECT count(*) FROM verdicts",
    "reviews": "SELECT count(*) FROM reviews",
    "tags": "SELECT count(*) FROM tags WHERE builtin IS NULL AND NOT deleted",
}


@pytest.fixture
def catalog_directory(release_directory):
    return release_directory / "catalog"


@pytest.fixture
def list_photos(run_command):
    def run_list_command(catalog_directory, *arguments):
        output = run_command(catalog_directory, "list", "--json", "--sort", "name", *arguments).stdout
        return [json.loads(line) for line in output.splitlines()]

    return run_list_command


def get_tag_paths(photos, state):
    """Return each photo's file name, mapped to the paths of its annotated tags in `state`."""
    return {
        Path(photo["path"]).name: {
            "|".join(tag["path"]) for tag in photo["tags"] if tag["source"] and tag["state"] == state
        }
        for photo in photos
    }


def read_csv_rows(path):
    """Return the sorted rows of a verdict CSV, with each photo path reduced to its file name."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return sorted(list((row | {"path": Path(row["path"]).name}).items()) for row in csv.DictReader(file))


def count_records(catalog_directory):
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as connection:
        return {name: connection.execute(query).fetchone()[0] for name, query in RECORD_COUNT_QUERIES.items()}


def test_photos_list_as_released(catalog_directory, expected, list_photos):
    for view, expected_photos in (("all", expected["photos"]), ("missing", expected["missing"])):
        photos = list_photos(catalog_directory, "--view", view)
        assert [{key: photo[key] for key in expected_photos[0]} for photo in photos] == expected_photos


def test_tags_searches_settings_and_models_list_as_released(
    catalog_directory, expected, list_photos, run_command
):
    assert set(expected["tags"]) <= set(run_command(catalog_directory, "tags", "list").stdout.splitlines())
    assert run_command(catalog_directory, "searches", "list").stdout == expected["searches"]
    matches = list_photos(catalog_directory, "--saved", "Cats of 2011")
    assert [photo["path"] for photo in matches] == expected["saved"]
    assert (
        expected["settings"].items() <= json.loads(run_command(catalog_directory, "settings").stdout).items()
    )

    models = [
        line.split("\t") for line in run_command(catalog_directory, "models", "list").stdout.splitlines()
    ]
    # Column 2 is the creation time in the local time zone.
    assert [row[:2] + row[3:] for row in models] == [row[:2] + row[3:] for row in expected["models"]]


def test_every_edit_undoes_and_redoes(catalog_directory, expected):
    initial_counts = count_records(catalog_directory)
    with Library(catalog_directory) as library:
        for expected_step in expected["undo_steps"]:
            label = library.undo_history.undo().label
            assert {"label": label} | count_records(catalog_directory) == expected_step
        for _ in expected["undo_steps"]:
            library.undo_history.redo()
        assert count_records(catalog_directory) == initial_counts
        assert library.undo_history.redo().label == "Reject Journey (1 photo)"


def test_rescan_and_export_keep_every_annotation(catalog_directory, release_directory, run_command, tmp_path):
    run_command(catalog_directory, "scan", "--no-tagging")
    run_command(catalog_directory, "export", "--xmp")
    run_command(catalog_directory, "scan", "--no-tagging")
    run_command(catalog_directory, "export", "--csv", tmp_path / "exported.csv")
    rows = read_csv_rows(tmp_path / "exported.csv")
    former_path_rows = [row for row in rows if dict(row)["verdict"].startswith("tag-")]
    released_rows = read_csv_rows(release_directory / "verdicts.csv")
    assert [row for row in rows if row not in former_path_rows] == released_rows
    assert {(row["tag"], row["verdict"], row["newest_tag"]) for row in map(dict, former_path_rows)} >= {
        ("Trip", "tag-merged", "Journey"),
        ("drink|coffee", "tag-moved", "drink|espresso drink"),
        ("vehicle|bicycle", "tag-deleted", ""),
    }


def test_stored_predictions_need_no_rescoring(catalog_directory, real_model, run_command):
    assert "Applying changed tags" not in run_command(catalog_directory, "scan").stderr


def test_trained_head_scores_stored_embeddings_as_released(
    catalog_directory, expected, list_photos, real_model, run_command
):
    def get_margins(photos):
        return {
            photo["path"]: tag["score"] - tag["threshold"]
            for photo in photos
            for tag in photo["tags"]
            if tag["name"] == "Rex" and tag["state"] == "suggested"
        }

    # Switching models discards the stored predictions, so the head must compute them again.
    run_command(catalog_directory, "models", "use", 1)
    assert not get_margins(list_photos(catalog_directory))
    run_command(catalog_directory, "models", "use", 2)
    expected_margins = get_margins(expected["photos"])
    assert len(expected_margins) == 2
    assert get_margins(list_photos(catalog_directory)) == pytest.approx(expected_margins, abs=1e-3)


def test_csv_restores_annotations_in_new_catalog(
    release_directory, expected, list_photos, run_command, tmp_path
):
    for sidecar in (release_directory / "photos").rglob("*.xmp"):
        sidecar.unlink()
    catalog_directory = tmp_path / "new"
    run_command(catalog_directory, "scan", "--no-tagging", release_directory / "photos")
    run_command(catalog_directory, "import", release_directory / "verdicts.csv")

    photos = list_photos(catalog_directory)
    for state in ("confirmed", "rejected"):
        assert get_tag_paths(photos, state) == get_tag_paths(expected["photos"], state)
    assert [photo["reviewed"] for photo in photos] == [photo["reviewed"] for photo in expected["photos"]]
    missing_photos = list_photos(catalog_directory, "--view", "missing")
    assert list(get_tag_paths(missing_photos, "confirmed").values()) == [{"Lost album"}]


def test_sidecars_give_confirmed_tags_but_not_suggestions(
    release_directory, list_photos, run_command, tmp_path
):
    run_command(tmp_path / "new", "scan", "--no-tagging", release_directory / "photos")
    tag_paths = get_tag_paths(list_photos(tmp_path / "new"), "confirmed")
    assert "animal|cat|Rex" in tag_paths["cat0.jpg"]
    assert {"place|Peru", "animal|dog"} <= tag_paths["scene2.jpg"]
    assert "Rex" in (release_directory / "photos" / "pets" / "cat4.jpg.xmp").read_text("utf-8")
    assert tag_paths["cat4.jpg"] == set()


def test_train_prints_released_keys(catalog_directory, real_model, run_command):
    result = json.loads(run_command(catalog_directory, "train", "--json").stdout)
    assert result.keys() >= {"model", "adopted", "message", "figures"}
