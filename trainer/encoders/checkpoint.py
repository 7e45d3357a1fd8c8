"""Reads and writes model weights.

A base directory holds the published checkpoint. A tuned directory holds only the vision tensors that
fine-tuning changed.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainer.encoders.vision import VisionTower
from trainer.errors import TrainerError
from trainer.model_config import STANDARD_MODEL, ModelConfig, TowerConfig
from trainer.storage import compute_fingerprint

CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "model.safetensors"
TOKENIZER_FILENAME = "tokenizer.model"
TUNED_WEIGHTS_FILENAME = "encoder.safetensors"

# `TowerConfig` field -> its key in config.json.
CONFIG_KEYS_BY_FIELD = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "head_count": "num_attention_heads",
    "mlp_width": "intermediate_size",
}


def read_tower(
    base_directory: Path, modality: Literal["vision", "text"], config: ModelConfig = STANDARD_MODEL
) -> tuple[TowerConfig, dict[str, Tensor]]:
    """Return the dimensions and the float32 state dict of one tower of a checkpoint.

    Dimensions that config.json omits are taken from `config`. The tensors are memory-mapped, so they occupy
    memory only once they are used. Raises `TrainerError` if a file is missing or malformed.
    """
    try:
        stored_config = json.loads((base_directory / CONFIG_FILENAME).read_bytes())[f"{modality}_config"]
        tensors = load_file(base_directory / WEIGHTS_FILENAME)
    except (FileNotFoundError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise _create_wrong_model_error(base_directory, config) from error
    stored_dimensions = {
        field: stored_config[key] for field, key in CONFIG_KEYS_BY_FIELD.items() if key in stored_config
    }
    prefix = f"{modality}_model."
    state_dict = {
        name.removeprefix(prefix).removeprefix("encoder.").removeprefix("embeddings."): tensor.float()
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
    return replace(config.tower, **stored_dimensions), state_dict


def load_vision_tower(
    base_directory: Path,
    tuned_directory: Path | None = None,
    merge_schedule: Sequence[int] = (),
    config: ModelConfig = STANDARD_MODEL,
) -> VisionTower:
    """Load the float32 vision tower in evaluation mode. Tuned tensors override those of the base.

    Training the tower does not modify the files. Raises `TrainerError` if the checkpoint does not match
    `config`.
    """
    tower_config, state_dict = read_tower(base_directory, "vision", config)
    if tuned_directory:
        tuned_tensors = load_file(tuned_directory / TUNED_WEIGHTS_FILENAME)
        state_dict |= {name: tensor.float() for name, tensor in tuned_tensors.items()}
    with torch.device("meta"):  # skips allocating and initializing weights that are replaced at once
        tower = VisionTower(replace(config, tower=tower_config), merge_schedule)
    try:
        tower.load_state_dict(state_dict, assign=True)
    except RuntimeError as error:
        raise _create_wrong_model_error(base_directory, config) from error
    return tower.eval()


def save_tuned_weights(tower: VisionTower, base_directory: Path, output_directory: Path) -> None:
    """Save the tensors of `tower` that differ from the base checkpoint, for `load_vision_tower`."""
    _, base_tensors = read_tower(base_directory, "vision", tower.config)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tower.state_dict().items()}
    changed_tensors = {
        name: tensor for name, tensor in tensors.items() if not tensor.equal(base_tensors[name])
    }
    save_file(changed_tensors, output_directory / TUNED_WEIGHTS_FILENAME)


def fingerprint_weights(base_directory: Path, tuned_directory: Path | None = None) -> str:
    """Return a hash that identifies the weights, independent of their location.

    Of the base checkpoint only the MLP output biases are hashed, which suffice to tell checkpoints apart.
    """
    with safe_open(base_directory / WEIGHTS_FILENAME, "pt") as file:
        base_biases = [file.get_tensor(name) for name in sorted(file.keys()) if name.endswith("fc2.bias")]
    tuned_tensors = load_file(tuned_directory / TUNED_WEIGHTS_FILENAME) if tuned_directory else {}
    tuned_names = sorted(tuned_tensors)
    return compute_fingerprint([*base_biases, *tuned_names, *(tuned_tensors[name] for name in tuned_names)])


def _create_wrong_model_error(directory: Path, config: ModelConfig) -> TrainerError:
    return TrainerError(
        f"{directory} holds another model, or a damaged one: choose a folder with the {CONFIG_FILENAME} and "
        f"{WEIGHTS_FILENAME} of {config.display_name}."
    )
