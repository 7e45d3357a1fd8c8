"""Queries against a catalog of random photos, compared with results computed by set operations."""

import random
from datetime import UTC, datetime
from pathlib import Path
from shutil import copytree
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagger_app.catalog import schema
from tagger_app.catalog.photos.store import PhotoFilter, Sort
from tagger_app.files.scanner import ScannedFile
from tagger_app.library import Library
from tagger_app.query.lexer import MAX_TOKENS
from tagger_app.query.nodes import QueryError
from tagger_app.query.parser import MAX_BRACKET_DEPTH
from tagger_app.query.quoting import quote_value
from tests.support.library_helpers import resolve_tag_id

DIRECTORIES = ["2020/Italy", "2020/Italy/Rome", "2021/italy", "Italy again", "50%_'", "50ab'", "Ålesund (2)"]
CAMERAS = [None, "Canon EOS 5D", "Canon EOS R", "Apple iPhone 15"]
TIMES = ["1965-05-01T12:00:00", "2019-12-31T23:59:59", "2020-01-01", "2020-02-29T23:59:59", "2020-03-01"]
TAG_NAMES = ["animal", "dog", "golden retriever", "cat", "beach"]
TAG_STATES = ("confirmed", "suggested", "rejected")
PHOTO_IDS = range(1, 81)
REVIEWED_PHOTO_IDS = range(1, 11)


class PhotoAttributes(NamedTuple):
    """The searchable attributes of one generated photo."""

    directory: str
    camera: str | None
    time: str  # ISO 8601, in UTC
    rating: int | None
    status: str


class SearchFixture(NamedTuple):
    """A library of generated photos, and the expected result of each single-term query."""

    library: Library
    expected_ids_by_query: dict[str, set[int]]  # including missing photos
    visible_ids: set[int]  # the photos that are not missing

    def find_ids(self, query):
        return set(self.library.find_photos(query, PhotoFilter()))


@pytest.fixture(scope="module")
def search_fixture(empty_catalog, tmp_path_factory):
    rng = random.Random(0)
    with Library(Path(copytree(empty_catalog, tmp_path_factory.mktemp("search") / "catalog"))) as library:
        root = library.roots.add_root(library.directory)
        attributes_by_id = {photo_id: draw_photo_attributes(rng) for photo_id in PHOTO_IDS}
        insert_photos(library, root, attributes_by_id)
        add_random_predictions_and_annotations(library, rng)
        expected = compute_attribute_results(attributes_by_id, root.path)
        expected |= compute_tag_results(library, readable_ids=set(PHOTO_IDS) - expected["state:unreadable"])
        yield SearchFixture(library, expected, visible_ids=set(PHOTO_IDS) - expected["state:missing"])


def draw_photo_attributes(rng):
    return PhotoAttributes(
        directory=rng.choice(DIRECTORIES),
        camera=rng.choice(CAMERAS),
        time=rng.choice(TIMES),
        rating=rng.choice([None, -1, 0, 1, 3, 5]),
        status=rng.choice(["ok"] * 6 + ["offline", "unreadable", "missing"]),
    )


def add_file_records(library, root, relative_paths):
    """Add one photo for each of `relative_paths` under `root`, without creating files."""
    files = [
        ScannedFile(str(Path(root.path, path)), size=1, mtime_ns=1, sidecar_stamp="")
        for path in relative_paths
    ]
    library._catalog.file_records.save_files(root.id, None, files)


def insert_photos(library, root, attributes_by_id):
    """Add photos with these attributes to an empty library, which assigns the ids 1, 2, 3 and so on."""
    paths = [f"{photo.directory}/{photo_id}.jpg" for photo_id, photo in attributes_by_id.items()]
    add_file_records(library, root, paths)
    with library._catalog.database.begin_write() as connection:
        for photo_id, photo in attributes_by_id.items():
            timestamp = datetime.fromisoformat(photo.time).replace(tzinfo=UTC).timestamp()
            values = {
                "date": timestamp,
                "camera": photo.camera,
                "rating": photo.rating,
                "status": photo.status,
            }
            connection.execute(schema.photos.update().filter_by(id=photo_id), values)
            if photo.status == "missing":
                connection.execute(
                    schema.files.update().filter_by(photo_id=photo_id), {"presence": "missing"}
                )


def add_random_predictions_and_annotations(library, rng):
    """Suggest up to two tags on each photo, annotate 20 photos for each tag, and mark some as reviewed."""
    tree = library.tags.get_tree()
    tag_ids = [tree.resolve_tag(name).id for name in TAG_NAMES]
    for photo_id in PHOTO_IDS:
        margins_by_tag = dict.fromkeys(tag_ids, -0.1)
        for suggested_id in rng.sample(tag_ids, rng.randint(0, 2)):
            margins_by_tag |= dict.fromkeys(tree.get_path_ids(suggested_id), 0.1)
        confidence, region_index = 0.5, 0
        rows = [
            (photo_id, tag_id, margin, confidence, region_index) for tag_id, margin in margins_by_tag.items()
        ]
        library._catalog.predictions.replace_predictions(schema.BASE_MODEL_ID, (), rows)
    for tag_id in tag_ids:
        annotated_ids = rng.sample(list(PHOTO_IDS), 20)
        positive_ids, negative_ids = annotated_ids[:8], annotated_ids[8:]
        library.annotations.annotate_tag(tag_id, positive_ids, negative_ids)
    library.annotations.annotate_photos(REVIEWED_PHOTO_IDS, mark_reviewed=True)


def compute_attribute_results(attributes_by_id, root_path):
    """Return the expected photo ids of the queries that depend on `PhotoAttributes`, by query."""

    def select_ids(predicate):
        return {photo_id for photo_id, photo in attributes_by_id.items() if predicate(photo)}

    readable_ids = select_ids(lambda photo: photo.status != "unreadable")
    quoted_absolute_path = quote_value(str(Path(root_path, "2020")))
    return {
        "folder:italy": select_ids(lambda photo: photo.directory in DIRECTORIES[:3]),
        "folder:2020/Italy": select_ids(lambda photo: photo.directory in DIRECTORIES[:2]),
        "folder:again": select_ids(lambda photo: photo.directory == "Italy again"),
        "folder:50%_'": select_ids(lambda photo: photo.directory == "50%_'"),
        'folder:"a\u030alesund (2)"': select_ids(lambda photo: photo.directory == "Ålesund (2)"),
        f"folder:{quoted_absolute_path}": select_ids(lambda photo: photo.directory in DIRECTORIES[:2]),
        "camera:canon": select_ids(lambda photo: photo.camera in ("Canon EOS 5D", "Canon EOS R")),
        'camera:"canon 5d"': select_ids(lambda photo: photo.camera == "Canon EOS 5D"),
        "camera:%": set(),
        "date:2020": select_ids(lambda photo: photo.time.startswith("2020")),
        "date:2019-12-31..2020-02": select_ids(lambda photo: photo.time in TIMES[1:4]),
        "date:<2020": select_ids(lambda photo: photo.time < "2020"),
        "rating:3+": select_ids(lambda photo: photo.rating in (3, 5)),
        "rating:0": select_ids(lambda photo: photo.rating in (None, 0)),
        "rating:-1": select_ids(lambda photo: photo.rating == -1),
        "state:reviewed": readable_ids & set(REVIEWED_PHOTO_IDS),
        "state:unreviewed": readable_ids - set(REVIEWED_PHOTO_IDS),
        "state:ok": select_ids(lambda photo: photo.status == "ok"),
        "state:offline": select_ids(lambda photo: photo.status == "offline"),
        "state:unreadable": select_ids(lambda photo: photo.status == "unreadable"),
        "state:missing": select_ids(lambda photo: photo.status == "missing"),
    }


def compute_tag_results(library, readable_ids):
    """Return the expected photo ids of the tag queries, by query, from each photo's tag states."""
    tree = library.tags.get_tree()
    tags_by_photo = library.photos.get_photo_tags(list(PHOTO_IDS))
    expected = {}
    for state in TAG_STATES:
        expected[f"state:{state}"] = {
            photo_id
            for photo_id in PHOTO_IDS
            if any(tag.state == state and not tree[tag.tag_id].is_heading for tag in tags_by_photo[photo_id])
        }
    expected["state:untagged"] = readable_ids - expected["state:confirmed"] - expected["state:suggested"]

    for name in TAG_NAMES:
        requested_tags = library.photos.get_requested_tags(list(PHOTO_IDS), [tree.resolve_tag(name).id], {})
        quoted_name = quote_value(name)
        for state in TAG_STATES:
            expected[f"{state}:{quoted_name}"] = {
                photo_id for photo_id in PHOTO_IDS if requested_tags[photo_id][0].state == state
            }
        expected[name] = expected[f"confirmed:{quoted_name}"] | expected[f"suggested:{quoted_name}"]
    return expected


def test_each_term_and_its_negation(search_fixture):
    visible_ids = search_fixture.visible_ids
    for query, expected_ids in search_fixture.expected_ids_by_query.items():
        assert expected_ids or query == "camera:%", f"no generated photo matches {query}"
        if query != "state:missing":
            assert search_fixture.find_ids(query) == expected_ids & visible_ids, query
            assert search_fixture.find_ids(f"-{query}") == visible_ids - expected_ids, query


def test_missing_photos_match_only_state_missing(search_fixture):
    missing_ids = search_fixture.expected_ids_by_query["state:missing"]
    missing_in_italy = missing_ids & search_fixture.expected_ids_by_query["folder:italy"]
    assert missing_in_italy
    assert search_fixture.find_ids("state:missing") == missing_ids
    assert search_fixture.find_ids("state:missing folder:italy") == missing_in_italy


class QueryCase(NamedTuple):
    query: str
    expected_ids: set[int]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.data())
def test_boolean_operators_equal_set_operations(search_fixture, data):
    visible_ids = search_fixture.visible_ids

    def negate_case(prefix, case):
        return QueryCase(prefix + case.query, visible_ids - case.expected_ids)

    def join_cases(left, operator, right):
        set_operation = set.union if operator == " OR " else set.intersection
        expected_ids = set_operation(left.expected_ids, right.expected_ids)
        return QueryCase(f"({left.query}{operator}{right.query})", expected_ids)

    def build_operator_strategy(operands):
        joined = [
            st.builds(join_cases, operands, st.just(operator), operands)
            for operator in (" ", " AND ", " OR ")
        ]
        return st.one_of(*joined, st.builds(negate_case, st.sampled_from(["-", "NOT "]), operands))

    single_term_cases = [
        QueryCase(query, expected_ids & visible_ids)
        for query, expected_ids in search_fixture.expected_ids_by_query.items()
        if query != "state:missing"
    ]
    case = data.draw(st.recursive(st.sampled_from(single_term_cases), build_operator_strategy, max_leaves=6))
    assert search_fixture.find_ids(case.query) == case.expected_ids


@pytest.mark.parametrize(
    "innermost_term", ['suggested:"dog"', "state:suggested", "state:untagged", "folder:again"]
)
def test_maximum_nesting_stays_within_sqlite_limits(search_fixture, innermost_term):
    ids_by_query = search_fixture.expected_ids_by_query
    query, expected_ids = innermost_term, ids_by_query[innermost_term]
    for depth in range(MAX_BRACKET_DEPTH + 1):
        operand = f"({query})" if depth else query
        query = f"cat OR beach -{operand}"
        expected_ids = ids_by_query["cat"] | (ids_by_query["beach"] - expected_ids)
    assert search_fixture.find_ids(query) == expected_ids & search_fixture.visible_ids


def test_maximum_token_count_stays_within_sqlite_limits(search_fixture):
    assert search_fixture.find_ids(" ".join(["dog"] * MAX_TOKENS)) == search_fixture.find_ids("dog")


def test_photo_filter_narrows_and_sorts_results(search_fixture):
    library = search_fixture.library
    dog_id, cat_id = resolve_tag_id(library, "dog"), resolve_tag_id(library, "cat")
    assert set(library.find_photos("dog", PhotoFilter(tag_ids=(cat_id,)))) == search_fixture.find_ids(
        "dog cat"
    )
    ids_by_confidence = library.photos.list_ids(PhotoFilter(tag_ids=(dog_id,), sort=Sort.CONFIDENCE))
    assert library.find_photos("dog", PhotoFilter(sort=Sort.CONFIDENCE)) == ids_by_confidence


def test_field_values_are_listed_for_completion(search_fixture):
    compiler = search_fixture.library._catalog.search
    assert compiler.list_field_values("camera") == ["Apple iPhone 15", "Canon EOS 5D", "Canon EOS R"]
    assert {"2020", "Italy", "italy", "Rome"} <= set(compiler.list_field_values("folder"))
    assert compiler.list_field_values("date") == []


def test_directory_cache_is_invalidated_by_another_connection(library):
    with pytest.raises(QueryError, match=r"character 5 .*No folder"):
        library.find_photos("dog folder:new", PhotoFilter())
    with Library(library.directory) as other_library:
        root = other_library.roots.add_root(other_library.directory)
        add_file_records(other_library, root, [f"{i}/new/a.jpg" for i in range(250)])
    assert len(library.find_photos("folder:new", PhotoFilter())) == 250
