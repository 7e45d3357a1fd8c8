"""A tiny random encoder, a synthetic dataset, and the result of fine-tuning the one on the other."""

import pytest

from tests.support.finetune_inputs import TINY_PLAN, build_color_dataset
from tests.support.random_models import save_random_base_model
from trainer.finetune.runner import finetune_encoder
from trainer.optim.loop import TrainingCallbacks


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    """A base model with four blocks and random weights."""
    return save_random_base_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def dataset():
    """Twenty photos whose three tags say which RGB channels are bright."""
    return build_color_dataset()


@pytest.fixture(scope="module")
def tuned_directory(cpu_training, base_directory, dataset, tmp_path_factory):
    """The output of an uninterrupted run with `TINY_PLAN`."""
    output_directory = tmp_path_factory.mktemp("tuned")
    checkpoint_directory = tmp_path_factory.mktemp("checkpoints")
    finetune_encoder(
        base_directory, dataset, output_directory, checkpoint_directory, TINY_PLAN, TrainingCallbacks()
    )
    return output_directory
