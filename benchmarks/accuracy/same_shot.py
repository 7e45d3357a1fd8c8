"""Measures how often a new image at a known path is wrongly taken for an edit, or an edit for a new image.

    python -m benchmarks.accuracy.same_shot SET

SET is a labeled set, as benchmarks/accuracy/dataset.py describes. Screenshots and documents are generated.
No image has a capture time or a camera, so only the pixels decide.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.accuracy.dataset import read_dataset, select_split
from benchmarks.accuracy.same_shot_pairs import EDITS_BY_NAME, create_document, create_screenshot
from benchmarks.arguments import create_parser
from tagger_app.files.images.edits import is_edited_version
from tagger_app.files.reader import read_photo

PHOTO_COUNT = 40
GENERATED_SEEDS = range(1000, 1020)  # the thresholds were chosen on lower seeds


def iter_originals(photo_paths: Sequence[str]) -> Iterator[tuple[str, Image.Image, dict[str, Image.Image]]]:
    """Yield the kind of each original, the original, and the different images that resemble it, by name."""
    for path, next_path in pairwise(photo_paths[: PHOTO_COUNT + 1]):
        yield (
            "photo",
            Image.open(path).convert("RGB"),
            {"another image": Image.open(next_path).convert("RGB")},
        )
    for seed in GENERATED_SEEDS:
        screenshots = {
            "another image": create_screenshot(seed, 2 * seed),
            "another last line": create_screenshot(seed, 2 * seed, changed_line_count=1),
        }
        yield "screenshot", create_screenshot(seed, seed), screenshots
        yield "document", create_document(seed, seed), {"another image": create_document(seed, 2 * seed)}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="SET")
    photos = select_split(read_dataset(parser.parse_args().dataset), "test")
    generator = random.Random(1)
    errors_by_case = defaultdict(list)
    with TemporaryDirectory() as directory:
        path = Path(directory, "image.bmp")
        for kind, original, other_images in iter_originals([photo.path for photo in photos]):
            original.save(path)
            previous = read_photo(path).image_info
            edited_images = {name: edit(original, generator) for name, edit in EDITS_BY_NAME.items()}
            for name, image in (edited_images | other_images).items():
                image.save(path)
                current = read_photo(path).image_info
                if previous and current and previous.image_hash != current.image_hash:
                    is_edit = is_edited_version(previous, current, previous.thumbnail, current.thumbnail)
                    errors_by_case[kind, name].append(is_edit != (name in edited_images))
    for (kind, name), errors in errors_by_case.items():
        print(f"{kind}, {name}: {sum(errors)} errors in {len(errors)}")


if __name__ == "__main__":
    main()
