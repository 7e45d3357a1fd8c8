"""The checkpoint file from which an interrupted training run resumes.

It is a safetensors file. Each tensor is named `<group>.<parameter index>`, where the group is "now" for the
current weights, "kept" for the selected epoch's weights, or the name of an entry in the optimizer's state.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainer.optim.history import TrainingHistory
from trainer.storage import write_atomically

_CURRENT_GROUP = "now"
_SELECTED_GROUP = "kept"


class Checkpoint(NamedTuple):
    """The state of a run at the end of an epoch. Weights are listed in the order of the parameters."""

    history: TrainingHistory
    current_weights: list[Tensor]
    selected_weights: list[Tensor]
    optimizer_state: dict[int, dict[str, Tensor]]  # as in `optimizer.state_dict()["state"]`


def save_checkpoint(checkpoint: Checkpoint, path: Path, run_fingerprint: str) -> None:
    """Write `checkpoint` to `path` atomically. Only a run with the same `run_fingerprint` will load it."""
    tensors = {f"{_CURRENT_GROUP}.{i}": weight for i, weight in enumerate(checkpoint.current_weights)}
    tensors |= {f"{_SELECTED_GROUP}.{i}": weight for i, weight in enumerate(checkpoint.selected_weights)}
    for parameter_index, parameter_state in checkpoint.optimizer_state.items():
        tensors |= {f"{group}.{parameter_index}": tensor for group, tensor in parameter_state.items()}
    cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"identity": run_fingerprint, "history": checkpoint.history.to_json()}
    with write_atomically(path) as temporary_path:
        save_file(cpu_tensors, temporary_path, metadata)


def load_checkpoint(path: Path, run_fingerprint: str) -> Checkpoint | None:
    """Return the checkpoint at `path`, or None if it is missing, damaged or has another `run_fingerprint`."""
    try:
        with safe_open(path, "pt") as file:
            if file.metadata()["identity"] != run_fingerprint:
                return None
            history = TrainingHistory.from_json(file.metadata()["history"])
            # Cloned, because Windows cannot replace a file that is still memory-mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, SafetensorError):
        return None

    weights_by_group: dict[str, dict[int, Tensor]] = {_CURRENT_GROUP: {}, _SELECTED_GROUP: {}}
    optimizer_state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        group, parameter_index = name.split(".")
        if group in weights_by_group:
            weights_by_group[group][int(parameter_index)] = tensor
        else:
            optimizer_state[int(parameter_index)][group] = tensor
    return Checkpoint(
        history=history,
        current_weights=_sort_by_index(weights_by_group[_CURRENT_GROUP]),
        selected_weights=_sort_by_index(weights_by_group[_SELECTED_GROUP]),
        optimizer_state=optimizer_state,
    )


def _sort_by_index(weights_by_index: dict[int, Tensor]) -> list[Tensor]:
    return [weights_by_index[index] for index in sorted(weights_by_index)]
