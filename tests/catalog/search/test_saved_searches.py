"""Saving, renaming and deleting searches, and updating their tag references."""

import pytest

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.errors import TaggerError
from tests.support.library_helpers import add_unread_photos, scan_and_ingest


def run_saved_search(library, name):
    """Return the set of photo ids that the saved search `name` matches."""
    return set(library.find_photos(library.saved_searches.get_query(name), PhotoFilter()))


def test_save_rename_and_delete(library):
    saved_searches = library.saved_searches
    library.search.save_search("Pets", "dog OR cat")
    library.search.save_search("<b>x</b>", "rating:5")
    with pytest.raises(TaggerError, match="already"):
        library.search.save_search("pets", "dog")
    with pytest.raises(TaggerError, match="already"):
        saved_searches.rename_search("<b>x</b>", "PETS")
    for name, query in (("Invalid query", "(dog"), ("Blank query", " "), (" ", "dog")):
        with pytest.raises(TaggerError):
            library.search.save_search(name, query)
    assert saved_searches.list_searches() == [("<b>x</b>", "rating:5"), ("Pets", "dog OR cat")]

    library.search.save_search("pets", "dog", replace=True)
    saved_searches.rename_search("PETS", "Dogs")
    saved_searches.delete_search("<b>x</b>")
    assert saved_searches.list_searches() == [("Dogs", "dog")]


def test_query_tracks_renamed_merged_and_deleted_tags(library):
    rex_photo_id, fido_photo_id, _ = add_unread_photos(library, 3)
    rex_tag_id = library.annotations.annotate_tag("Rex", [rex_photo_id], [])
    fido_tag_id = library.annotations.annotate_tag("Fido", [fido_photo_id], [])
    library.search.save_search("Mine", "Rex -beach OR confirmed:rex")

    library.tags.rename_tag(rex_tag_id, 'King "Rex"')
    assert run_saved_search(library, "Mine") == {rex_photo_id}
    library.undo_history.undo()
    assert library.saved_searches.get_query("Mine") == "Rex -beach OR confirmed:rex"

    library.tags.merge_tag(rex_tag_id, fido_tag_id)
    assert run_saved_search(library, "Mine") == {rex_photo_id, fido_photo_id}

    library.tags.delete_tag(fido_tag_id)
    with pytest.raises(TaggerError, match="There is no tag “Rex”"):
        run_saved_search(library, "Mine")


def test_relative_paths_mean_the_same_from_any_working_directory(library_fixture, monkeypatch):
    library, directory = library_fixture.library, library_fixture.directory
    for name in ("first", "second"):
        (directory / name / "my trip").mkdir(parents=True)
        library_fixture.add_photo(f"{name}/my trip/a.jpg")
    library_fixture.scan_and_ingest()
    photo_id = library_fixture.get_photo_id("first/my trip/a.jpg")
    library_fixture.annotate_photo("first/my trip/a.jpg", add=["Rex"])
    monkeypatch.chdir(directory / "first" / "my trip")
    library.search.save_search("Here", '(folder:. Rex) -folder:"../../second" folder:first')
    library.search.save_search("Alike", "like:a.jpg -like:./a.jpg")

    monkeypatch.chdir(directory / "second" / "my trip")
    library.tags.rename_tag(library_fixture.get_tag_id("Rex"), "King")
    assert run_saved_search(library, "Here") == {photo_id}
    assert library.saved_searches.get_query("Alike") == f"like:{photo_id} -like:{photo_id}"


def test_cli_saves_and_runs_searches(library, photo_directory, run_tagger):
    trip_directory = photo_directory / "My Holiday"
    trip_directory.mkdir()
    for name in ("cat.jpg", "rocket.jpg"):
        (photo_directory / name).rename(trip_directory / name)
    scan_and_ingest(library, photo_directory)
    library.annotations.annotate_photos([library.photos.get_id_by_path(trip_directory / "cat.jpg")], ["cat"])

    run_tagger(library.directory, "searches", "save", "Trip", f"folder:{trip_directory}", "-animal")
    assert run_tagger(library.directory, "searches", "list").stdout.startswith("Trip\tfolder:")
    listing = run_tagger(library.directory, "list", "--saved", "trip").stdout
    assert listing == f"{trip_directory / 'rocket.jpg'}\t\n"

    process = run_tagger(library.directory, "list", "cat", "(dog", check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "tagger: In the query at character 5 (“(”): This bracket is never closed.\n"
