"""The cache of a frozen backbone's features."""

import sys

import pytest

pytest.importorskip("pillow_heif")

from trainer.classifier.backbones import load_backbone
from trainer.classifier.features import extract_features
from trainer.directories import get_cache_directory


def test_cache_is_keyed_by_file_content_and_weights(stripe_directory, tmp_path):
    backbone = load_backbone("test_vit", is_pretrained=False)
    image_path, cache_directory = tmp_path / "image.png", tmp_path / "cache"
    forward_calls = []
    backbone.register_forward_hook(lambda *arguments: forward_calls.append(arguments))

    def copy_and_extract_features(filename):
        """Overwrite `image_path` with a stripe image, and return its features."""
        image_path.write_bytes((stripe_directory / filename).read_bytes())
        return extract_features(backbone, [image_path], cache_directory)

    original_features = copy_and_extract_features("0.png")
    assert copy_and_extract_features("0.png").equal(original_features)
    assert len(forward_calls) == 1

    cache_path = next(cache_directory.glob("*/*"))
    cache_path.unlink()
    cache_path.with_name("damaged.safetensors").touch()
    assert copy_and_extract_features("0.png").equal(original_features)

    assert not copy_and_extract_features("1.png").equal(original_features)
    backbone.network.norm.bias.data += 1
    assert not copy_and_extract_features("0.png").equal(original_features)


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX modes and XDG variables")
def test_shared_cache_is_made_private(stripe_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    get_cache_directory().mkdir()
    get_cache_directory().chmod(0o755)
    backbone = load_backbone("test_vit", is_pretrained=False)
    extract_features(backbone, [next(stripe_directory.glob("*.png"))], get_cache_directory() / "features")
    assert not get_cache_directory().stat().st_mode & 0o077
