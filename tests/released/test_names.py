"""Names that scripts, other programs and stored data rely on. Names may be added, but not changed."""

import hashlib
import inspect
import json
import sqlite3
from contextlib import closing
from importlib.metadata import distribution
from importlib.resources import files
from importlib.util import find_spec
from typing import get_args

import pytest
import typer.main

import trainer
from tagger_app import cli, vocabulary
from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.photos.store import PhotoFilter, Sort
from tagger_app.catalog.schema import Status
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.feedback import AnnotationSource
from tagger_app.files.annotation_csv import RowKind
from tagger_app.files.types import KeywordField
from tagger_app.library import Library
from trainer import cli as trainer_cli
from trainer import decision, losses
from trainer.classifier.pipeline import PRESETS
from trainer.classifier.rules import RULES

MIGRATION_0001_SHA256 = "9351db7467c53da161693fb3e90b8b64edc16c1f84cc4a5b09f699035d61edf9"
LOSS_PARAMETERS = "scores targets weights"


def collect_options(command, command_name):
    """Return the name of `command` and of each subcommand, mapped to its option flags."""
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    options = {command_name: flags}
    for name, subcommand in getattr(command, "commands", {}).items():
        options |= collect_options(subcommand, f"{command_name} {name}")
    return options


def read_state(catalog_directory):
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as connection:
        return {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM state")}


def test_commands_and_options(released_names):
    options = collect_options(typer.main.get_command(cli.app), "tagger")
    options |= collect_options(typer.main.get_command(trainer_cli.app), "trainer")
    for command_name, released_flags in released_names["commands"].items():
        assert options[command_name] >= set(released_flags), command_name


def test_entry_points():
    entry_points = distribution("tagger").entry_points
    assert {name: entry_points[name].load() for name in ("tagger", "tagger-window")} == {
        "tagger": cli.main,
        "tagger-window": cli.main,
    }
    for module_name in ("tagger_app.__main__", "trainer.__main__", "tagger_app.worker.rebuild_embeddings"):
        assert find_spec(module_name), module_name


@pytest.mark.parametrize(
    ("names", "released_values"),
    [
        (PhotoView, "all unreviewed reviewed untagged offline unreadable missing"),
        (Sort, "newest oldest name confidence"),
        (Status, "ok unreadable offline missing"),
        (TagState, "confirmed rejected suggested below"),
        (AnnotationSource, "click batch accepted keyword"),
        (RowKind, "yes no reviewed shown-applied shown-below tag"),
        (KeywordField, "dc:subject lr:hierarchicalSubject digiKam:TagsList IPTC:Keywords EXIF:XPKeywords"),
        (KeywordField, "tagger:Suggested"),
        (losses.LOSSES, "lsep sampled-lsep hinge warp bp-mll softmax bce"),
        (RULES, "threshold-mlp count-mlp top-k global-threshold class-thresholds"),
        (PRESETS, "frozen end-to-end paper"),
        (get_args(decision.Capacity), "offsets shared linear mlp"),
    ],
)
def test_enum_and_option_values(names, released_values):
    assert set(map(str, names)) >= set(released_values.split())


@pytest.mark.parametrize(
    ("query", "expected_count"),
    [
        ("tag:Rex", 5),
        ("confirmed:Rex", 3),
        ("suggested:Rex", 2),
        ("rejected:dog", 1),
        ("folder:pets", 5),
        ("date:2019-03", 1),
        ("rating:4", 2),
        ("camera:acme", 5),
        ("state:reviewed", 2),
        ("state:unreviewed folder:pets", 5),
        ("state:untagged folder:pets", 0),
        ("state:ok", 12),
        ("state:offline", 0),
        ("state:unreadable", 1),
        ("state:missing", 1),
        ("state:confirmed folder:pets", 3),
        ("state:suggested folder:pets", 2),
        ("state:rejected", 1),
    ],
)
def test_query_fields(release_directory, query, expected_count):
    with Library(release_directory / "catalog") as library:
        assert len(library.find_photos(query, PhotoFilter())) == expected_count


def test_ranking_query_fields(release_directory, real_model):
    with Library(release_directory / "catalog") as library:
        coffee_id = library.photos.get_id_by_path(release_directory / "photos" / "café.jpg")
        assert library.find_photos("about:cup", PhotoFilter())[0] == coffee_id
        assert library.find_photos("like:café.jpg", PhotoFilter())[0] == coffee_id


@pytest.mark.parametrize(
    ("function", "released_parameters"),
    [
        (trainer.lsep_loss, LOSS_PARAMETERS),
        (losses.lsep_loss, LOSS_PARAMETERS),
        (losses.sampled_lsep_loss, f"{LOSS_PARAMETERS} pairs"),
        (losses.hinge_loss, f"{LOSS_PARAMETERS} alpha"),
        (losses.warp_loss, f"{LOSS_PARAMETERS} alpha"),
        (losses.bp_mll_loss, LOSS_PARAMETERS),
        (losses.softmax_loss, LOSS_PARAMETERS),
        (losses.bce_loss, LOSS_PARAMETERS),
        (decision.ThresholdModel, "tags width capacity decay offset_decay steps learning_rate"),
        (decision.LabelCountModel, "width most decay steps learning_rate"),
        (decision.TopK, "k"),
        (decision.GlobalThreshold, "theta"),
        (decision.PerClassThresholds, "tags"),
        (decision.DecisionModel.fit, "self scores targets weights features"),
        (decision.DecisionModel.decide, "self scores features"),
        (decision.DecisionModel.forward, "self scores features"),
    ],
)
def test_trainer_api_parameters(function, released_parameters):
    expected_names = released_parameters.split()
    assert list(inspect.signature(function).parameters)[: len(expected_names)] == expected_names


def test_decision_model_state_keys(released_names):
    for rule, released_keys in released_names["decision_state_keys"].items():
        assert sorted(RULES[rule](3, 8).state_dict()) == released_keys


def test_table_columns_and_their_order(library, released_names):
    """The order matters because undo steps store rows by position."""
    with closing(sqlite3.connect(library.directory / "catalog.sqlite")) as connection:
        for table_name, released_columns in released_names["columns"].items():
            rows = connection.execute("SELECT name FROM pragma_table_info(?)", [table_name])
            assert [name for (name,) in rows][: len(released_columns)] == released_columns


def test_state_keys_and_catalog_paths(release_directory, real_model, run_command, tmp_path):
    released_catalog, new_catalog = release_directory / "catalog", tmp_path / "new"
    run_command(new_catalog, "scan", release_directory / "photos")
    run_command(new_catalog, "correct", release_directory / "photos" / "scene3.jpg", "--add", "dog")
    run_command(new_catalog, "searches", "save", "Cats of 2011", "tag:Rex date:2011")
    run_command(new_catalog, "settings", "--lightroom-sidecars")
    run_command(new_catalog, "train")

    state, released_state = read_state(new_catalog), read_state(released_catalog)
    assert state.keys() >= released_state.keys()
    assert state["settings"].items() >= released_state["settings"].items()
    assert state["saved_searches"]["cats of 2011"].keys() >= {"name", "query", "tags"}
    for pattern in ("vectors/1.bin", "models/*/head.json", "thumbnails/*/*.jpg", "backups/*"):
        assert any(new_catalog.glob(pattern)), pattern


def test_released_migration_is_unchanged():
    migration = files("tagger_app.catalog.migrations") / "versions" / "0001_first_schema.py"
    assert hashlib.sha256(migration.read_text("utf-8").encode()).hexdigest() == MIGRATION_0001_SHA256


def test_vocabulary_marks():
    (entry,) = vocabulary.parse_entries("paper [heading] [exclusive] [cautious] [printed]\n  note")[:1]
    assert (entry.is_heading, entry.is_exclusive, entry.is_cautious, entry.is_allowed_on_text_pages) == (
        True,
        True,
        True,
        True,
    )
