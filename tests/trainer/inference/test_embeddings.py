"""The record format of embeddings, for the standard model and for one with other dimensions."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from tests.support.random_models import TINY_MODEL
from trainer.inference.embeddings import PhotoEmbeddings, get_record_dtype, pack_records, read_records
from trainer.model_config import STANDARD_MODEL
from trainer.search import EmbeddingIndex


def test_standard_record_has_released_size():
    assert get_record_dtype(STANDARD_MODEL.view_count, STANDARD_MODEL.tower.width).itemsize == 7760


@pytest.mark.parametrize("config", [STANDARD_MODEL, replace(TINY_MODEL, region_starts=(0, 9))])
def test_records_round_trip_and_are_searchable(config, tmp_path):
    torch.manual_seed(0)
    embeddings = normalize(torch.randn(4, config.view_count, config.tower.width), dim=-1)
    photos = PhotoEmbeddings(embeddings, log_normalizers=torch.rand(4, config.view_count))
    path = tmp_path / "records"
    path.write_bytes(pack_records(photos) + b"incomplete record")

    loaded_photos = read_records(path, [3, 1], config)
    assert_close(loaded_photos.embeddings, embeddings[[3, 1]], atol=0.005, rtol=0)
    assert torch.equal(loaded_photos.log_normalizers, photos.log_normalizers[[3, 1]])

    index = EmbeddingIndex(path, config)
    index.load_records(4)
    assert index.compute_similarity([2]).argmax() == 2
    assert index.compute_relevance(embeddings[1, 0]).argmax() == 1
