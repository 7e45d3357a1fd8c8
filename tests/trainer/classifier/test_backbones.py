"""Downloading backbones, and rebuilding them from their saved architecture."""

import hashlib
import json
from dataclasses import replace

import pytest

pytest.importorskip("pillow_heif")

from trainer.classifier.backbones import build_backbone, download_standard_model
from trainer.classifier.model import Classifier
from trainer.errors import TrainerError
from trainer.model_config import STANDARD_MODEL, TowerConfig


@pytest.mark.parametrize("timm_name", ["hf-hub:someone/model", "local-dir:elsewhere"])
def test_saved_classifier_cannot_name_external_source(tmp_path, monkeypatch, timm_name):
    monkeypatch.delattr("timm.create_model")
    (tmp_path / "classifier.json").write_text(json.dumps({"format": 1, "backbone": {"timm": timm_name}}))
    with pytest.raises(TrainerError, match="nor a timm model"):
        Classifier.load(tmp_path)


def test_siglip_architecture_round_trips_with_saved_keys():
    architecture = {"siglip2": {"width": 16, "depth": 1, "heads": 2, "hidden": 32}}
    backbone = build_backbone(architecture)
    assert backbone.tower.config.tower == TowerConfig(width=16, depth=1, head_count=2, mlp_width=32)
    assert backbone.architecture == architecture


def test_standard_model_is_found_offline_in_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(TrainerError, match=f"{STANDARD_MODEL.repository} could not be downloaded"):
        download_standard_model()

    repository_directory = tmp_path / f"models--{STANDARD_MODEL.repository.replace('/', '--')}"
    snapshot_directory = repository_directory / "snapshots" / STANDARD_MODEL.revision
    snapshot_directory.mkdir(parents=True)
    for filename in STANDARD_MODEL.file_sizes:
        (snapshot_directory / filename).touch()
    with pytest.raises(TrainerError, match=r"config\.json is incomplete"):
        download_standard_model()

    empty_model = replace(
        STANDARD_MODEL,
        file_sizes=dict.fromkeys(STANDARD_MODEL.file_sizes, 0),
        file_hashes=dict.fromkeys(STANDARD_MODEL.file_sizes, hashlib.sha256().hexdigest()),
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("trainer.classifier.backbones.STANDARD_MODEL", empty_model)
    assert download_standard_model() == snapshot_directory
