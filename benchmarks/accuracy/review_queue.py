"""Compares the F1 after 200 reviews from the review queue with that after 200 and 400 in random order.

    python -m benchmarks.accuracy.review_queue SET CATALOG [--seeds 5]

A simulated user reviews `train` photos through the same library calls as the window. Each seed shuffles
them and drops a tenth. After every 50 reviews from the queue, the model is retrained and the queue is
rebuilt. SET is a labeled set, as benchmarks/accuracy/dataset.py describes. CATALOG is created if
necessary, and gains no annotations.
"""

import json
import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

from benchmarks.accuracy.dataset import APPLIED_STATES, LabeledPhoto, ResultsByPath, TagResult, scan_dataset
from benchmarks.accuracy.metrics import compute_metrics
from benchmarks.accuracy.simulated_user import simulate_annotations
from benchmarks.arguments import create_parser
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library

REVIEWS_PER_RETRAIN = 50
QUEUE_REVIEW_COUNT = 200
RANDOM_REVIEW_COUNT = 400


class SimulatedReviewer:
    """Reviews photos in `library` according to their true labels, attending only to `tag_names`."""

    def __init__(self, library: Library, tag_names: list[str]) -> None:
        self._library = library
        self._tag_names = tag_names

    def review_photo(self, photo: LabeledPhoto, results: ResultsByPath, is_random_sample: bool) -> None:
        """Correct the tags that `results` shows for `photo`, and mark it as reviewed."""
        rows = simulate_annotations("reviewed", [photo], self._tag_names, results)
        self._library.annotations.annotate_photos(
            [self._get_photo_id(photo)],
            add=[row.tag for row in rows if row.verdict == "yes"],
            remove=[row.tag for row in rows if row.verdict == "no"],
            mark_reviewed=True,
            is_random_sample=is_random_sample,
        )

    def review_and_retrain(self, is_random_by_photo: dict[LabeledPhoto, bool]) -> None:
        """Review each photo, recording whether it was drawn at random, and then retrain."""
        results = self._score_photos(list(is_random_by_photo))
        for photo, is_random_sample in is_random_by_photo.items():
            self.review_photo(photo, results, is_random_sample)
        self._library.retrain_model(JobControl())

    def review_from_queue(self, allowed_photos: list[LabeledPhoto], review_count: int) -> None:
        """Review `review_count` photos in the queue's order, skipping those outside `allowed_photos`."""
        photos_by_id = {self._get_photo_id(photo): photo for photo in allowed_photos}
        for _ in range(review_count // REVIEWS_PER_RETRAIN):
            queue = self._library.build_review_queue(10 * REVIEWS_PER_RETRAIN)
            entries = [
                (photos_by_id[photo_id], is_random_sample)
                for photo_id, is_random_sample in queue
                if photo_id in photos_by_id
            ]
            self.review_and_retrain(dict(entries[:REVIEWS_PER_RETRAIN]))

    def measure_f1(self, photos: list[LabeledPhoto]) -> float:
        """Return the serving model's pooled F1 on `photos`, in percent."""
        return compute_metrics(photos, self._tag_names, self._score_photos(photos))["F1"]

    def _get_photo_id(self, photo: LabeledPhoto) -> int:
        return self._library.photos.get_id_by_path(Path(photo.path))

    def _score_photos(self, photos: list[LabeledPhoto]) -> ResultsByPath:
        """Return the serving model's result for each of `photos` and each tag."""
        tree = self._library.tags.get_tree()
        photo_ids = [self._get_photo_id(photo) for photo in photos]
        tag_ids = [tree.resolve_tag(name).id for name in self._tag_names]
        tags_by_photo = self._library.score_photos(photo_ids, tag_ids)
        return {
            photo.path: {
                name: TagResult(tag.score - tag.threshold, tag.state in APPLIED_STATES)
                for name, tag in zip(self._tag_names, tags_by_photo[photo_id], strict=True)
            }
            for photo, photo_id in zip(photos, photo_ids, strict=True)
        }


@contextmanager
def create_reviewer(catalog_directory: Path, tag_names: list[str]) -> Iterator[SimulatedReviewer]:
    """Yield a reviewer that works on a temporary copy of the catalog."""
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Library(shutil.copytree(catalog_directory, Path(temporary_directory, "catalog"))) as library,
    ):
        yield SimulatedReviewer(library, tag_names)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="SET")
    parser.add_argument("catalog", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    train_photos, test_photos, tag_names, _ = scan_dataset(options.dataset, options.catalog)
    runs = []
    for seed in range(options.seeds):
        photos = random.Random(seed).sample(train_photos, len(train_photos) * 9 // 10)
        f1_scores = {}
        with create_reviewer(options.catalog, tag_names) as reviewer:
            reviewer.review_from_queue(photos, QUEUE_REVIEW_COUNT)
            f1_scores[f"queue_{QUEUE_REVIEW_COUNT}"] = reviewer.measure_f1(test_photos)
        with create_reviewer(options.catalog, tag_names) as reviewer:
            for start, end in ((0, QUEUE_REVIEW_COUNT), (QUEUE_REVIEW_COUNT, RANDOM_REVIEW_COUNT)):
                reviewer.review_and_retrain(dict.fromkeys(photos[start:end], True))
                f1_scores[f"random_{end}"] = reviewer.measure_f1(test_photos)
        print(json.dumps({"seed": seed, **f1_scores}), flush=True)
        runs.append(f1_scores)
    print(json.dumps({name: round(mean(run[name] for run in runs), 2) for name in runs[0]}))


if __name__ == "__main__":
    main()
