"""Conversion to ONNX, and the cache of converted networks."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close

from tests.support.random_models import TINY_MODEL, TINY_TOWER, save_base_model
from trainer.encoders import onnx_backend
from trainer.encoders.checkpoint import load_vision_tower, save_tuned_weights
from trainer.encoders.image_encoder import ImageEncoder
from trainer.encoders.onnx_backend import MAX_CACHED_NETWORKS, NETWORK_FILENAME, OnnxBackend
from trainer.encoders.quantization import draw_dead_leaves_images
from trainer.encoders.vision import VisionTower

CPU = torch.device("cpu")


class Conversion(NamedTuple):
    """The input and the results of a real conversion."""

    tuned_directory: Path
    backend: OnnxBackend
    network_directory: Path
    progress_fractions: list[float]


def load_backend(base_directory, cache_directory, tuned_directory=None):
    return OnnxBackend(base_directory, tuned_directory, cache_directory, lambda _fraction: None)


def save_perturbed_weights(base_directory, output_directory):
    """Save tuned weights that add noise to one layer of the base model, and return `output_directory`."""
    output_directory.mkdir()
    tower = load_vision_tower(base_directory)
    tower.layers[-1].mlp.fc2.weight.data += torch.randn(TINY_TOWER.width, TINY_TOWER.mlp_width)
    save_tuned_weights(tower, base_directory, output_directory)
    return output_directory


@pytest.fixture(scope="module")
def conversion(tiny_base_directory, tmp_path_factory):
    """One real conversion, of a tiny tower with tuned weights."""
    cache_directory = tmp_path_factory.mktemp("cache")
    torch.manual_seed(0)
    tuned_directory = save_perturbed_weights(tiny_base_directory, cache_directory / "tuned")
    progress_fractions = []
    backend = OnnxBackend(tiny_base_directory, tuned_directory, cache_directory, progress_fractions.append)
    (network_directory,) = (cache_directory / "networks").iterdir()
    return Conversion(tuned_directory, backend, network_directory, progress_fractions)


@pytest.fixture
def converted_directories(conversion, monkeypatch):
    """The output directory of each conversion in the test. Conversion is replaced by a fast copy."""
    output_directories = []

    def copy_network(_base_directory, _tuned_directory, _config, output_directory, _report_progress):
        shutil.copytree(conversion.network_directory, output_directory, dirs_exist_ok=True)
        output_directories.append(output_directory)

    monkeypatch.setattr(onnx_backend, "_convert_weights", copy_network)
    return output_directories


def test_converted_network_matches_tuned_weights(conversion, tiny_base_directory, images):
    # Flipped, to differ from the calibration images. The last is black.
    test_images = torch.cat([images.flip(1), torch.zeros_like(images[:1])])
    embeddings = torch.stack([torch.from_numpy(conversion.backend(image.numpy())) for image in test_images])
    tuned_tower = load_vision_tower(
        tiny_base_directory, conversion.tuned_directory, TINY_MODEL.merge_schedule
    )
    base_tower = load_vision_tower(tiny_base_directory, None, TINY_MODEL.merge_schedule)
    assert (embeddings * tuned_tower(test_images)).sum(-1).min() > 0.99
    assert (embeddings * base_tower(test_images)).sum(-1).mean() < 0.9


def test_conversion_reports_increasing_progress(conversion):
    fractions = conversion.progress_fractions
    assert fractions == sorted(fractions)
    assert 0 == fractions[0] < fractions[-2] < fractions[-1] == 1


def test_model_with_other_geometry_is_converted(tmp_path, callbacks, notices):
    config = replace(
        TINY_MODEL,
        tower=replace(TINY_TOWER, depth=2),
        image_size=48,
        patch_size=8,
        region_size=3,
        region_starts=(0, 3),
        register_patches=(5,),
        merge_schedule=(30, 24),
    )
    torch.manual_seed(0)
    tower = VisionTower(config, config.merge_schedule)
    save_base_model(tower, tmp_path)
    pixels = draw_dead_leaves_images(1, config.image_size).flip(1)

    encoder = ImageEncoder(tmp_path, None, tmp_path, device=CPU, config=config)
    embeddings = torch.from_numpy(encoder.encode_image(pixels[0].numpy(), callbacks))
    assert not notices
    assert embeddings.shape == (5, TINY_TOWER.width)
    assert (embeddings * tower(pixels)[0]).sum(-1).min() > 0.99


def test_concurrent_callers_convert_once(tiny_base_directory, tmp_path, converted_directories):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: load_backend(tiny_base_directory, tmp_path), range(4)))
    assert len(converted_directories) == 1


def test_damaged_network_is_converted_again(tiny_base_directory, tmp_path, converted_directories):
    load_backend(tiny_base_directory, tmp_path)
    (converted_directories[0] / NETWORK_FILENAME).write_bytes(b"truncated")
    load_backend(tiny_base_directory, tmp_path)
    assert len(converted_directories) == 2


def test_network_with_flipped_weight_is_converted_again(tiny_base_directory, tmp_path, converted_directories):
    load_backend(tiny_base_directory, tmp_path)
    weights_path = converted_directories[0] / f"{NETWORK_FILENAME}.data"
    weights = bytearray(weights_path.read_bytes())
    weights[len(weights) // 2] ^= 1
    weights_path.write_bytes(weights)
    load_backend(tiny_base_directory, tmp_path)
    assert len(converted_directories) == 2


def test_cache_keeps_most_recently_used_networks(tiny_base_directory, tmp_path, converted_directories):
    for index in range(MAX_CACHED_NETWORKS + 1):
        load_backend(tiny_base_directory, tmp_path)
        tuned_directory = save_perturbed_weights(tiny_base_directory, tmp_path / str(index))
        load_backend(tiny_base_directory, tmp_path, tuned_directory)
    base_network, *tuned_networks = converted_directories
    expected_networks = {base_network, *tuned_networks[-(MAX_CACHED_NETWORKS - 1) :]}
    assert set((tmp_path / "networks").iterdir()) == expected_networks


def test_exporter_exits_when_its_stdout_is_closed(tiny_base_directory, tmp_path):
    arguments = [tmp_path / NETWORK_FILENAME, tiny_base_directory]
    command = [sys.executable, "-m", "trainer.encoders.onnx_export", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert float(process.stdout.readline()) < 1
        process.stdout.close()
    assert process.returncode == 1
    assert not list(tmp_path.iterdir())


def test_unusable_cache_falls_back_to_float32(tiny_base_directory, images, tmp_path, callbacks, notices):
    (tmp_path / "networks").touch()  # a file where the cache needs a directory
    encoder = ImageEncoder(tiny_base_directory, None, tmp_path, device=CPU)
    embeddings = encoder.encode_image(images[0].numpy(), callbacks)
    assert_close(torch.from_numpy(embeddings), load_vision_tower(tiny_base_directory)(images[:1])[0])
    assert len(notices) == 1 and "slower" in notices[0]
