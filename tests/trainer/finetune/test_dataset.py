"""Validation of the fine-tuning dataset, on construction and on loading."""

import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from trainer.errors import TrainerError
from trainer.finetune.dataset import TENSORS_FILENAME, FinetuneDataset


def test_directory_without_metadata_is_rejected(tmp_path):
    with pytest.raises(TrainerError, match="not a training set"):
        FinetuneDataset.load(tmp_path)


def test_saved_tensor_with_wrong_shape_is_reported_as_damage(dataset, tmp_path):
    dataset.save(tmp_path)
    tensors = dataset.to_saved_tensors() | {"weights": dataset.weights[:3].clone()}
    save_file(tensors, tmp_path / TENSORS_FILENAME)
    with pytest.raises(TrainerError, match=re.escape("damaged: weights has shape (3, 3), expected (20, 3)")):
        FinetuneDataset.load(tmp_path)


@pytest.mark.parametrize(
    ("field_name", "value", "expected_message"),
    [
        ("merge_schedule", ["98"], "merge_schedule is ['98'], expected integers above 7"),
        ("is_validation", torch.zeros(20), "is_validation has dtype torch.float32, expected torch.bool"),
        ("is_validation", torch.zeros(20, dtype=torch.bool), "is_validation selects 0 of 20 photos"),
        ("reference_embeddings", torch.zeros(5, 3), "reference_embeddings has shape (5, 3), expected (5, "),
        (
            "prompt_assignments",
            torch.tensor([[0], [12], [1]]),
            "assignments[1] contains 12, expected 0 to 11",
        ),
    ],
)
def test_inconsistent_field_is_named_in_error(dataset, field_name, value, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        replace(dataset, **{field_name: value})
