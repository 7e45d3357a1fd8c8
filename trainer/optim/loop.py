"""The training loop, with mixed precision, early stopping, checkpoints and data parallelism.

Processes sum their gradients once per step, without a DistributedDataParallel wrapper. A process that runs
out of memory can therefore halve its micro-batch and retry without blocking the others in an all-reduce.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from trainer.devices import get_autocast_dtype, is_out_of_memory
from trainer.errors import TrainerError
from trainer.optim.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from trainer.optim.distributed import DistributedContext
from trainer.optim.history import EpochResult, TrainingHistory
from trainer.storage import compute_fingerprint

NOISE_VALUE_COUNT = 8  # uniform random numbers drawn for each photo in each epoch, for augmentation

_MAX_GRADIENT_NORM = 10
# From torch's default of 65536, a run of a few dozen steps could skip many of them because of overflows.
_INITIAL_LOSS_SCALE = 1024
_SEED_STRIDE = 100_003  # keeps the per-epoch seeds of different runs from overlapping


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run."""

    max_epochs: int
    batch_size: int  # summed over all processes
    learning_rate: float
    optimizer: Literal["adamw", "sgd"] = "adamw"
    weight_decay: float = 0.0
    # Stop after this many epochs without a better validation score, and keep the best epoch's weights.
    # None runs all epochs and keeps the last.
    early_stop_epochs: int | None = None
    seed: int = 0

    def to_fingerprint_text(self) -> str:
        """Return the text that checkpoint fingerprints hash. Changing it invalidates saved checkpoints."""
        return (
            f"Recipe(epochs={self.max_epochs}, batch={self.batch_size}, learning_rate={self.learning_rate}, "
            f"optimiser={self.optimizer!r}, weight_decay={self.weight_decay}, "
            f"patience={self.early_stop_epochs}, seed={self.seed})"
        )


class TrainingTask(nn.Module, ABC):
    """A model with its data and loss.

    The loop trains the parameters that require gradients. All modules stay in evaluation mode.
    """

    photo_count: int  # the number of training photos
    micro_batch_size: int  # the maximum number of photos per forward pass; set by the loop

    @abstractmethod
    def compute_loss(self, rows: Tensor, noise: Tensor) -> Tensor:
        """Return the mean loss over the training photos with the indices `rows`.

        `noise` is (rows, NOISE_VALUE_COUNT), uniform in [0, 1), for augmentation.
        """

    @abstractmethod
    def compute_validation_score(self) -> float:
        """Return the model's score on the validation photos. Higher is better."""


@dataclass(frozen=True)
class TrainingCallbacks:
    """Functions that the loop calls to report progress. By default they do nothing."""

    on_step: Callable[[float], None] = lambda completed_epochs: None  # a fractional number of epochs
    on_epoch: Callable[[EpochResult], None] = lambda result: None  # a resumed run replays earlier epochs
    on_notice: Callable[[str], None] = lambda message: None  # a message for the user


class CheckpointConfig(NamedTuple):
    """Where a run saves its checkpoint, and which data the checkpoint is valid for."""

    path: Path
    data_fingerprint: str  # of all inputs of the task; a checkpoint saved with another one is ignored


class TrainingLoop:
    """Trains `task` according to `recipe`, in this process and any others of its process group."""

    def __init__(
        self, task: TrainingTask, recipe: Recipe, callbacks: TrainingCallbacks | None = None
    ) -> None:
        self._task = task.eval()
        self._task.micro_batch_size = recipe.batch_size
        self._recipe = recipe
        self._callbacks = callbacks or TrainingCallbacks()
        self._distributed = DistributedContext()
        self._parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        self._device = self._parameters[0].device
        self._optimizer = _create_optimizer(self._parameters, recipe)
        self._autocast_dtype = get_autocast_dtype(self._device)
        self._scaler = torch.GradScaler(
            self._device.type, _INITIAL_LOSS_SCALE, enabled=self._autocast_dtype == torch.float16
        )
        # The scaler initializes itself in `scale`, which a process without photos would otherwise not call.
        self._scaler.scale(torch.zeros((), device=self._device))

    def run(self, checkpoint_config: CheckpointConfig | None = None) -> TrainingHistory:
        """Train to the last epoch or an early stop, and leave the selected epoch's weights in the task.

        With early stopping, the selected epoch is the one with the highest validation score, counting the
        initial weights as epoch 0. Without it, it is the last.
        With `checkpoint_config`, resume from a matching checkpoint and save one after every epoch.
        Raises `TrainerError` if the loss diverges or a single photo does not fit in memory.
        """
        if not self._distributed.is_main:
            checkpoint_config = None  # only the main process reads and writes the file
        history, selected_weights = self._start_or_resume(checkpoint_config)
        for result in history.epochs:
            self._callbacks.on_epoch(result)
        while self._should_continue(history):
            result = EpochResult(self._train_epoch(len(history.epochs)), self._compute_validation_score())
            if not math.isfinite(result.training_loss):
                raise TrainerError("The loss is no longer finite. Try a lower learning rate.")
            history.epochs.append(result)
            if self._recipe.early_stop_epochs is None or result.validation_score > history.selected_score:
                history.selected_epoch = len(history.epochs)
                selected_weights = self._copy_weights()
            if checkpoint_config:
                self._save_checkpoint(checkpoint_config, history, selected_weights)
            self._callbacks.on_epoch(result)
        self._set_weights(selected_weights)
        self._optimizer.zero_grad()
        return history

    def _start_or_resume(self, config: CheckpointConfig | None) -> tuple[TrainingHistory, list[Tensor]]:
        """Give every process the main process's starting state; return the history and selected weights.

        The state comes from the checkpoint if there is a matching one, and otherwise from the task.
        """
        checkpoint = load_checkpoint(config.path, self._compute_run_fingerprint(config)) if config else None
        checkpoint = self._distributed.broadcast_from_main(checkpoint)
        if checkpoint is None:
            self._set_weights(self._distributed.broadcast_from_main(self._copy_weights()))
            return TrainingHistory(self._compute_validation_score()), self._copy_weights()
        self._callbacks.on_notice(f"Resuming after epoch {len(checkpoint.history.epochs)}.")
        self._set_weights(checkpoint.current_weights)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": checkpoint.optimizer_state})
        return checkpoint.history, checkpoint.selected_weights

    def _should_continue(self, history: TrainingHistory) -> bool:
        """Return whether the run has reached neither `max_epochs` nor an early stop."""
        epoch_count = len(history.epochs)
        epochs_since_selected = epoch_count - history.selected_epoch
        early_stop_epochs = self._recipe.early_stop_epochs or math.inf
        return epoch_count < self._recipe.max_epochs and epochs_since_selected < early_stop_epochs

    def _train_epoch(self, epoch_index: int) -> float:
        """Train on every photo once, and return the mean loss.

        The order and the noise depend only on the seed and `epoch_index`, so they are the same after
        resuming and for any number of processes.
        """
        photo_count = self._task.photo_count
        rng = torch.Generator().manual_seed(self._recipe.seed * _SEED_STRIDE + epoch_index)
        shuffled_rows = torch.randperm(photo_count, generator=rng)
        noise = torch.rand(photo_count, NOISE_VALUE_COUNT, generator=rng)
        batches = shuffled_rows.tensor_split(math.ceil(photo_count / self._recipe.batch_size))
        total_loss = torch.zeros((), device=self._device)
        for step_number, batch_rows in enumerate(batches, 1):
            total_loss += self._train_batch(batch_rows, noise) * len(batch_rows)
            self._callbacks.on_step(epoch_index + step_number / len(batches))
        return float(self._distributed.sum_tensor(total_loss)) / photo_count

    def _train_batch(self, batch_rows: Tensor, noise: Tensor) -> Tensor:
        """Take one optimizer step, and return this process's contribution to the batch's mean loss."""
        local_rows = batch_rows[self._distributed.rank :: self._distributed.world_size]
        loss = self._retry_on_out_of_memory(
            partial(self._accumulate_gradients, local_rows, noise, len(batch_rows))
        )
        self._distributed.sum_gradients(self._parameters)
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss

    def _accumulate_gradients(self, rows: Tensor, noise: Tensor, batch_size: int) -> Tensor:
        """Backpropagate `rows` in micro-batches, and return their summed loss divided by `batch_size`.

        `noise` has one row for every training photo. `batch_size` counts the photos of all processes.
        """
        self._optimizer.zero_grad()
        total_loss = torch.zeros((), device=self._device)
        for start in range(0, len(rows), self._task.micro_batch_size):
            micro_batch_rows = rows[start : start + self._task.micro_batch_size]
            batch_fraction = len(micro_batch_rows) / batch_size
            with self._enable_autocast():
                loss = self._task.compute_loss(micro_batch_rows, noise[micro_batch_rows]) * batch_fraction
            self._scaler.scale(loss).backward()
            total_loss += loss.detach()
        return total_loss

    def _compute_validation_score(self) -> float:
        """Return the main process's validation score, so that all processes stop at the same epoch."""
        with torch.no_grad(), self._enable_autocast():
            score = self._retry_on_out_of_memory(self._task.compute_validation_score)
            return self._distributed.broadcast_from_main(score)

    def _retry_on_out_of_memory[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, halving the task's `micro_batch_size` each time that it runs out of memory.

        Gradients accumulate over micro-batches, so their size affects the speed but not the result.
        """
        while True:
            try:
                return function()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if self._task.micro_batch_size == 1:
                    raise TrainerError("There is not enough memory to train on even one photo.") from error
            self._task.micro_batch_size //= 2
            self._callbacks.on_notice(
                f"Memory ran out, so training goes on with {self._task.micro_batch_size} photos at once."
            )

    def _enable_autocast(self) -> torch.autocast:
        """Return a context that enables mixed precision, if the device has a half-precision dtype."""
        is_enabled = self._autocast_dtype is not None
        return torch.autocast(self._device.type, self._autocast_dtype, enabled=is_enabled)

    def _copy_weights(self) -> list[Tensor]:
        """Return CPU copies of the trainable parameters."""
        return [parameter.detach().to("cpu", copy=True) for parameter in self._parameters]

    @torch.no_grad()
    def _set_weights(self, weights: list[Tensor]) -> None:
        """Copy `weights` into the trainable parameters."""
        for parameter, weight in zip(self._parameters, weights, strict=True):
            parameter.copy_(weight)

    def _compute_run_fingerprint(self, config: CheckpointConfig) -> str:
        """Return a hash of what must be unchanged to resume: the data, recipe and parameter shapes."""
        shapes = [parameter.shape for parameter in self._parameters]
        return compute_fingerprint(
            [config.data_fingerprint, self._recipe.to_fingerprint_text(), repr(shapes)]
        )

    def _save_checkpoint(
        self, config: CheckpointConfig, history: TrainingHistory, selected_weights: list[Tensor]
    ) -> None:
        """Save the current weights and optimizer state, with `history` and `selected_weights`."""
        optimizer_state = self._optimizer.state_dict()["state"]
        checkpoint = Checkpoint(history, self._copy_weights(), selected_weights, optimizer_state)
        save_checkpoint(checkpoint, config.path, self._compute_run_fingerprint(config))


def _create_optimizer(parameters: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    """Return AdamW, or SGD with momentum, as `recipe` specifies."""
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay
        )
    return torch.optim.AdamW(parameters, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
