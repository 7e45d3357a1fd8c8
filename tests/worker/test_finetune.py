"""The worker's fine-tuning job, from feedback and photo files to an outcome, on a random encoder."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tagger_app.feedback import Annotation, AnnotationSource, FeedbackSnapshot, Review
from tagger_app.files import reader
from tagger_app.worker import finetune, predictions
from tagger_app.worker_api import EncoderSpec, ModelSpec, TagSpec
from tests.support.random_models import save_random_base_model
from trainer import devices
from trainer.encoders.checkpoint import TUNED_WEIGHTS_FILENAME
from trainer.finetune import runner
from trainer.finetune.dataset import FinetuneDataset
from trainer.model_config import STANDARD_MODEL
from trainer.retrain.evaluation import MIN_TEST_PHOTOS
from trainer.retrain.serialization import load_head

TAGS = tuple(TagSpec(tag_id, None, name, name) for tag_id, name in enumerate(["dog", "cat", "car"], 1))
ONE_BLOCK_TOWER = replace(STANDARD_MODEL.tower, depth=1, mlp_width=64)
READABLE_PHOTO_COUNT = 81


class FinetuneInputs(NamedTuple):
    """The leading arguments of the functions in `finetune`."""

    model: ModelSpec
    snapshot: FeedbackSnapshot
    paths_by_photo: dict[int, Path]


def create_inputs(directory, tower_config, photo_count):
    """Write a random base model and `photo_count` reviewed photos, with ids from 1, into `directory`.

    Each of the three tags is positive where its RGB channel is bright. The stored embeddings are noise, so
    the serving model predicts at chance level.
    """
    rng = np.random.default_rng(0)
    label_combinations = itertools.cycle(itertools.product([False, True], repeat=len(TAGS)))
    paths_by_photo = {photo_id: directory / f"{photo_id}.png" for photo_id in range(1, photo_count + 1)}
    annotations = []
    for photo_id, path in paths_by_photo.items():
        labels = next(label_combinations)
        pixels = 200 * np.array(labels) + rng.integers(0, 55, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        for tag, is_positive in zip(TAGS, labels, strict=True):
            annotations.append(Annotation(photo_id, tag.id, is_positive, AnnotationSource.CLICK, timestamp=1))
    snapshot = FeedbackSnapshot(
        annotations=annotations,
        impressions=[],
        reviews=[
            Review(photo_id, timestamp=1, last_tag_id=len(TAGS), is_random_sample=False)
            for photo_id in paths_by_photo
        ],
        rows_by_photo={photo_id: photo_id - 1 for photo_id in paths_by_photo},
        taken_at={},
    )

    width = tower_config.width
    embeddings = rng.standard_normal((photo_count, STANDARD_MODEL.view_count, width), np.float32) / width**0.5
    embeddings_path = directory / "embeddings.bin"
    embeddings_path.write_bytes(b"".join(map(predictions.pack_embedding_record, embeddings)))
    base_directory = directory / "base"
    base_directory.mkdir()
    save_random_base_model(base_directory, tower_config)
    encoder = EncoderSpec(base_directory, directory / "cache", use_full_precision=True)
    model = ModelSpec(encoder, embeddings_path, trained_directory=None, tags=TAGS)
    return FinetuneInputs(model, snapshot, paths_by_photo)


def run_finetune(inputs, output_directory):
    """Fine-tune into the new `output_directory`. Return the outcome and the list of progress reports."""
    output_directory.mkdir()
    checkpoint_directory = output_directory.with_name("checkpoints")
    progress_reports = []
    outcome = finetune.finetune_encoder(
        *inputs, output_directory, checkpoint_directory, progress_reports.append
    )
    return outcome, progress_reports


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Inputs for a one-block encoder. The last photo, 82.png, is unreadable."""
    photo_count = READABLE_PHOTO_COUNT + 1
    inputs = create_inputs(tmp_path_factory.mktemp("library"), ONE_BLOCK_TOWER, photo_count)
    inputs.paths_by_photo[photo_count].write_bytes(b"not an image")
    return inputs


def test_finetuned_encoder_is_evaluated_and_adopted(inputs, tmp_path, monkeypatch):
    short_plan = replace(runner.CPU_PLAN, recipe=replace(runner.CPU_PLAN.recipe, max_epochs=2))
    monkeypatch.setattr(runner, "select_plan", lambda _device: short_plan)
    monkeypatch.setattr("trainer.optim.distributed.select_device", lambda: torch.device("cpu"))
    output_directory = tmp_path / "output"
    outcome, progress_reports = run_finetune(inputs, output_directory)
    assert outcome.is_adopted, outcome.message
    assert outcome.metrics["judged_photos"] == MIN_TEST_PHOTOS
    assert outcome.metrics["new_f1"] > outcome.metrics["old_f1"] + 10
    assert "layers.0.mlp.fc1.weight" in load_file(output_directory / TUNED_WEIGHTS_FILENAME)
    assert load_head(output_directory).tag_ids == {tag.id for tag in TAGS}
    curve_names = [set(progress.curves) for progress in progress_reports if progress.curves]
    assert curve_names == [{"training loss", "validation loss"}] * 2
    assert any("82.png" in progress.notice for progress in progress_reports)

    import_directory = tmp_path / "imported"
    import_directory.mkdir()
    import_outcome = finetune.import_model(
        *inputs, output_directory, import_directory, progress_reports.append
    )
    assert import_outcome.metrics == outcome.metrics


def test_exported_training_set_excludes_test_split(inputs, tmp_path):
    finetune.export_training_set(*inputs, tmp_path, lambda _progress: None)
    dataset = FinetuneDataset.load(tmp_path)
    assert len(dataset.image_hashes) == READABLE_PHOTO_COUNT - MIN_TEST_PHOTOS
    is_channel_bright = dataset.pixels.float().mean((1, 2)) > 127
    assert is_channel_bright.equal(dataset.targets.bool())


@pytest.mark.parametrize(
    ("online_count", "expected_text"), [(0, "no corrections"), (30, "30 can be read"), (50, "there are 10")]
)
def test_insufficient_feedback_is_rejected_before_decoding(
    inputs, tmp_path, monkeypatch, online_count, expected_text
):
    monkeypatch.delattr(reader, "read_photo")
    online_paths = dict(itertools.islice(inputs.paths_by_photo.items(), online_count))
    outcome, _ = run_finetune(inputs._replace(paths_by_photo=online_paths), tmp_path / "output")
    assert not outcome.is_saved
    assert expected_text in outcome.message


def test_time_estimate_grows_with_photo_counts(inputs):
    small = finetune.estimate_finetune(inputs.model, labeled_photo_count=100, library_photo_count=1000)
    large = finetune.estimate_finetune(inputs.model, labeled_photo_count=4000, library_photo_count=100_000)
    assert small.device_name == devices.get_device_name(devices.select_device())
    assert 0 < small.training_seconds < large.training_seconds
    assert 0 < 10 * small.retagging_seconds < large.retagging_seconds


@pytest.mark.gpu
@pytest.mark.skipif(devices.select_device().type == "cpu", reason="needs a GPU")
def test_full_size_encoder_is_finetuned_and_adopted_on_gpu(tmp_path):
    inputs = create_inputs(tmp_path, STANDARD_MODEL.tower, photo_count=240)
    fast_model = replace(inputs.model, encoder=replace(inputs.model.encoder, use_full_precision=False))
    output_directory = tmp_path / "output"
    outcome, progress_reports = run_finetune(inputs._replace(model=fast_model), output_directory)
    assert outcome.is_adopted, outcome.message
    assert not any(progress.notice for progress in progress_reports)
    first_trained_block = STANDARD_MODEL.tower.depth - runner.GPU_PLAN.trainable_block_count
    tuned_weights = load_file(output_directory / TUNED_WEIGHTS_FILENAME)
    assert f"layers.{first_trained_block}.mlp.fc1.weight" in tuned_weights
