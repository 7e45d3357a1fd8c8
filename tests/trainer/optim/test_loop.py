"""Early stopping, resuming and out-of-memory recovery in the training loop."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open

from trainer.errors import TrainerError
from trainer.optim.loop import CheckpointConfig, Recipe, TrainingCallbacks, TrainingLoop, TrainingTask

RECIPE = Recipe(max_epochs=5, batch_size=8, learning_rate=0.05)


class RegressionTask(TrainingTask):
    """A linear regression whose optimal weights are all 1.

    It runs out of memory on more than `max_micro_batch_size` rows. If `validation_scores` is given,
    validation returns those in order, starting with the score before training.
    """

    def __init__(self, max_micro_batch_size=99, validation_scores=None):
        super().__init__()
        self.inputs = torch.randn(30, 3, generator=torch.Generator().manual_seed(0))
        self.weight = torch.nn.Parameter(torch.zeros(3))
        self.photo_count = len(self.inputs)
        self.max_micro_batch_size = max_micro_batch_size
        self.remaining_scores = iter(validation_scores) if validation_scores else None
        self.trained_row_count = 0

    def compute_loss(self, rows, noise):
        if len(rows) > self.max_micro_batch_size:
            raise torch.OutOfMemoryError
        self.trained_row_count += len(rows)
        return (self.inputs[rows] @ (self.weight - 1) + 0.1 * noise[:, 0]).square().mean()

    def compute_validation_score(self):
        if self.remaining_scores:
            return next(self.remaining_scores)
        return -float((self.weight - 1).norm())


def train_regression(recipe=RECIPE, callbacks=None, checkpoint_config=None, **task_options):
    """Train a new `RegressionTask`, and return it with its history."""
    task = RegressionTask(**task_options)
    return task, TrainingLoop(task, recipe, callbacks).run(checkpoint_config)


def train_until_interrupted(epoch_count, recipe, checkpoint_config):
    """Train for `epoch_count` epochs, and interrupt the run at the first step of the next."""

    def on_step(completed_epochs):
        if completed_epochs > epoch_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_regression(recipe, TrainingCallbacks(on_step=on_step), checkpoint_config)


@pytest.fixture
def checkpoint_config(tmp_path):
    return CheckpointConfig(tmp_path / "checkpoint.safetensors", data_fingerprint="data")


def test_early_stop_keeps_best_weights():
    recipe = replace(RECIPE, max_epochs=50, early_stop_epochs=2)
    task, history = train_regression(recipe, validation_scores=[0, 1, 3, 2, 3])
    assert (len(history.epochs), history.selected_epoch) == (4, 2)
    two_epoch_task, _ = train_regression(replace(RECIPE, max_epochs=2))
    assert task.weight.equal(two_epoch_task.weight)


def test_initial_weights_are_kept_if_no_epoch_improves():
    task, history = train_regression(replace(RECIPE, early_stop_epochs=2), validation_scores=[5, 1, 2])
    assert history.selected_epoch == 0
    assert not task.weight.any()


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_resumed_run_equals_uninterrupted_run(checkpoint_config, optimizer):
    recipe = replace(RECIPE, optimizer=optimizer)
    train_until_interrupted(2, recipe, checkpoint_config)
    reported_epochs = []
    callbacks = TrainingCallbacks(on_epoch=reported_epochs.append)
    task, history = train_regression(recipe, callbacks, checkpoint_config)

    expected_task, expected_history = train_regression(recipe)
    assert task.trained_row_count == 3 * task.photo_count
    assert task.weight.equal(expected_task.weight)
    assert history == expected_history
    assert reported_epochs == expected_history.epochs


@pytest.mark.parametrize("change", ["data", "recipe", "truncation"])
def test_mismatched_or_damaged_checkpoint_is_ignored(checkpoint_config, change):
    first_recipe = replace(RECIPE, learning_rate=1) if change == "recipe" else RECIPE
    train_until_interrupted(2, first_recipe, checkpoint_config)
    if change == "truncation":
        checkpoint_config.path.write_bytes(checkpoint_config.path.read_bytes()[:-9])
    if change == "data":
        checkpoint_config = checkpoint_config._replace(data_fingerprint="other data")
    task, _ = train_regression(checkpoint_config=checkpoint_config)
    assert task.trained_row_count == RECIPE.max_epochs * task.photo_count


def test_checkpoint_has_released_keys_and_fingerprint(checkpoint_config):
    train_until_interrupted(1, RECIPE, checkpoint_config)
    with safe_open(checkpoint_config.path, "pt") as file:
        assert set(file.keys()) == {"now.0", "kept.0", "step.0", "exp_avg.0", "exp_avg_sq.0"}
        assert json.loads(file.metadata()["history"]).keys() == {"untrained", "epochs", "kept"}
        assert (
            file.metadata()["identity"] == "94c1bbc2f5de1ab52a716011b0c50eea"
        )  # as release 0.1.0 computes it


def test_out_of_memory_halves_micro_batch_without_changing_result():
    notices = []
    task, _ = train_regression(callbacks=TrainingCallbacks(on_notice=notices.append), max_micro_batch_size=3)
    assert task.micro_batch_size == 2
    assert len(notices) == 2
    expected_task, _ = train_regression()
    assert task.weight.allclose(expected_task.weight, atol=1e-5)


def test_out_of_memory_on_single_photo_is_reported():
    with pytest.raises(TrainerError, match="not enough memory"):
        train_regression(max_micro_batch_size=0)
