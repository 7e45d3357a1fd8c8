"""`ModelConfig` is plain data that can be cached, and passed to other processes."""

import subprocess
import sys

from trainer.model_config import STANDARD_MODEL, ModelConfig


def test_derived_sizes_of_standard_model():
    config = STANDARD_MODEL
    assert (config.grid_size, config.patch_count, config.register_count) == (14, 196, 7)
    assert (config.region_count, config.view_count) == (9, 10)
    assert len(config.merge_schedule) == config.tower.depth


def test_json_round_trip_gives_equal_hashable_config():
    assert {ModelConfig.from_json(STANDARD_MODEL.to_json())} == {STANDARD_MODEL}


def test_import_does_not_load_torch():
    script = "import sys, trainer.model_config; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
