"""Feature extractors: SigLIP 2's vision tower, or any timm model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainer.encoders.checkpoint import CONFIG_FILENAME, WEIGHTS_FILENAME, load_vision_tower
from trainer.encoders.vision import VisionTower
from trainer.errors import TrainerError
from trainer.model_config import STANDARD_MODEL, TowerConfig

SIGLIP_NAME = "siglip2"  # a value of `--backbone`, and a key in classifier.json

# `TowerConfig` field -> its key in classifier.json
_SAVED_KEYS_BY_FIELD = {"width": "width", "depth": "depth", "head_count": "heads", "mlp_width": "hidden"}


class Backbone(nn.Module):
    """Maps pixels (photos, image_size, image_size, 3), from 0 to 255, to features (photos, feature_width)."""

    image_size: int
    feature_width: int
    architecture: dict[str, Any]  # JSON from which `build_backbone` recreates the network, without weights


class TimmBackbone(Backbone):
    """The timm model `name` without its classification layer. For VGG16, the features are those of fc7."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, name: str, is_pretrained: bool) -> None:
        """Create the model, downloading its weights if `is_pretrained`. Raises `TrainerError` on failure."""
        import timm

        super().__init__()
        # `create_model` also accepts "hf-hub:" and "local-dir:" names, with which a saved classifier could
        # make it load from any source. Only registered names are allowed.
        if not timm.is_model(name):
            raise TrainerError(f"The backbone {name} is neither {SIGLIP_NAME}, its folder nor a timm model.")
        try:
            network: Any = timm.create_model(name, pretrained=is_pretrained, num_classes=0)
        except (RuntimeError, ValueError, OSError) as error:
            raise TrainerError(f"The backbone {name} cannot be loaded: {error}") from error
        config = network.pretrained_cfg
        self.network = network
        self.image_size = config["input_size"][-1]
        self.feature_width = network.head_hidden_size
        self.architecture = {"timm": name}
        self.register_buffer("pixel_mean", 255 * torch.tensor(config["mean"]), persistent=False)
        self.register_buffer("pixel_std", 255 * torch.tensor(config["std"]), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalize `pixels` as the model expects, and return its features."""
        normalized_pixels = (pixels - self.pixel_mean) / self.pixel_std
        return self.network(normalized_pixels.permute(0, 3, 1, 2))


class SiglipBackbone(Backbone):
    """The app's image encoder."""

    def __init__(self, tower: VisionTower) -> None:
        super().__init__()
        self.tower = tower
        self.image_size = tower.config.image_size
        self.feature_width = tower.config.tower.width
        dimensions = {key: getattr(tower.config.tower, field) for field, key in _SAVED_KEYS_BY_FIELD.items()}
        self.architecture = {SIGLIP_NAME: dimensions}

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the embedding of each whole image, without those of its regions."""
        return self.tower(pixels)[:, 0]


def load_backbone(name: str, is_pretrained: bool = True) -> Backbone:
    """Return a backbone in evaluation mode.

    `name` is "siglip2", a directory that holds a SigLIP 2 model, or the name of a timm model. A named model
    gets downloaded weights if `is_pretrained`, and otherwise random ones.
    """
    if (Path(name) / WEIGHTS_FILENAME).is_file():
        return SiglipBackbone(load_vision_tower(Path(name))).eval()
    if name != SIGLIP_NAME:
        return TimmBackbone(name, is_pretrained).eval()
    tower = load_vision_tower(download_standard_model()) if is_pretrained else VisionTower(STANDARD_MODEL)
    return SiglipBackbone(tower).eval()


def build_backbone(architecture: dict[str, Any]) -> Backbone:
    """Return a backbone with random weights, from a saved `Backbone.architecture`."""
    if SIGLIP_NAME not in architecture:
        return TimmBackbone(architecture["timm"], is_pretrained=False)
    dimensions = architecture[SIGLIP_NAME]
    tower_config = TowerConfig(**{field: dimensions[key] for field, key in _SAVED_KEYS_BY_FIELD.items()})
    return SiglipBackbone(VisionTower(replace(STANDARD_MODEL, tower=tower_config)))


def download_standard_model() -> Path:
    """Download the configuration and weights of the app's base model, and return their directory.

    The app uses the same hub cache, and a cached file costs no request. Raises `TrainerError` on failure.
    """
    from trainer.hub import download_file

    try:
        download_file(STANDARD_MODEL, CONFIG_FILENAME)
        return download_file(STANDARD_MODEL, WEIGHTS_FILENAME).parent
    except Exception as error:  # hub, HTTP and file system errors have no narrower common base class
        raise TrainerError(f"{STANDARD_MODEL.repository} could not be downloaded: {error}") from error
