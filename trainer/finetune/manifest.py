"""The manifest that records a fine-tuned encoder's origin, and the import of an encoder tuned elsewhere."""

import json
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainer.encoders.checkpoint import TUNED_WEIGHTS_FILENAME, fingerprint_weights, read_tower
from trainer.errors import TrainerError
from trainer.storage import write_atomically

MANIFEST_FILENAME = "encoder.json"
FORMAT_VERSION = 1


class Manifest(NamedTuple):
    """The inputs from which an encoder was fine-tuned."""

    base_fingerprint: str  # of the base model's weights
    image_hashes: list[str]  # of the training and validation photos


def write_manifest(manifest: Manifest, directory: Path) -> None:
    """Write `manifest` as JSON into the encoder's `directory`."""
    content = {"format": FORMAT_VERSION, "base": manifest.base_fingerprint, "pictures": manifest.image_hashes}
    with write_atomically(directory / MANIFEST_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps(content), "utf-8")


def import_encoder(source_directory: Path, base_directory: Path, output_directory: Path) -> set[str]:
    """Validate the encoder in `source_directory`, and copy only its tensors and manifest.

    Returns the hashes of the images that it was tuned on. Raises `TrainerError` if it is damaged or was not
    tuned from the model in `base_directory`. `output_directory` must exist.
    """
    for filename in (MANIFEST_FILENAME, TUNED_WEIGHTS_FILENAME):
        if not (source_directory / filename).is_file():
            raise TrainerError(
                f"{source_directory} holds no {filename}. "
                "Choose the folder that `python -m trainer tune` wrote."
            )
    try:
        manifest = _read_manifest(source_directory)
        tensors = load_file(source_directory / TUNED_WEIGHTS_FILENAME)
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise TrainerError(f"The model in {source_directory} is damaged: {error}") from error
    if manifest.base_fingerprint != fingerprint_weights(base_directory):
        raise TrainerError(
            f"The model in {source_directory} was tuned from another base model than this library's."
        )
    _check_tuned_tensors(tensors, source_directory, base_directory)
    float_tensors = {name: tensor.float() for name, tensor in tensors.items()}
    with write_atomically(output_directory / TUNED_WEIGHTS_FILENAME) as temporary_path:
        save_file(float_tensors, temporary_path)
    write_manifest(manifest, output_directory)
    return set(manifest.image_hashes)


def _read_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`.

    Raises `TrainerError` for another format version, and `KeyError`, `TypeError` or `ValueError` if the file
    is malformed.
    """
    content = json.loads((directory / MANIFEST_FILENAME).read_bytes())
    if content["format"] != FORMAT_VERSION:
        raise TrainerError(f"The model in {directory} is from another version of Tagger.")
    base_fingerprint, image_hashes = content["base"], content["pictures"]
    if not isinstance(image_hashes, list) or not all(isinstance(entry, str) for entry in image_hashes):
        raise ValueError(f"'pictures' in {MANIFEST_FILENAME} is not a list of strings")
    return Manifest(base_fingerprint, image_hashes)


def _check_tuned_tensors(tensors: dict[str, Tensor], source_directory: Path, base_directory: Path) -> None:
    """Raise `TrainerError` unless every tensor is finite and matches one of the base model's vision tower."""
    _, base_tensors = read_tower(base_directory, "vision")
    for name, tensor in tensors.items():
        has_base_shape = name in base_tensors and tensor.shape == base_tensors[name].shape
        if not has_base_shape or not tensor.is_floating_point():
            raise TrainerError(
                f"The model in {source_directory} has a tensor, {name}, that does not fit the encoder."
            )
        if not tensor.float().isfinite().all():
            raise TrainerError(f"The model in {source_directory} is damaged: {name} is not finite.")
