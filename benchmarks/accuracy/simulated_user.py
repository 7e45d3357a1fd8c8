"""Generates the annotations that different kinds of user would give, from a set's true labels."""

import random
from typing import NamedTuple

from benchmarks.accuracy.dataset import LabeledPhoto, ResultsByPath

SLIP_PROBABILITY = 0.05  # that a `slips` user inverts an annotation


class CsvRow(NamedTuple):
    """A row of the file that `tagger import` reads. The field names are its column names."""

    path: str
    tag: str
    verdict: str  # yes, no or reviewed


def simulate_annotations(
    behavior: str, photos: list[LabeledPhoto], tag_names: list[str], results: ResultsByPath
) -> list[CsvRow]:
    """Return the annotations of a user who sees `results` on `photos`, and attends only to `tag_names`.

    `behavior` is one of:
        reviewed    confirms the true tags, rejects the wrong ones, and marks the photo as reviewed
        slips       the same, but inverts an annotation with `SLIP_PROBABILITY`
        mistakes    adds the missing tags and rejects the wrong ones
        rejections  only rejects the wrong tags
        keywords    confirms one random true tag
    """
    rng = random.Random(0)
    rows = []
    for photo in photos:
        true_tags = set(tag_names) & photo.labels
        applied_tags = {name for name in tag_names if results[photo.path][name].is_applied}
        wrong_tags = applied_tags - true_tags - photo.ignored_tags
        keyword_tags = set(rng.sample(sorted(true_tags), min(1, len(true_tags))))
        confirmed_tags, rejected_tags = {
            "reviewed": (true_tags, wrong_tags),
            "slips": (true_tags, wrong_tags),
            "mistakes": (true_tags - applied_tags, wrong_tags),
            "rejections": (set(), wrong_tags),
            "keywords": (keyword_tags, set()),
        }[behavior]
        for name in sorted(confirmed_tags | rejected_tags):
            is_positive = name in confirmed_tags
            if behavior == "slips" and rng.random() < SLIP_PROBABILITY:
                is_positive = not is_positive
            rows.append(CsvRow(photo.path, name, "yes" if is_positive else "no"))
        if behavior in ("reviewed", "slips"):
            rows.append(CsvRow(photo.path, "", "reviewed"))
    return rows
