"""Base models with random weights. GPU machines import this, so it must not import `tagger_app`."""

import json
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from trainer.encoders.checkpoint import CONFIG_FILENAME, CONFIG_KEYS_BY_FIELD, WEIGHTS_FILENAME
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL, TowerConfig

TINY_TOWER = TowerConfig(width=32, depth=4, head_count=2, mlp_width=64)
TINY_MODEL = replace(STANDARD_MODEL, tower=TINY_TOWER)


def save_random_base_model(directory: Path, tower_config: TowerConfig = TINY_TOWER, seed: int = 0) -> Path:
    """Seed torch's global RNG, save a new random vision tower as a base model, and return `directory`."""
    torch.manual_seed(seed)
    save_base_model(VisionTower(replace(STANDARD_MODEL, tower=tower_config)), directory)
    return directory


def save_base_model(tower: VisionTower, directory: Path) -> None:
    """Write `tower` to `directory` in the published checkpoint's format, without a text tower."""
    dimensions = {key: getattr(tower.config.tower, field) for field, key in CONFIG_KEYS_BY_FIELD.items()}
    (directory / CONFIG_FILENAME).write_text(json.dumps({"vision_config": dimensions}))
    tensors = {f"vision_model.{name}": tensor for name, tensor in tower.state_dict().items()}
    save_file(tensors, directory / WEIGHTS_FILENAME)
