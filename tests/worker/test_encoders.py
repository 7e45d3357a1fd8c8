"""Image and text embeddings from the real base model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tagger_app import paths
from tagger_app.files import reader
from tagger_app.worker import encoders, prompts
from tagger_app.worker_api import EncoderSpec
from trainer.encoders.image_encoder import EncoderCallbacks, ImageEncoder
from trainer.model_config import STANDARD_MODEL

CAPTIONS_BY_FILENAME = {
    "cat.jpg": "A CAT",
    "coffee.jpg": "a cup of coffee",
    "rocket.jpg": "a rocket on its launch pad",
}


@pytest.fixture(scope="module")
def spec(real_model):
    return EncoderSpec(real_model, paths.get_cache_directory())


@pytest.fixture(scope="module")
def images(sample_photos):
    return [reader.read_photo(sample_photos / filename).pixels for filename in CAPTIONS_BY_FILENAME]


@pytest.fixture(scope="module")
def full_precision_embeddings(spec, images):
    """The embeddings of `images`, with shape (images, views, width). View 0 is the whole image."""
    full_precision_spec = replace(spec, use_full_precision=True)
    return np.stack([encoders.encode_image(full_precision_spec, pixels, print) for pixels in images])


def test_fast_embeddings_approximate_full_precision(spec, images, full_precision_embeddings):
    notices = []
    callbacks = EncoderCallbacks(on_conversion_progress=lambda _fraction: None, on_notice=notices.append)
    encoder = ImageEncoder(spec.base_directory, None, spec.cache_directory, device=torch.device("cpu"))
    fast_embeddings = np.stack([encoder.encode_image(pixels, callbacks) for pixels in images])
    assert not notices

    cosines = (fast_embeddings * full_precision_embeddings).sum(-1)
    assert 0.96 < cosines[:, 0].min() < 0.9999
    assert cosines[:, 1:].mean() > 0.92

    word_embeddings = prompts.load_reference_embeddings().numpy()
    fast_scores = fast_embeddings[:, 0] @ word_embeddings.T
    expected_scores = full_precision_embeddings[:, 0] @ word_embeddings.T
    for fast_row, expected_row in zip(fast_scores, expected_scores, strict=True):
        assert fast_row.argmax() == expected_row.argmax()
        assert np.corrcoef(fast_row, expected_row)[0, 1] > 0.97


def test_captions_match_their_images_and_are_cached(spec, full_precision_embeddings, tmp_path, monkeypatch):
    spec = replace(spec, cache_directory=tmp_path)
    text_embeddings = encoders.embed_texts(spec, list(CAPTIONS_BY_FILENAME.values()))
    cosines = text_embeddings @ full_precision_embeddings[:, 0].T
    assert cosines.argmax(0).tolist() == cosines.argmax(1).tolist() == [0, 1, 2]
    assert cosines.diagonal().min() > 0.08

    monkeypatch.setattr(encoders, "_load_text_encoder", None)  # a cache miss now fails
    assert (encoders.embed_texts(spec, ["a cat", "A Cat"]) == text_embeddings[0]).all()
    assert encoders.embed_texts(spec, []).shape == (0, STANDARD_MODEL.tower.width)


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "swapped"])
def test_damaged_text_embedding_is_computed_again(spec, tmp_path, monkeypatch, damage):
    def embed_lengths(texts):
        return torch.tensor([[float(len(text))] * STANDARD_MODEL.tower.width for text in texts])

    monkeypatch.setattr(encoders, "_load_text_encoder", lambda _directory: embed_lengths)
    spec, texts = replace(spec, cache_directory=tmp_path), ["cat", "rocket"]
    expected_embeddings = encoders.embed_texts(spec, texts)
    path, other_path = (tmp_path / "texts").iterdir()
    data = path.read_bytes()
    damaged_data = {
        "zeroed": data[:500] + bytes(500) + data[1000:],
        "truncated": data[:500],
        "swapped": other_path.read_bytes(),
    }
    path.write_bytes(damaged_data[damage])
    assert (encoders.embed_texts(spec, texts) == expected_embeddings).all()
    assert path.read_bytes() == data
