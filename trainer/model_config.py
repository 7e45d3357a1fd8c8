"""Everything that is specific to a pretrained base model. Importing this module does not import torch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self


@dataclass(frozen=True)
class TowerConfig:
    """The dimensions of a transformer tower."""

    width: int
    depth: int
    head_count: int
    mlp_width: int


@dataclass(frozen=True)
class ModelConfig:
    """A SigLIP 2 checkpoint, and the way that the app runs it."""

    display_name: str
    repository: str  # on the Hugging Face Hub
    revision: str  # a commit hash
    file_sizes: Mapping[str, int] = field(hash=False)  # file name -> size in bytes
    file_hashes: Mapping[str, str] = field(hash=False)  # file name -> SHA-256, in hexadecimal
    tower: TowerConfig  # of the vision tower and the text tower alike
    image_size: int  # images are resized to a square of this many pixels, without cropping
    patch_size: int  # in pixels
    region_size: int  # the side of a region's initial square, in patches
    region_starts: tuple[int, ...]  # the first patch of each row, and of each column, of regions
    # Patches at which the model stores global information in every image. They draw up to half of all
    # attention, so they come first among the tokens and are never merged.
    register_patches: tuple[int, ...]
    merge_schedule: tuple[int, ...]  # the number of tokens that remain after each block
    text_embeddings_filename: str  # the vocabulary's precomputed embeddings, in the app's resources

    @property
    def download_bytes(self) -> int:
        """The total size of the model's files."""
        return sum(self.file_sizes.values())

    @property
    def grid_size(self) -> int:
        """The number of patches along each side of an image."""
        return self.image_size // self.patch_size

    @property
    def patch_count(self) -> int:
        """The number of patches in an image, and so of tokens before any are merged."""
        return self.grid_size**2

    @property
    def register_count(self) -> int:
        """The number of leading tokens that are never merged."""
        return len(self.register_patches)

    @property
    def region_count(self) -> int:
        """The number of regions, which form a square grid."""
        return len(self.region_starts) ** 2

    @property
    def view_count(self) -> int:
        """The number of embeddings per image: one for the whole image, then one for each region."""
        return 1 + self.region_count

    def to_json(self) -> str:
        """Serialize the configuration, to pass it to another process."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`."""
        fields = json.loads(text)
        tuple_fields = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields | tuple_fields | {"tower": TowerConfig(**fields["tower"])})


STANDARD_MODEL = ModelConfig(
    display_name="SigLIP 2 (base, patch 16, 224 pixels)",
    repository="google/siglip2-base-patch16-224",
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    file_sizes={"config.json": 253, "tokenizer.model": 4_241_003, "model.safetensors": 1_500_800_904},
    file_hashes={
        "config.json": "fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7",
        "tokenizer.model": "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
        "model.safetensors": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    },
    tower=TowerConfig(width=768, depth=12, head_count=12, mlp_width=3072),
    image_size=224,
    patch_size=16,
    region_size=5,
    region_starts=(0, 4, 9),
    register_patches=(1, 13, 28, 41, 55, 153, 167),
    merge_schedule=(190, 180, 164, 146, 128, 112, 98, 86, 76, 66, 58, 52),
    text_embeddings_filename="embeddings.npz",
)
