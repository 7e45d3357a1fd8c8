"""Measures the tag quality of the `tagger` command, before and after simulated corrections.

    python -m benchmarks.accuracy SET [SCENARIO ...] [--among DIRECTORY] [--keep CATALOG] [--deep]

SET is a labeled set, as benchmarks/accuracy/dataset.py describes. The first N `train` photos are
annotated, and every metric is measured on the `test` photos. Scenarios:

    cold          no annotations
    reviewed-N    every tag corrected, and the photo marked as reviewed
    mistakes-N    only wrong and missing tags corrected, and nothing marked as reviewed
    rejections-N  only wrong tags rejected
    keywords-N    one true tag confirmed per photo, as imported keywords would be
    slips-N       as reviewed-N, but one annotation in twenty is inverted
    rounds-N      as mistakes-N, in four rounds with a retrain after each
    others-N      as mistakes-N on every second tag; the metrics are for the other tags

Prints one JSON object per scenario: F1 (pooled over tags), class_F1 (mean over tags), mAP (of score
minus threshold), cold_F1 (the same tags before any annotation), and the mean number of most specific
tags applied per photo, over the whole vocabulary.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.accuracy.dataset import APPLIED_STATES, ScannedDataset, fetch_results, scan_dataset
from benchmarks.accuracy.metrics import compute_metrics
from benchmarks.accuracy.simulated_user import CsvRow, simulate_annotations
from benchmarks.arguments import create_parser
from benchmarks.runner import list_photos, run_tagger
from benchmarks.speed.timing import time_command

ROUND_COUNTS = {"cold": 0, "rounds": 4}  # every other scenario retrains once


def compute_mean_tag_count(catalog_directory: Path) -> float:
    """Return the mean number of applied tags per photo, not counting ancestors of other applied tags."""
    counts = []
    for photo in list_photos(catalog_directory):
        tag_paths = {tuple(tag["path"]) for tag in photo["tags"] if tag["state"] in APPLIED_STATES}
        ancestor_paths = {path[:depth] for path in tag_paths for depth in range(len(path))}
        counts.append(len(tag_paths - ancestor_paths))
    return round(mean(counts), 1)


def import_annotations(catalog_directory: Path, rows: list[CsvRow]) -> None:
    """Write `rows` to a CSV file beside the catalog, and import it with `tagger import`."""
    csv_path = catalog_directory.with_suffix(".csv")
    with csv_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([CsvRow._fields, *rows])
    run_tagger(catalog_directory, "import", csv_path)


def run_scenario(
    scenario: str, dataset: ScannedDataset, catalog_directory: Path, train_options: list[str]
) -> dict[str, object]:
    """Annotate and retrain the catalog as `scenario` prescribes, and return its metrics on the test split."""
    scenario_name, _, photo_count = scenario.partition("-")
    annotated_tags = evaluated_tags = dataset.tag_names
    if scenario_name == "others":
        annotated_tags, evaluated_tags = dataset.tag_names[::2], dataset.tag_names[1::2]
    behavior = "mistakes" if scenario_name in ("rounds", "others") else scenario_name
    round_count = ROUND_COUNTS.get(scenario_name, 1)

    training_durations = []
    for round_index in range(round_count):
        photos = dataset.train_photos[round_index : int(photo_count) : round_count]
        results = fetch_results(catalog_directory, annotated_tags)
        import_annotations(catalog_directory, simulate_annotations(behavior, photos, annotated_tags, results))
        training_durations.append(time_command(catalog_directory, "train", *train_options))

    final_results = fetch_results(catalog_directory, evaluated_tags)
    return {
        "scenario": scenario,
        **compute_metrics(dataset.test_photos, evaluated_tags, final_results),
        "cold_F1": compute_metrics(dataset.test_photos, evaluated_tags, dataset.zero_shot_results)["F1"],
        "tags_per_photo": compute_mean_tag_count(catalog_directory),
        "train_seconds": round(max(training_durations, default=0), 1),
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="SET")
    parser.add_argument("scenarios", nargs="*", default=["cold"])
    parser.add_argument("--among", type=Path, help="more test photos, which have none of the set's tags")
    parser.add_argument("--keep", type=Path, help="keep the scanned catalog here, and reuse it")
    parser.add_argument("--deep", action="store_true", help="retrain with `train --deep`")
    options = parser.parse_args()
    train_options = ["--deep"] if options.deep else []

    with tempfile.TemporaryDirectory() as temporary_directory:
        scanned_catalog = options.keep or Path(temporary_directory, "scanned")
        dataset = scan_dataset(options.dataset, scanned_catalog, options.among)
        for scenario in options.scenarios:
            catalog_copy = shutil.copytree(scanned_catalog, Path(temporary_directory, scenario))
            print(json.dumps(run_scenario(scenario, dataset, catalog_copy, train_options)), flush=True)


if __name__ == "__main__":
    main()
