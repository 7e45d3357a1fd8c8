"""The self-contained input of fine-tuning, which can be saved and used on another machine."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainer.errors import TrainerError
from trainer.model_config import STANDARD_MODEL
from trainer.storage import compute_fingerprint, write_atomically

TENSORS_FILENAME = "training-set.safetensors"
METADATA_FILENAME = "training-set.json"
FORMAT_VERSION = 1

# `FinetuneDataset` field -> its key in the tensor file. The fingerprint depends on this order.
_SAVED_KEYS_BY_FIELD = {
    "pixels": "pixels",
    "is_validation": "validating",
    "targets": "targets",
    "weights": "weights",
    "margin_offsets": "offsets",
    "prompt_assignments": "wordings",
    "text_embeddings": "texts",
    "reference_embeddings": "reference",
}


@dataclass(frozen=True)
class FinetuneDataset:
    """Images, their labels for the tags to train, and the text embeddings that score those tags.

    Construction raises `ValueError` if the fields are inconsistent.
    """

    pixels: Tensor  # (photos, image_size, image_size, 3) uint8
    is_validation: Tensor  # (photos,) bool: used for early stopping, not for training
    targets: Tensor  # (photos, tags)
    weights: Tensor  # (photos, tags), 0 for an unknown label
    margin_offsets: Tensor  # (photos, tags): added to a tag's text score to get its margin
    # (3, assignments) int64. Each column holds a tag's index, the row of a prompt in `text_embeddings`, and
    # 1 if that prompt is the tag's own or 0 if it is a descendant's.
    prompt_assignments: Tensor
    text_embeddings: Tensor  # (texts, width): unit embeddings of all prompts in the vocabulary
    reference_embeddings: Tensor  # (words, width): the texts over which logits are normalized
    image_hashes: list[str]  # one per photo, so that evaluation can exclude these photos
    merge_schedule: list[int]  # the token merging that inference will use; empty for none

    def __post_init__(self) -> None:
        self._check_photo_tensors()
        self._check_text_tensors()
        register_count = STANDARD_MODEL.register_count
        if not all(isinstance(count, int) and count > register_count for count in self.merge_schedule):
            raise ValueError(
                f"merge_schedule is {self.merge_schedule}, expected integers above {register_count}"
            )
        if self.is_validation.all() or not self.is_validation.any():
            raise ValueError(
                f"is_validation selects {int(self.is_validation.sum())} of {len(self.is_validation)} photos, "
                "expected both training and validation photos"
            )

    def to_saved_tensors(self) -> dict[str, Tensor]:
        """Return the tensor fields, contiguous, by their keys in the tensor file."""
        return {key: getattr(self, field).contiguous() for field, key in _SAVED_KEYS_BY_FIELD.items()}

    def compute_fingerprint(self) -> str:
        """Return a hash of everything that affects training."""
        return compute_fingerprint([*self.to_saved_tensors().values(), repr(self.merge_schedule)])

    def save(self, directory: Path) -> None:
        """Write the dataset to `directory`, as a safetensors file and a JSON file."""
        # Cloned, because safetensors does not save tensors that share memory.
        tensors = {key: tensor.clone() for key, tensor in self.to_saved_tensors().items()}
        with write_atomically(directory / TENSORS_FILENAME) as temporary_path:
            save_file(tensors, temporary_path)
        metadata = {"format": FORMAT_VERSION, "pictures": self.image_hashes, "schedule": self.merge_schedule}
        with write_atomically(directory / METADATA_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(metadata), "utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the dataset saved in `directory`.

        Raises `TrainerError` if it is missing, damaged or of another format version.
        """
        if not (directory / METADATA_FILENAME).is_file():
            raise TrainerError(
                f"{directory} holds no {METADATA_FILENAME}: it is not a training set from Tagger."
            )
        try:
            metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
            if metadata["format"] != FORMAT_VERSION:
                raise TrainerError(f"The training set in {directory} is from another version of Tagger.")
            tensors = load_file(directory / TENSORS_FILENAME)
            return cls(
                **{field: tensors[key] for field, key in _SAVED_KEYS_BY_FIELD.items()},
                image_hashes=metadata["pictures"],
                merge_schedule=metadata["schedule"],
            )
        except (LookupError, RuntimeError, TypeError, ValueError, SafetensorError) as error:
            raise TrainerError(f"The training set in {directory} is damaged: {error}") from error

    def _check_photo_tensors(self) -> None:
        """Raise `ValueError` unless the pixels, validation mask and labels have one row per image hash."""
        photo_count, tag_count = len(self.image_hashes), self.targets.shape[-1]
        image_size = STANDARD_MODEL.image_size
        _check_tensor("pixels", self.pixels, (photo_count, image_size, image_size, 3), torch.uint8)
        _check_tensor("is_validation", self.is_validation, (photo_count,), torch.bool)
        _check_tensor("targets", self.targets, (photo_count, tag_count))
        _check_tensor("weights", self.weights, (photo_count, tag_count))
        _check_tensor("margin_offsets", self.margin_offsets, (photo_count, tag_count))

    def _check_text_tensors(self) -> None:
        """Raise `ValueError` unless the embeddings have one width and `prompt_assignments` is in range."""
        text_count, width = len(self.text_embeddings), self.text_embeddings.shape[-1]
        reference_shape = (len(self.reference_embeddings), width)
        _check_tensor("text_embeddings", self.text_embeddings, (text_count, width), torch.float32)
        _check_tensor("reference_embeddings", self.reference_embeddings, reference_shape, torch.float32)
        assignments = self.prompt_assignments
        _check_tensor("prompt_assignments", assignments, (3, assignments.shape[-1]), torch.long)
        upper_bounds = (self.targets.shape[-1], text_count, 2)
        for row_index, (values, upper_bound) in enumerate(zip(assignments, upper_bounds, strict=True)):
            invalid_values = values[(values < 0) | (values >= upper_bound)]
            if len(invalid_values):
                raise ValueError(
                    f"prompt_assignments[{row_index}] contains {int(invalid_values[0])}, "
                    f"expected 0 to {upper_bound - 1}"
                )


def _check_tensor(
    name: str, tensor: Tensor, expected_shape: tuple[int, ...], expected_dtype: torch.dtype | None = None
) -> None:
    """Raise `ValueError` unless `tensor` has `expected_shape` and, if given, `expected_dtype`."""
    if tensor.shape != expected_shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {expected_shape}")
    if expected_dtype is not None and tensor.dtype != expected_dtype:
        raise ValueError(f"{name} has dtype {tensor.dtype}, expected {expected_dtype}")
