"""Measures search by meaning and by example on the test photos of a labeled set.

    python -m benchmarks.accuracy.search_quality CATALOG SET

SET is a labeled set, as benchmarks/accuracy/dataset.py describes, that has been scanned into CATALOG.
"""

import random
from pathlib import Path
from statistics import mean

from benchmarks.accuracy.dataset import LabeledPhoto, find_common_tags, read_dataset, select_split
from benchmarks.arguments import create_parser
from benchmarks.calibration.fit_nonsense import generate_gibberish
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.library import Library
from tagger_app.query.quoting import quote_value

MAX_LABEL_QUERIES = 40
GIBBERISH_QUERY_COUNT = 40
MAX_EXAMPLE_QUERIES = 100
NEIGHBOR_COUNT = 10


class SearchEvaluator:
    """Runs queries on `library`, and prints how well they match the labels of `photos`."""

    def __init__(self, library: Library, photos: list[LabeledPhoto]) -> None:
        self._library = library
        self._photos_by_id = {library.photos.get_id_by_path(Path(photo.path)): photo for photo in photos}
        self._rng = random.Random(1)  # the gibberish model was fitted on seed 0

    def evaluate_label_queries(self) -> None:
        """Search for a sample of the labels by meaning, and print the mean precision and recall."""
        names = find_common_tags(list(self._photos_by_id.values()))
        precisions, recalls = [], []
        for name in self._rng.sample(names, min(len(names), MAX_LABEL_QUERIES)):
            matches = self._find_photos(f"about:{quote_value(name)}")
            matches = [photo for photo in matches if name not in photo.ignored_tags]
            true_positive_count = sum(name in photo.labels for photo in matches)
            positive_count = sum(name in photo.labels for photo in self._photos_by_id.values())
            recalls.append(true_positive_count / positive_count)
            if matches:
                precisions.append(true_positive_count / len(matches))
        print(f"{len(recalls)} labels, {len(self._photos_by_id)} photos:", end=" ")
        print(f"precision {mean(precisions):.1%}, recall {mean(recalls):.1%}")

    def evaluate_gibberish_queries(self) -> None:
        """Search for meaningless text, and print how many of the queries match no photo."""
        queries = [
            f"about:{quote_value(generate_gibberish(self._rng))}" for _ in range(GIBBERISH_QUERY_COUNT)
        ]
        empty_count = sum(not self._find_photos(query) for query in queries)
        print(f"Gibberish: {empty_count} of {len(queries)} queries find nothing")

    def evaluate_example_queries(self) -> None:
        """Search by example, and print the fraction of the nearest photos that share a label with it."""
        photo_ids = sorted(self._photos_by_id)
        has_shared_label = []
        for example_id in self._rng.sample(photo_ids, min(len(photo_ids), MAX_EXAMPLE_QUERIES)):
            example, *neighbors = self._find_photos(f"like:{example_id}")
            has_shared_label += [bool(example.labels & photo.labels) for photo in neighbors[:NEIGHBOR_COUNT]]
        print(f"More like this: {mean(has_shared_label):.1%} of the first {NEIGHBOR_COUNT} share a label")

    def _find_photos(self, query: str) -> list[LabeledPhoto]:
        """Return the evaluated photos that match `query`, best first."""
        photo_ids = self._library.find_photos(query, PhotoFilter())
        return [self._photos_by_id[photo_id] for photo_id in photo_ids if photo_id in self._photos_by_id]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("dataset", type=Path, metavar="SET")
    options = parser.parse_args()
    with Library(options.catalog) as library:
        evaluator = SearchEvaluator(library, select_split(read_dataset(options.dataset), "test"))
        evaluator.evaluate_label_queries()
        evaluator.evaluate_gibberish_queries()
        evaluator.evaluate_example_queries()


if __name__ == "__main__":
    main()
