"""Times the library's jobs and queries on a catalog from `benchmarks.fixtures.large_catalog`.

    python -m benchmarks.speed.library CATALOG

It modifies the catalog: it reviews 1,000 photos, adds tags and retrains.
"""

import json
import random
import sys
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import mean
from uuid import uuid4

import psutil

from benchmarks.arguments import create_parser
from benchmarks.speed.timing import time_command, time_function
from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tagger_app.worker_api import Progress

REVIEW_COUNT = 1000
SEARCH_PHRASES = ["kids building a sandcastle", "a red car in the rain", "someone asleep on a couch"]


def simulate_reviews(library: Library) -> None:
    """Review up to `REVIEW_COUNT` random photos.

    A quarter of them gain their best near miss, and another quarter lose their weakest suggestion.
    """
    photo_ids = library.photos.list_ids()
    sampled_ids = random.Random(0).sample(photo_ids, min(REVIEW_COUNT, len(photo_ids)))
    for index, photo_id in enumerate(sampled_ids):
        tags = library.photos.get_photo_tags([photo_id])[photo_id]
        near_miss_ids = [tag.tag_id for tag in tags if tag.state is TagState.BELOW]
        suggested_ids = [tag.tag_id for tag in tags if tag.state is TagState.SUGGESTED]
        added_ids = near_miss_ids[:1] if index % 4 == 0 else []
        removed_ids = suggested_ids[-1:] if index % 4 == 1 else []
        library.annotations.annotate_photos([photo_id], added_ids, removed_ids, mark_reviewed=True)


def append_random_suffix(text: str) -> str:
    """Append a random number to `text`, so that its embedding is not cached and its encoding is timed."""
    return f"{text} {random.randrange(10**6)}"


def time_text_features(library: Library) -> dict[str, float]:
    """Return the seconds to apply a new tag and to search by meaning, once the models are loaded."""
    phrases = cycle(SEARCH_PHRASES)

    def apply_new_tag() -> None:
        library.tags.add_tags([uuid4().hex], append_random_suffix("a red kite number"))
        library.refresh_predictions(JobControl())

    def search_next_phrase() -> None:
        library.find_photos(append_random_suffix(next(phrases)), PhotoFilter())

    apply_new_tag()  # loads the text model
    search_next_phrase()  # builds the search index
    return {
        "new tag on the whole library": time_function(apply_new_tag, 3),
        "search by meaning": time_function(search_next_phrase, 5),
    }


def time_retraining(library: Library) -> dict[str, float]:
    """Return the seconds to fit a model, and then to update the stored predictions with it."""
    update_times: list[float] = []

    def record_update_time(progress: Progress) -> None:
        if progress.stage == "Updating suggestions":
            update_times.append(time.perf_counter())

    start_time = time.perf_counter()
    training_run = library.retrain_model(JobControl(record_update_time))
    if not training_run.outcome.is_adopted:  # the update must be timed either way
        assert training_run.model_id, "the retrain saved no model"
        library.models.activate_model(training_run.model_id)
        library.refresh_predictions(JobControl(record_update_time))
    end_time = time.perf_counter()
    # The update covers only the tag subtrees that were trained, which the message names.
    print(training_run.outcome.message, file=sys.stderr)
    return {
        "retrain on the reviews": round(update_times[0] - start_time, 2),
        "refresh all suggestions": round(end_time - update_times[0], 2),
    }


def time_page_queries(library: Library) -> dict[str, float]:
    """Return the seconds to load the data of the history, review and tag pages, and of "more like this"."""
    tag_id = library.tags.get_tree().resolve_tag("dog").id
    example_ids = library.photos.list_ids()[:3]

    def load_tag_page() -> None:
        library.get_margin_distribution(tag_id)
        library.statistics.measure_accuracy(tag_id)

    return {
        "what changed": time_function(library.statistics.compute_model_diff),
        "a sheet to review by tag": time_function(lambda: library.find_review_candidates(tag_id)),
        "a tag's page": time_function(load_tag_page),
        "more like this": time_function(lambda: library.find_similar_photos(example_ids, 100)),
    }


def time_browsing_queries(library: Library) -> dict[str, float]:
    """Return the median seconds of each filter and count, and of storing one annotation."""
    photo_ids = library.photos.list_ids()
    first_path = library.photos.get_paths(photo_ids[:1])[photo_ids[0]]
    directory = str(Path(first_path).parent.parent)
    remaining_ids = iter(photo_ids)
    operations: dict[str, Callable[[], object]] = {
        "all photos": library.photos.list_ids,
        "filter by a rare tag": lambda: library.find_photos("dog", PhotoFilter()),
        "filter by a common tag": lambda: library.find_photos("person", PhotoFilter()),
        "filter by three tags": lambda: library.find_photos("person vehicle -dog", PhotoFilter()),
        "filter by folder": lambda: library.photos.list_ids(PhotoFilter(directory=directory)),
        "filter by date": lambda: library.find_photos("date:2010", PhotoFilter()),
        "count photos by tag": library.photos.count_by_tag,
        "count photos by view": library.photos.count_by_view,
        "store a correction": lambda: library.annotations.annotate_photos([next(remaining_ids)], add=["dog"]),
    }
    return {name: time_function(operation, 5) for name, operation in operations.items()}


def measure_bytes_per_photo(catalog_directory: Path, photo_count: int) -> float:
    """Return the disk space per photo: one mean thumbnail, plus its share of the other files."""
    shared_paths = [
        catalog_directory / "catalog.sqlite",
        *catalog_directory.glob("vectors/*"),
        *catalog_directory.glob("backups/*"),
    ]
    thumbnail_bytes = mean(path.stat().st_size for path in catalog_directory.glob("thumbnails/*/*"))
    return thumbnail_bytes + sum(path.stat().st_size for path in shared_paths) / photo_count


def time_library(catalog_directory: Path) -> dict[str, float]:
    """Run every library benchmark. Results are in seconds, unless their name gives another unit."""
    with Library(catalog_directory) as library:
        results = {"first suggestions": time_function(lambda: library.refresh_predictions(JobControl()))}
        results |= time_text_features(library)
        simulate_reviews(library)
        results["review queue"] = time_function(lambda: library.build_review_queue(50))
        results |= time_retraining(library)
        results |= time_page_queries(library)
        worker_bytes = max(child.memory_info().rss for child in psutil.Process().children())
        results["worker MB"] = round(worker_bytes / 1e6)
        results |= time_browsing_queries(library)
        photo_count = len(library.photos.list_ids())
    results["rescan with nothing changed"] = time_command(catalog_directory, "scan", repeat_count=3)
    results["tagger list dog"] = time_command(catalog_directory, "list", "dog", repeat_count=5)
    results["KB a photo"] = round(measure_bytes_per_photo(catalog_directory, photo_count) / 1e3, 1)
    return results


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("catalog", type=Path)
    print(json.dumps(time_library(parser.parse_args().catalog), indent=1))


if __name__ == "__main__":
    main()
