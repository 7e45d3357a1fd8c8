"""The `fit`, `evaluate`, `predict` and `compare` commands, on images of colored stripes."""

import json

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

pytest.importorskip("pillow_heif")
pytest.importorskip("platformdirs")

from tests.support.labeled_datasets import STRIPE_COLORS
from trainer import cli
from trainer.classifier.backbones import load_backbone
from trainer.classifier.model import Classifier
from trainer.classifier.rules import RULES
from trainer.errors import TrainerError
from trainer.losses import LOSSES

RANDOM_BACKBONE_OPTIONS = ["--backbone", "test_vit", "--no-pretrained"]


def run_trainer(*arguments):
    """Run `python -m trainer` in this process, assert that it succeeds, and return its standard output."""
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def cache_options(stripe_directory):
    """Options that make the tests share one feature cache."""
    return ["--cache", stripe_directory / "cache"]


def test_fit_evaluate_predict(stripe_directory, cache_options, tmp_path):
    model_directory, last_image_path = tmp_path / "model", stripe_directory / "59.png"
    options = [*RANDOM_BACKBONE_OPTIONS, *cache_options, "--learning-rate", 0.01]
    run_trainer("fit", stripe_directory, model_directory, *options)

    metrics = json.loads(run_trainer("evaluate", model_directory, stripe_directory, *cache_options))
    assert (metrics["photos"], metrics["mean_ap"]) == (12, 100)
    assert metrics["f1"] > 95

    predicted_tags = json.loads(run_trainer("predict", model_directory, last_image_path))["tags"]
    last_labels_cell = (stripe_directory / "labels.csv").read_text().rpartition(",")[2]
    assert {tag["name"] for tag in predicted_tags} == set(last_labels_cell.split(";"))

    with pytest.raises(TrainerError, match="already holds a model"):
        run_trainer("fit", stripe_directory, model_directory)
    (model_directory / "classifier.safetensors").write_bytes(b"truncated")
    with pytest.raises(TrainerError, match="damaged"):
        run_trainer("predict", model_directory, last_image_path)


def test_fit_saves_nothing_without_negative_labels(stripe_directory, cache_options, tmp_path):
    positive_rows = [f"{stripe_directory / f'{i}.png'},{STRIPE_COLORS[i % 3]},yes" for i in range(12)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,tag,verdict", *positive_rows]), "utf-8")
    with pytest.raises(TrainerError, match="both true and false labels"):
        run_trainer("fit", tmp_path, tmp_path / "model", *RANDOM_BACKBONE_OPTIONS, *cache_options)
    assert not list((tmp_path / "model").iterdir())


def test_paper_preset_trains_backbone(stripe_directory, tmp_path):
    options = ["--preset", "paper", *RANDOM_BACKBONE_OPTIONS, "--epochs", 2, "--rule", "count-mlp"]
    run_trainer("fit", stripe_directory, tmp_path, *options)

    torch.manual_seed(0)  # the default of `--seed`, which reproduces the initial weights
    weight_name = "network.patch_embed.proj.weight"
    initial_weight = load_backbone("test_vit", is_pretrained=False).state_dict()[weight_name]
    trained_weight = Classifier.load(tmp_path).backbone.state_dict()[weight_name]
    assert 1e-6 < (trained_weight - initial_weight).abs().max() < 0.01
    metrics = json.loads(run_trainer("evaluate", tmp_path, stripe_directory, "--cache", tmp_path / "cache"))
    assert metrics["mean_ap"] > 90
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_compare_prints_both_tables_and_saves_charts(stripe_directory, cache_options, tmp_path):
    options = [*RANDOM_BACKBONE_OPTIONS, *cache_options, "--out", tmp_path, "--seeds", 1, "--epochs", 2]
    output = run_trainer("compare", stripe_directory, *options)

    rows = [line.strip("| ").split(" | ") for line in output.splitlines()]
    data_rows = [row for row in rows if row[-1][:1].isdigit()]
    mean_ap_by_name = {row[0]: float(row[-2]) for row in data_rows}
    assert list(mean_ap_by_name) == [*LOSSES, *RULES]
    assert min(mean_ap_by_name[loss_name] for loss_name in LOSSES) > 80
    assert {Image.open(path).format for path in tmp_path.iterdir()} == {"PNG"}
