"""Fixtures for the encoder tests, which use random weights and synthetic images."""

import pytest

from tests.support.random_models import save_random_base_model
from trainer.encoders.image_encoder import EncoderCallbacks
from trainer.encoders.quantization import draw_dead_leaves_images


@pytest.fixture(scope="session")
def images():
    """Eight distinct uint8 images, of the standard model's input size."""
    return draw_dead_leaves_images(8)


@pytest.fixture(scope="session")
def tiny_base_directory(tmp_path_factory):
    """A base model with a random `TINY_TOWER`."""
    return save_random_base_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def notices():
    """The messages that `callbacks` has received."""
    return []


@pytest.fixture
def callbacks(notices):
    return EncoderCallbacks(on_conversion_progress=lambda _fraction: None, on_notice=notices.append)
