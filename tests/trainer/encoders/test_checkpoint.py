"""Loading, saving and fingerprinting weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tests.support.random_models import TINY_TOWER, save_random_base_model
from trainer.encoders.checkpoint import (
    CONFIG_FILENAME,
    TUNED_WEIGHTS_FILENAME,
    WEIGHTS_FILENAME,
    fingerprint_weights,
    load_vision_tower,
    save_tuned_weights,
)
from trainer.errors import TrainerError


@pytest.mark.parametrize("config_text", ['{"model_type": "bert"}', '{"vision_config": {}}', "[]", "<html>"])
def test_checkpoint_of_another_model_is_rejected(tmp_path, config_text):
    (tmp_path / CONFIG_FILENAME).write_text(config_text)
    save_file({"vision_model.class_embedding": torch.zeros(1)}, tmp_path / WEIGHTS_FILENAME)
    with pytest.raises(TrainerError, match="holds another model"):
        load_vision_tower(tmp_path)


def test_tuned_weights_contain_only_changed_tensors(tiny_base_directory, images, tmp_path):
    tower = load_vision_tower(tiny_base_directory)
    base_fingerprint = fingerprint_weights(tiny_base_directory)
    tower.layers[-1].mlp.fc2.bias.data += torch.randn(TINY_TOWER.width)
    save_tuned_weights(tower, tiny_base_directory, tmp_path)

    assert list(load_file(tmp_path / TUNED_WEIGHTS_FILENAME)) == ["layers.3.mlp.fc2.bias"]
    assert_close(load_vision_tower(tiny_base_directory, tmp_path)(images), tower(images))
    assert fingerprint_weights(tiny_base_directory) == base_fingerprint
    assert fingerprint_weights(tiny_base_directory, tmp_path) != base_fingerprint


def test_different_weights_have_different_fingerprints(tiny_base_directory, tmp_path):
    save_random_base_model(tmp_path, seed=1)
    assert fingerprint_weights(tmp_path) != fingerprint_weights(tiny_base_directory)
