"""Validation of a tuned encoder on import."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.random_models import TINY_TOWER
from trainer.encoders.checkpoint import TUNED_WEIGHTS_FILENAME
from trainer.errors import TrainerError
from trainer.finetune.manifest import MANIFEST_FILENAME, import_encoder


@pytest.mark.parametrize(
    ("tensor_changes", "manifest_changes", "expected_message"),
    [
        ({"head.probe": torch.zeros(3)}, {}, "head.probe, that does not fit"),
        ({"unexpected": torch.zeros(3)}, {}, "unexpected, that does not fit"),
        ({"head.probe": torch.full((1, 1, TINY_TOWER.width), torch.nan)}, {}, "not finite"),
        ({}, {"base": "0"}, "another base model"),
        ({}, {"format": 99}, "another version"),
        ({}, {"pictures": None}, "damaged"),
    ],
)
def test_invalid_encoder_is_not_imported(
    base_directory, tuned_directory, tmp_path, tensor_changes, manifest_changes, expected_message
):
    tensors = load_file(tuned_directory / TUNED_WEIGHTS_FILENAME)
    save_file(tensors | tensor_changes, tmp_path / TUNED_WEIGHTS_FILENAME)
    manifest = json.loads((tuned_directory / MANIFEST_FILENAME).read_text())
    (tmp_path / MANIFEST_FILENAME).write_text(json.dumps(manifest | manifest_changes))
    with pytest.raises(TrainerError, match=expected_message):
        import_encoder(tmp_path, base_directory, tmp_path / "nonexistent")
