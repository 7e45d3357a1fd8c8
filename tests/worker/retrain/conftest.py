"""Fixtures that run the worker's retraining on a synthetic library, without the real model."""

from functools import partial

import numpy as np
import pytest

from tests.support.synthetic_dataset import (
    AXES,
    SyntheticDataset,
    build_synthetic_tag_set,
    predict_synthetic_zero_shot,
)


@pytest.fixture
def dataset_factory(tmp_path, monkeypatch):
    """A `SyntheticDataset` constructor. The text encoder and the zero-shot model are replaced by fakes."""

    def embed_as_nonsense(_encoder, texts):
        return np.tile(AXES["nonsense"].numpy(), (len(texts), 1))

    monkeypatch.setattr("tagger_app.worker.tag_set.embed_texts", embed_as_nonsense)
    monkeypatch.setattr("tagger_app.worker.dataset.build_tag_set", build_synthetic_tag_set)
    monkeypatch.setattr("trainer.inference.predictor.predict_zero_shot", predict_synthetic_zero_shot)
    return partial(SyntheticDataset, tmp_path)


@pytest.fixture
def dataset(dataset_factory):
    """500 photos without feedback. The zero-shot model mistakes foxes for dogs and misses kittens."""
    return dataset_factory()
