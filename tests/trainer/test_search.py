"""The in-memory embedding index, compared with exact scoring of every record."""

import torch
from torch.nn import functional as F

from trainer import search
from trainer.inference.embeddings import LOGIT_SCALE, PhotoEmbeddings, pack_records, read_records
from trainer.model_config import STANDARD_MODEL

PHOTO_COUNT = 50
SHORTLIST_SIZE = 20


def test_index_matches_exact_scoring(tmp_path, monkeypatch):
    # Small sizes, so that every loop over reads and blocks runs several times.
    monkeypatch.setattr(search, "RECORDS_PER_READ", 16)
    monkeypatch.setattr(search, "ROWS_PER_BLOCK", 8)
    monkeypatch.setattr(search, "SHORTLIST_SIZE", SHORTLIST_SIZE)
    monkeypatch.setattr(search, "FULL_RECORDS_PER_READ", 7)
    width = STANDARD_MODEL.tower.width
    generator = torch.Generator().manual_seed(0)
    embeddings = F.normalize(
        torch.randn(PHOTO_COUNT, STANDARD_MODEL.view_count, width, generator=generator), dim=-1
    )
    text_embeddings = torch.eye(width)[:9]
    path = tmp_path / "records"
    path.write_bytes(pack_records(PhotoEmbeddings.from_embeddings(embeddings, text_embeddings)))

    index = search.EmbeddingIndex(path)
    for record_count in (1, 3, 40, PHOTO_COUNT):
        index.load_records(record_count)

    photos = read_records(path, range(PHOTO_COUNT))
    whole_image_embeddings = photos.embeddings[:, 0]
    expected_similarity = whole_image_embeddings @ F.normalize(whole_image_embeddings[7], dim=0)
    assert torch.allclose(index.compute_similarity([7]), expected_similarity, atol=1e-5)

    query = text_embeddings[0]
    whole_image_logits = (
        LOGIT_SCALE * whole_image_embeddings @ query - search.NORMALIZER_WEIGHT * photos.log_normalizers[:, 0]
    )
    shortlist_rows = whole_image_logits.topk(SHORTLIST_SIZE).indices
    expected_relevance = search.compute_exact_relevance(photos, query)[shortlist_rows]
    assert torch.allclose(index.compute_relevance(query)[shortlist_rows], expected_relevance, atol=1e-4)
