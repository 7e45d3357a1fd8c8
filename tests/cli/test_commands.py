"""The `tagger` commands: their output, confirmation prompts and error messages."""

import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tagger_app.cli import app
from tagger_app.errors import TaggerError
from tagger_app.library import Library


def invoke_cli(library, *arguments, **options):
    """Run a command on `library` in this process, for speed, and return Typer's result."""
    return CliRunner().invoke(app, ["--catalog", str(library.directory), *map(str, arguments)], **options)


def parse_json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def run_command(library, photo_directory):
    """A function that runs a command, asserts that it succeeds and returns its standard output.

    The catalog holds the photos of `photo_directory`, and has no model and so no suggestions.
    """

    def run_command(*arguments, **options):
        result = invoke_cli(library, *arguments, **options)
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    library.settings.update(model_directory=str(library.directory))  # a directory without a model
    run_command("scan", photo_directory, "--no-tagging")
    return run_command


def test_correct_list_undo_and_redo(run_command, photo_directory):
    cat_path = photo_directory / "cat.jpg"
    run_command(
        "correct", cat_path, "--add", "KITTEN", "--add", "Pets|<b>Tom</b>", "--remove", "dog", "--reviewed"
    )
    (photo,) = parse_json_lines(run_command("list", "cat", "--json"))
    assert (photo["path"], photo["files"], photo["status"]) == (str(cat_path), [str(cat_path)], "ok")
    assert (photo["width"], photo["height"]) == (451, 300)
    assert photo["reviewed"] is False  # a photo that no model has scored cannot be reviewed
    assert {tag["name"]: tag["state"] for tag in photo["tags"]} == {
        "kitten": "confirmed",
        "<b>Tom</b>": "confirmed",
        "dog": "rejected",
    }
    (photo,) = parse_json_lines(run_command("list", "cat", "--json", "--tag", "poodle", "--tag", "animal"))
    assert [tag["state"] for tag in photo["tags"]] == ["rejected", "confirmed"]
    run_command("undo")
    assert run_command("list", "cat") == ""
    run_command("redo")
    assert run_command("list", "cat") == f"{cat_path}\tkitten, <b>Tom</b>\n"


def test_tag_commands_edit_the_tree(run_command, photo_directory):
    run_command("correct", photo_directory / "cat.jpg", "--add", "Tom")
    run_command("tags", "rename", "tom", "Tommy")
    run_command("tags", "move", "Tommy", "cat")
    run_command("tags", "describe", "Tommy", "typed in another encoding: \udce9")
    run_command("tags", "synonyms", "Tommy", "the tomcat")
    run_command("tags", "adjust", "the tomcat", "-0.05")
    assert "|cat|Tommy\t1\tthe tomcat\n" in run_command("tags", "list")
    run_command("tags", "merge", "Tommy", "cat")
    assert run_command("list", "Tommy").endswith("cat.jpg\tcat\n")


def test_edit_succeeds_when_follow_up_work_fails(run_command, library, photo_directory, monkeypatch):
    def raise_model_error(*_arguments, **_options):
        raise TaggerError("The model is broken.")

    monkeypatch.setattr(Library, "run_pending_work", raise_model_error)
    result = invoke_cli(library, "correct", photo_directory / "cat.jpg", "--add", "Tom")
    assert result.exit_code == 0
    assert "The model is broken." in result.stderr
    assert run_command("list", "Tom").endswith("cat.jpg\tTom\n")


def test_settings_options_set_the_printed_keys(run_command):
    options = ["--model-folder", "", "--full-precision", "--sync-sidecars", "--lightroom-sidecars"]
    assert json.loads(run_command("settings", *options)) == {
        "model_folder": "",
        "full_precision": True,
        "paused": False,
        "sync_sidecars": True,
        "lightroom_sidecars": True,
    }
    settings = json.loads(run_command("settings", "--fast", "--no-sync-sidecars"))
    assert not settings["full_precision"]
    assert not settings["sync_sidecars"]
    assert settings["lightroom_sidecars"]


def test_removing_root_requires_confirmation(run_command, library, photo_directory):
    run_command("correct", photo_directory / "cat.jpg", "--add", "cat")
    declined_result = invoke_cli(library, "folders", "remove", photo_directory, input="n\n")
    assert "Take 8 photos out of the library? Their verdicts are kept." in declined_result.stderr
    assert run_command("folders", "list") == f"{photo_directory}\n"
    run_command("folders", "remove", photo_directory, input="y\n")
    assert run_command("list") == ""


def test_forget_missing_requires_confirmation_and_keeps_other_photos(run_command, library, photo_directory):
    run_command("correct", photo_directory / "cat.jpg", photo_directory / "coins.jpg", "--add", "cat")
    (photo_directory / "cat.jpg").unlink()
    run_command("scan", "--no-tagging")
    declined_result = invoke_cli(library, "forget-missing", input="n\n")
    assert "1 photo and 1 verdict?" in declined_result.stderr
    assert "cat.jpg" in run_command("list", "--view", "missing")
    run_command("forget-missing", "--yes")
    assert run_command("list", "--view", "missing") == ""
    assert run_command("list", "cat") == f"{photo_directory / 'coins.jpg'}\tcat\n"


def test_forget_missing_forgets_a_drive_only_if_it_is_named_and_gone(run_command, library, photo_directory):
    assert invoke_cli(library, "forget-missing", "--drive", photo_directory, "--yes").exit_code != 0
    photo_directory.rename(photo_directory.with_name("gone"))
    declined_result = invoke_cli(library, "forget-missing", "--drive", photo_directory, input="n\n")
    assert "8 photos and 0 verdicts?" in declined_result.stderr
    run_command("forget-missing", "--yes")
    assert "cat.jpg" in run_command("list", "--view", "offline")
    run_command("forget-missing", "--drive", photo_directory, "--yes")
    assert run_command("list") == run_command("list", "--view", "missing") == ""


def test_piped_output_is_utf8_in_any_locale(run_tagger, library):
    cp1252_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    library.tags.add_tags(["café 猫"])
    assert "café 猫\t" in run_tagger(library.directory, "tags", "list", env=cp1252_environment).stdout
    process = run_tagger(library.directory, "tags", "mute", "thé 犬", env=cp1252_environment, check=False)
    assert "thé 犬" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (["scan", "no such folder"], "is not a folder"),
        (["correct", "nowhere.jpg", "--add", "dog"], "is not in the library"),
        (["list", "--jsno"], "no option --jsno"),
        (["trian"], "Did you mean 'train'"),
    ],
)
def test_error_is_one_stderr_line_that_names_the_cause(run_tagger, library, arguments, expected_cause):
    process = run_tagger(library.directory, *arguments, check=False)
    assert process.returncode != 0
    assert process.stdout == ""
    assert expected_cause in process.stderr
    assert process.stderr.count("\n") == 1


def test_offline_scan_reads_photos_and_reports_missing_model(run_tagger, library, photo_directory, tmp_path):
    offline_environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "no models"), "HF_HUB_OFFLINE": "1"}
    process = run_tagger(library.directory, "scan", photo_directory, check=False, env=offline_environment)
    assert process.returncode == 1
    assert "model" in process.stderr.splitlines()[-1]
    photos = library.photos.get_photos(library.photos.list_ids()).values()
    assert all(photo.thumbnail_path.exists() for photo in photos)


def test_copied_catalog_lists_requested_tags_with_scores_in_unit_range(run_tagger, tagged_catalog, tmp_path):
    catalog_copy = shutil.copytree(tagged_catalog, tmp_path / "copy")
    process = run_tagger(
        catalog_copy, "list", "--json", "--tag", "cat", "--tag", "cats", "--tag", "motorcycle"
    )
    tags_by_filename = {Path(photo["path"]).name: photo["tags"] for photo in parse_json_lines(process.stdout)}

    def list_suggested_filenames(tag_index):
        return [name for name, tags in tags_by_filename.items() if tags[tag_index]["state"] == "suggested"]

    assert list_suggested_filenames(tag_index=0) == ["cat.jpg"]
    assert list_suggested_filenames(tag_index=2) == ["motorcycle.jpg"]
    for tags in tags_by_filename.values():
        assert tags[0] == tags[1]  # "cats" is a synonym of "cat"
        for tag in tags:
            assert (tag["score"] > tag["threshold"]) == (tag["state"] == "suggested")
            assert 0 <= tag["score"] <= 1
            assert 0 <= tag["threshold"] <= 1


@pytest.mark.usefixtures("run_command")
@pytest.mark.parametrize(
    ("arguments", "expects_advice"), [(["Rex"], True), (["Rex", "--description", "a pug"], False)]
)
def test_adding_name_only_tag_without_matches_prints_advice(library, arguments, expects_advice):
    result = invoke_cli(library, "tags", "add", *arguments)
    assert "Rex: 0 photos" in result.stderr
    assert ("three examples" in result.stderr) == expects_advice
