"""Search by text and by example: with synthetic embeddings in this process, then with the real model."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tagger_app.catalog import schema
from tagger_app.catalog.photos.store import PhotoFilter, Sort
from tagger_app.errors import ModelMissingError
from tagger_app.query.nodes import QueryError
from tagger_app.query.quoting import quote_value
from tagger_app.worker import search as worker_search
from tagger_app.worker_api import TrainingOutcome
from tests.support.library_helpers import add_unread_photos, stub_base_model
from trainer.inference.embeddings import PhotoEmbeddings, pack_records
from trainer.model_config import STANDARD_MODEL

EMBEDDING_WIDTH = STANDARD_MODEL.tower.width
RED, BLUE, UNRELATED = torch.eye(EMBEDDING_WIDTH)[:3]  # orthogonal unit embeddings
EMBEDDINGS_BY_TEXT = {"a red thing": RED, "a blue thing": BLUE}


@pytest.fixture
def search_library(library, worker, monkeypatch):
    """A library of photos 1 to 6, without embeddings, that searches in-process with a fake text model."""
    # Zero weights and a negative bias: no text is classified as gibberish.
    nonsense_classifier = torch.tensor([0.0] * EMBEDDING_WIDTH + [-9.0])
    monkeypatch.setattr(worker_search, "_embed_query", lambda _encoder, text: EMBEDDINGS_BY_TEXT[text])
    monkeypatch.setattr(worker_search, "_load_nonsense_classifier", lambda: nonsense_classifier)
    worker.search = worker_search
    stub_base_model(library)
    add_unread_photos(library, 6)
    return library


def create_record(embedding, region_embedding=None):
    """Return a packed record with `embedding` in every view, except `region_embedding` in one region."""
    view_embeddings = F.normalize(embedding, dim=0).repeat(1, STANDARD_MODEL.view_count, 1)
    if region_embedding is not None:
        view_embeddings[0, 5] = region_embedding
    log_normalizers = torch.full((1, STANDARD_MODEL.view_count), 40.0)
    return pack_records(PhotoEmbeddings(view_embeddings, log_normalizers))


def store_records(library, records_by_photo, encoder_id=schema.BASE_MODEL_ID):
    """Append records to the embedding file of `encoder_id`, superseding those photos' earlier records."""
    with library._catalog.database.begin_write() as connection:
        connection.execute(
            schema.embeddings.delete()
            .filter_by(encoder_id=encoder_id)
            .where(schema.embeddings.c.photo_id.in_(records_by_photo))
        )
        library._catalog.embeddings.append_records(connection, encoder_id, records_by_photo)


def find_ids(library, query, **options):
    """Return the photo ids that match `query`. Unranked and tied photos are in ascending order."""
    return library.find_photos(query, PhotoFilter(sort=Sort.OLDEST), **options)


def test_text_search_ranks_thresholds_and_combines_with_other_terms(search_library):
    assert find_ids(search_library, "a red thing") == []
    records_by_photo = {
        1: create_record(RED + BLUE),
        2: create_record(BLUE),
        3: create_record(RED),
        4: create_record(UNRELATED, region_embedding=RED),
    }
    store_records(search_library, records_by_photo)
    search_library.annotations.annotate_tag("dog", [1, 5], [])
    assert find_ids(search_library, "a red thing") == [3, 1, 4]
    assert find_ids(search_library, "a red thing", sort_by_relevance=False) == [1, 3, 4]
    assert find_ids(search_library, "a red thing -dog") == [3, 4]
    assert find_ids(search_library, "a red thing OR dog") == [3, 1, 4, 5]
    assert find_ids(search_library, '"a red thing" "a blue thing"') == [1]
    assert find_ids(search_library, '-"a red thing"') == [2, 5, 6]


def test_search_reflects_added_and_replaced_embeddings(search_library):
    store_records(search_library, {1: create_record(RED), 2: create_record(BLUE)})
    assert find_ids(search_library, "a red thing") == [1]
    store_records(search_library, {3: create_record(RED + BLUE)})
    assert find_ids(search_library, "a red thing") == [1, 3]
    store_records(search_library, {3: create_record(BLUE)})
    assert find_ids(search_library, "like:1") == [1]
    store_records(search_library, {1: create_record(BLUE)})  # the superseded record stays in the file
    assert find_ids(search_library, "a red thing") == []


def test_search_ignores_damaged_embeddings(search_library):
    store_records(search_library, {1: create_record(RED), 2: create_record(BLUE), 3: create_record(RED)})
    assert find_ids(search_library, "a red thing") == [1, 3]
    path = search_library._catalog.embeddings.get_path(1)
    record_size = path.stat().st_size // 3
    with path.open("r+b") as file:
        file.write(bytes(2 * record_size))
    assert find_ids(search_library, "a red thing") == [3]
    store_records(search_library, {4: create_record(RED + BLUE)})
    assert search_library.find_similar_photos([3], 1) == [4]


def test_search_uses_both_encoders_until_the_new_one_serves(search_library):
    store_records(search_library, {1: create_record(RED), 2: create_record(BLUE)})
    assert find_ids(search_library, "a red thing") == [1]

    new_model_id = search_library.models.add_model("deep", None, Path("tuned"), 0, TrainingOutcome(True, ""))
    # Photo 3 has an embedding only from the new encoder.
    store_records(search_library, {2: create_record(RED), 3: create_record(RED + BLUE)}, new_model_id)
    assert find_ids(search_library, "a red thing") == [1, 3]
    assert find_ids(search_library, "like:3") == [3, 2]

    store_records(search_library, {1: create_record(BLUE)}, new_model_id)
    search_library._catalog.predictions.switch_serving_model(new_model_id, new_model_id, {})
    assert find_ids(search_library, "a red thing") == [2, 3]


def test_search_by_example(search_library):
    embeddings_by_photo = {1: RED + BLUE, 2: RED, 3: RED, 4: BLUE, 5: RED + BLUE / 2}
    store_records(
        search_library,
        {photo_id: create_record(embedding) for photo_id, embedding in embeddings_by_photo.items()},
    )
    quoted_path = quote_value(str(search_library.directory / "2.jpg"))  # the file of photo 3
    for query in ("like:3", "like:2.JPG", f"like:{quoted_path}"):
        assert find_ids(search_library, query) == [3, 2, 5, 1], query

    assert search_library.find_similar_photos([3], count=9) == [2, 5, 1, 4]
    assert search_library.find_similar_photos([3, 4], count=1) == [1]
    with search_library._catalog.database.begin_write() as connection:
        connection.execute(schema.photos.update().filter_by(id=2), {"status": "missing"})
    assert search_library.find_similar_photos([3], count=1) == [5]
    assert search_library.find_similar_photos([6], count=3) == []

    for query, expected_reason in (
        ("like:6", "not been analysed"),
        ("like:99", "no longer"),
        ("like:x.jpg", "No such"),
    ):
        with pytest.raises(QueryError, match=expected_reason):
            find_ids(search_library, query)


def test_text_search_reports_missing_model(library):
    def raise_model_missing():
        raise ModelMissingError("Not downloaded.")

    library._context.get_base_model_directory = raise_model_missing
    assert find_ids(library, "dog") == []
    with pytest.raises(QueryError, match=r"dgo.*no tag.*Not downloaded"):
        find_ids(library, "dgo")


def test_search_with_real_model(tagged_library):
    def find_stems(query):
        """Return the file name, without its extension, of each match in rank order."""
        photo_ids = tagged_library.find_photos(query, PhotoFilter())
        paths_by_photo = tagged_library.photos.get_paths(photo_ids)
        return [Path(paths_by_photo[photo_id]).stem for photo_id in photo_ids]

    assert find_stems("a woman in an orange space suit") == ["astronaut"]
    assert find_stems("something hot to drink") == ["coffee"]
    assert find_stems("eine Katze") == ["cat"]
    assert find_stems("a red motorbike parked in a garage") == ["motorcycle"]
    assert find_stems("a red motorbike parked in a garage -vehicle") == []
    for unmatched_query in ("kids building a sandcastle", "asdfgh", "xqzvk blorp", "????"):
        assert find_stems(unmatched_query) == []
    assert find_stems("like:rocket.jpg")[0] == "rocket"
