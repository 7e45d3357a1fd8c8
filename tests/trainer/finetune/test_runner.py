"""Fine-tuning a tiny random encoder to detect which color channels of an image are bright."""

import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.support.finetune_inputs import TINY_PLAN, embed_validation_photos
from trainer.encoders.checkpoint import TUNED_WEIGHTS_FILENAME
from trainer.finetune import objective
from trainer.finetune.manifest import import_encoder
from trainer.finetune.runner import finetune_encoder
from trainer.finetune.views import UncachedViewSource
from trainer.optim.loop import TrainingCallbacks

pytestmark = pytest.mark.usefixtures("cpu_training")


def run_finetuning(base_directory, dataset, directory, plan=TINY_PLAN, **callbacks):
    """Fine-tune with both the output and the checkpoints in `directory`, and return the history."""
    return finetune_encoder(
        base_directory, dataset, directory, directory, plan, TrainingCallbacks(**callbacks)
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("should_cache_views", [True, False])
def test_only_last_block_and_pooling_head_are_trained(base_directory, dataset, tmp_path, should_cache_views):
    plan = replace(TINY_PLAN, should_cache_views=should_cache_views)
    history = run_finetuning(base_directory, dataset, tmp_path, plan)

    initial_loss, final_loss = -history.initial_score, -history.selected_score
    assert final_loss < initial_loss / 2
    changed_names = {name.partition(".self_attn")[0] for name in load_file(tmp_path / TUNED_WEIGHTS_FILENAME)}
    assert {"layers.3", "head.probe"} <= changed_names
    assert all(name.startswith(("layers.3", "post_layernorm", "head")) for name in changed_names)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_lowers_loss_in_first_epoch(base_directory, dataset, tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("trainer.optim.loop.get_autocast_dtype", lambda device: dtype)
    plan = replace(TINY_PLAN, should_cache_views=False, recipe=replace(TINY_PLAN.recipe, max_epochs=1))
    history = run_finetuning(base_directory, dataset, tmp_path, plan)

    initial_loss, final_loss = -history.initial_score, -history.selected_score
    assert final_loss < 0.8 * initial_loss


def test_drift_penalty_preserves_scores_of_other_texts(
    base_directory, dataset, tuned_directory, tmp_path, monkeypatch
):
    base_embeddings = embed_validation_photos(dataset, base_directory)

    def measure_drift(encoder_directory):
        """Return the variance of the change in score over the texts of the untrained tags."""
        changes = embed_validation_photos(dataset, base_directory, encoder_directory) - base_embeddings
        return (changes @ dataset.text_embeddings[3:].T).var(-1).mean()

    monkeypatch.setattr(objective, "DRIFT_PENALTY_WEIGHT", 0)
    run_finetuning(base_directory, dataset, tmp_path)
    assert measure_drift(tuned_directory) < measure_drift(tmp_path) / 2


def test_interrupted_run_resumes_only_with_same_dataset(
    base_directory, dataset, tuned_directory, tmp_path, monkeypatch
):
    def interrupt_run(_epoch_result):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_finetuning(base_directory, dataset, tmp_path, on_epoch=interrupt_run)
    assert not (tmp_path / TUNED_WEIGHTS_FILENAME).exists()

    notices = []
    with monkeypatch.context() as patch:
        patch.delattr(UncachedViewSource, "__call__")  # the frozen blocks must not run again
        run_finetuning(base_directory, dataset, tmp_path, on_notice=notices.append)
    assert notices == ["Resuming after epoch 1."]
    expected_embeddings = embed_validation_photos(dataset, base_directory, tuned_directory)
    assert embed_validation_photos(dataset, base_directory, tmp_path).allclose(expected_embeddings, atol=1e-5)

    notices.clear()
    changed_dataset = replace(dataset, targets=1 - dataset.targets)
    run_finetuning(base_directory, changed_dataset, tmp_path, on_notice=notices.append)
    assert notices == []
    assert len(list(tmp_path.glob("views-*"))) == 1


def test_two_processes_train_same_encoder_as_one(base_directory, dataset, tuned_directory, tmp_path):
    for package_name in ("accelerate", "pillow_heif", "platformdirs"):
        pytest.importorskip(package_name)
    dataset_directory, output_directory = tmp_path / "dataset", tmp_path / "output"
    dataset.save(dataset_directory)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    tune_command = ["-m", "trainer", "tune", dataset_directory, output_directory, "--base", base_directory]
    tiny_plan_options = ["--blocks=1", "--epochs=3", "--batch=7", "--learning-rate=3e-3"]
    result = subprocess.run(
        [*torchrun, *tune_command, *tiny_plan_options],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Epoch 1:") == 1

    assert import_encoder(output_directory, base_directory, tmp_path) == set(dataset.image_hashes)
    base_embeddings = embed_validation_photos(dataset, base_directory)
    one_process_embeddings = embed_validation_photos(dataset, base_directory, tuned_directory)
    two_process_embeddings = embed_validation_photos(dataset, base_directory, tmp_path)
    training_effect = (one_process_embeddings - base_embeddings).norm()
    assert (two_process_embeddings - one_process_embeddings).norm() < 0.02 * training_effect
