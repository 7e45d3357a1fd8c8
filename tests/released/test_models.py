"""Models and training sets saved by release 0.1.0 load, and compute the same values."""

import json

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from trainer import cli
from trainer.encoders.checkpoint import load_vision_tower
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.manifest import import_encoder
from trainer.retrain.serialization import load_head, load_held_out_margins, save_head, save_held_out_margins


def assert_same_saved_files(directory, expected_directory):
    for expected_path in expected_directory.iterdir():
        path = directory / expected_path.name
        if path.suffix == ".json":
            assert json.loads(path.read_bytes()) == json.loads(expected_path.read_bytes())
        else:
            torch.testing.assert_close(load_file(path), load_file(expected_path), rtol=0, atol=0)


def test_classifier_predicts_as_released(release_directory, expected):
    paths = [str(release_directory / name) for name in ("classifier", "stripes.png")]
    result = CliRunner().invoke(cli.app, ["predict", *paths, "--all"], catch_exceptions=False)
    expected_tags = [pytest.approx(tag, abs=0.05) for tag in expected["classifier_tags"]]
    assert json.loads(result.stdout) == {"path": paths[1], "tags": expected_tags}


def test_evaluate_prints_released_keys(release_directory, tmp_path):
    (release_directory / "labels.csv").write_text("file,split,labels\nstripes.png,test,red\n")
    arguments = ["evaluate", release_directory / "classifier", release_directory, "--cache", tmp_path]
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    overall_keys = {"photos", "precision", "recall", "f1", "exact_match", "mean_ap"}
    assert json.loads(result.stdout).keys() >= overall_keys | {"class_precision", "class_recall", "class_f1"}


def test_trained_head_round_trips(release_directory, tmp_path):
    (model_directory,) = (release_directory / "catalog" / "models").iterdir()
    save_head(load_head(model_directory), tmp_path)
    save_held_out_margins(load_held_out_margins(model_directory), tmp_path)
    assert_same_saved_files(tmp_path, model_directory)


def test_training_set_round_trips(release_directory, tmp_path):
    FinetuneDataset.load(release_directory / "training-set").save(tmp_path)
    assert_same_saved_files(tmp_path, release_directory / "training-set")


def test_tuned_encoder_imports_and_embeds_as_released(release_directory, expected, tmp_path):
    import_encoder(release_directory / "tuned", release_directory / "base", tmp_path)
    assert_same_saved_files(tmp_path, release_directory / "tuned")

    pixels = FinetuneDataset.load(release_directory / "training-set").pixels[:1]
    with torch.no_grad():
        embedding = load_vision_tower(release_directory / "base", tmp_path)(pixels)[0, 0]
    assert embedding.tolist() == pytest.approx(expected["tuned_embedding"], abs=1e-4)
