"""Saves and loads a trained head: tensors as safetensors and their layout as JSON, never as a pickle."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from trainer.decision import Capacity, ThresholdModel
from trainer.errors import TrainerError
from trainer.inference.head import Head, HeadPart, LinearScorer
from trainer.model_config import STANDARD_MODEL, ModelConfig
from trainer.storage import write_atomically

FORMAT_VERSION = 1
LAYOUT_FILENAME = "head.json"
WEIGHTS_FILENAME = "head.safetensors"
HELD_OUT_FILENAME = "held_out.safetensors"

# Field name -> saved key. The keys are part of the file format, and must not change.
_PART_KEYS = {
    "tag_ids": "ids",
    "scene_mean": "centre",
    "kernel_centers": "landmarks",
    "kernel_weights": "votes",
}
_LINEAR_KEYS = {
    "gains": "gains",
    "biases": "biases",
    "weights": "directions",
    "normalizer_weights": "discounts",
}
_HELD_OUT_KEYS = {"photo_ids": "photo_ids", "tag_ids": "tag_ids", "margins": "margins"}


@dataclass(frozen=True)
class HeldOutMargins:
    """A head's out-of-fold margins on its training photos, which let later comparisons reuse those photos."""

    photo_ids: Tensor  # (photos,)
    tag_ids: Tensor  # (tags,)
    margins: Tensor  # (photos, tags)


def save_head(head: Head, directory: Path) -> None:
    """Write the head's weights and layout. Each tensor's key starts with the index of its part."""
    tensors: dict[str, Tensor] = {}
    for index, part in enumerate(head.parts):
        part_tensors = {
            **_get_tensors_by_key(part, _PART_KEYS),
            **_get_tensors_by_key(part.linear, _LINEAR_KEYS),
            **part.threshold_model.state_dict(),
        }
        tensors |= {f"{index}.{key}": tensor for key, tensor in part_tensors.items()}
    _write_tensors(tensors, directory / WEIGHTS_FILENAME)
    layout = {"version": FORMAT_VERSION, "parts": [{"capacity": part.capacity} for part in head.parts]}
    with write_atomically(directory / LAYOUT_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps(layout), encoding="utf-8")


def load_head(directory: Path, config: ModelConfig = STANDARD_MODEL) -> Head:
    """Load a head for the base model `config`. Raises `TrainerError` if it is damaged or unsupported."""
    with _translate_load_errors(directory):
        layout = json.loads((directory / LAYOUT_FILENAME).read_text(encoding="utf-8"))
        version = layout["version"]
        if version != FORMAT_VERSION:
            raise TrainerError(
                f"The model in {directory} has format {version}; this release reads {FORMAT_VERSION}."
            )
        tensors = _read_tensors(directory / WEIGHTS_FILENAME)
        parts = []
        for index, part_layout in enumerate(layout["parts"]):
            prefix = f"{index}."
            part_tensors = {
                key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)
            }
            parts.append(_build_part(part_tensors, part_layout["capacity"], config.tower.width))
        return Head(tuple(parts))


def save_held_out_margins(held_out: HeldOutMargins, directory: Path) -> None:
    """Write `held_out` beside its head, with the margins in half precision."""
    compact = HeldOutMargins(held_out.photo_ids, held_out.tag_ids, held_out.margins.half())
    _write_tensors(_get_tensors_by_key(compact, _HELD_OUT_KEYS), directory / HELD_OUT_FILENAME)


def load_held_out_margins(directory: Path) -> HeldOutMargins | None:
    """Load a head's out-of-fold margins. Raises `TrainerError` if they are damaged.

    Returns None if the head has none, as when its encoder was fine-tuned on the same photos.
    """
    path = directory / HELD_OUT_FILENAME
    if not path.exists():
        return None
    with _translate_load_errors(directory):
        tensors = _read_tensors(path)
        held_out = HeldOutMargins(**_pop_fields(tensors, _HELD_OUT_KEYS))
        if tensors:
            raise ValueError(f"{HELD_OUT_FILENAME} has the unexpected tensors {sorted(tensors)}")
        _check_shape("margins", held_out.margins, (*held_out.photo_ids.shape, *held_out.tag_ids.shape))
        return held_out


def _build_part(tensors: dict[str, Tensor], capacity: Capacity, width: int) -> HeadPart:
    """Validate one part's tensors, by saved key, and assemble them. `tensors` is consumed."""
    _check_part_tensors(tensors, width)
    if capacity not in get_args(Capacity):
        raise ValueError(f"capacity is {capacity!r}, expected one of {get_args(Capacity)}")
    part_fields = _pop_fields(tensors, _PART_KEYS)
    linear = LinearScorer(**_pop_fields(tensors, _LINEAR_KEYS))
    threshold_model = ThresholdModel(len(linear.gains), width, capacity)
    threshold_model.load_state_dict(tensors)  # all the remaining keys
    return HeadPart(**part_fields, linear=linear, capacity=capacity, threshold_model=threshold_model.eval())


def _check_part_tensors(tensors: dict[str, Tensor], width: int) -> None:
    """Raise `ValueError` unless a part's tensors have the right dtypes, and shapes that match `width`."""
    tag_count, center_count = len(tensors["ids"]), len(tensors["landmarks"])
    if tag_count == 0:
        raise ValueError("tensor 'ids' is empty")
    expected_shapes = {
        "ids": (tag_count,),
        "centre": (width,),
        "landmarks": (center_count, width),
        "votes": (tag_count, center_count),
        "gains": (tag_count,),
        "biases": (tag_count,),
        "directions": (tag_count, width),
        "discounts": (tag_count,),
    }
    for key, expected_shape in expected_shapes.items():
        _check_shape(key, tensors[key], expected_shape)
        expected_dtype = torch.long if key == "ids" else torch.float32
        if tensors[key].dtype != expected_dtype:
            raise ValueError(f"tensor {key!r} has dtype {tensors[key].dtype}, expected {expected_dtype}")


def _check_shape(key: str, tensor: Tensor, expected_shape: tuple[int, ...]) -> None:
    if tensor.shape != expected_shape:
        raise ValueError(f"tensor {key!r} has shape {tuple(tensor.shape)}, expected {expected_shape}")


def _get_tensors_by_key(instance: object, keys_by_field: dict[str, str]) -> dict[str, Tensor]:
    """Return the tensor fields of `instance` under their saved keys."""
    return {key: getattr(instance, field) for field, key in keys_by_field.items()}


def _pop_fields(tensors: dict[str, Tensor], keys_by_field: dict[str, str]) -> dict[str, Tensor]:
    """Remove the given saved keys from `tensors`, and return their tensors by field name."""
    return {field: tensors.pop(key) for field, key in keys_by_field.items()}


@contextmanager
def _translate_load_errors(directory: Path) -> Iterator[None]:
    """Convert any error from reading or validating the model in `directory` to a one-line `TrainerError`."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise TrainerError(f"The model in {directory} is damaged ({cause}).") from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file. Raises `ValueError` if a tensor contains NaN or infinity."""
    tensors = load(path.read_bytes())  # a memory map would hold the file open
    for key, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"tensor {key!r} is not finite")
    return tensors


def _write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write a safetensors file atomically. Tensors are cloned, because the format forbids shared storage."""
    with write_atomically(path) as temporary_path:
        save_file(
            {key: tensor.detach().contiguous().clone() for key, tensor in tensors.items()}, temporary_path
        )
