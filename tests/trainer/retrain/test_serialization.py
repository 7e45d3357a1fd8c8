"""Saving and loading heads, and the errors for damaged files."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.random_models import TINY_MODEL
from trainer.decision import ThresholdModel
from trainer.errors import TrainerError
from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.head import RETIRED_TAG_ID, Head, HeadPart, LinearScorer
from trainer.model_config import STANDARD_MODEL
from trainer.retrain.serialization import LAYOUT_FILENAME, WEIGHTS_FILENAME, load_head, save_head


def build_random_head(tag_ids=(4, 9), capacity="mlp", width=STANDARD_MODEL.tower.width):
    """Return a head of one part, with three kernel centers."""
    tag_count = len(tag_ids)
    threshold_model = ThresholdModel(tag_count, width, capacity)
    for parameter in threshold_model.parameters():
        torch.nn.init.normal_(parameter)
    part = HeadPart(
        tag_ids=torch.tensor(tag_ids),
        linear=LinearScorer(
            gains=torch.rand(tag_count),
            biases=torch.randn(tag_count),
            weights=torch.randn(tag_count, width),
            normalizer_weights=torch.rand(tag_count),
        ),
        scene_mean=torch.rand(width) / width,
        kernel_centers=torch.rand(3, width) / width,
        kernel_weights=torch.randn(tag_count, 3),
        capacity=capacity,
        threshold_model=threshold_model,
    )
    return Head((part,))


def overwrite_tensor(directory, key, tensor):
    """Replace the tensor that the first part of a saved head stores under `key`."""
    path = directory / WEIGHTS_FILENAME
    tensors = {name: saved_tensor.clone() for name, saved_tensor in load_file(path).items()}
    save_file(tensors | {f"0.{key}": tensor}, path)


def overwrite_layout(directory, layout):
    (directory / LAYOUT_FILENAME).write_text(json.dumps(layout))


def test_head_with_several_parts_round_trips(tmp_path):
    head = build_random_head() | build_random_head([9, 12], "offsets")
    save_head(head, tmp_path)
    loaded_head = load_head(tmp_path)
    assert [part.tag_ids.tolist() for part in loaded_head.parts] == [[4, RETIRED_TAG_ID], [9, 12]]

    config = STANDARD_MODEL
    margins, region_indices = torch.randn(5, 2), torch.randint(config.region_count, (5, 2))
    photos = PhotoEmbeddings(
        torch.randn(5, config.view_count, config.tower.width), torch.randn(5, config.view_count)
    )
    for part, loaded_part in zip(head.parts, loaded_head.parts, strict=True):
        expected_margins = part(margins, region_indices, photos).margins
        assert torch.allclose(
            expected_margins, loaded_part(margins, region_indices, photos).margins, atol=1e-3
        )


def test_head_loads_only_for_model_of_its_width(tmp_path):
    save_head(build_random_head(width=TINY_MODEL.tower.width), tmp_path)
    assert load_head(tmp_path, TINY_MODEL).tag_ids == {4, 9}
    with pytest.raises(TrainerError, match=r"'centre' has shape \(32,\), expected \(768,\)"):
        load_head(tmp_path)


@pytest.mark.parametrize(
    ("corrupt_files", "expected_message"),
    [
        (lambda path: (path / WEIGHTS_FILENAME).write_bytes(b"\0" * 20), "damaged"),
        (lambda path: (path / WEIGHTS_FILENAME).unlink(), "damaged"),
        (lambda path: overwrite_layout(path, []), "damaged"),
        (lambda path: overwrite_layout(path, {"version": 99}), "format 99"),
        (
            lambda path: overwrite_layout(path, {"version": 1, "parts": [{"capacity": "x"}]}),
            "capacity is 'x'",
        ),
        (lambda path: overwrite_tensor(path, "biases", torch.tensor([0, torch.nan])), "not finite"),
        (lambda path: overwrite_tensor(path, "directions", torch.zeros(2, 5)), "'directions' has shape"),
        (lambda path: overwrite_tensor(path, "ids", torch.zeros(2)), "'ids' has dtype"),
        (lambda path: overwrite_tensor(path, "offsets", torch.zeros(3)), "offsets"),
    ],
)
def test_damaged_head_raises_error_with_cause(tmp_path, corrupt_files, expected_message):
    save_head(build_random_head(), tmp_path)
    corrupt_files(tmp_path)
    with pytest.raises(TrainerError, match=expected_message):
        load_head(tmp_path)
