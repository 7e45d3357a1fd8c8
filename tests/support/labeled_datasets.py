"""Writes small labeled image datasets for the trainer's tests."""

import random

import numpy as np
from PIL import Image

STRIPE_COLORS = ["blue", "green", "red"]


def write_files(directory, contents_by_path):
    """Write each string or bytes value to its path below `directory`, and return `directory`."""
    for relative_path, content in contents_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def write_csv_dataset(directory, csv_content):
    """Write labels.csv and the empty files images/a.jpg, b.jpg and c.jpg, and return `directory`."""
    empty_images = {f"images/{stem}.jpg": "" for stem in "abc"}
    return write_files(directory, {"labels.csv": csv_content} | empty_images)


def write_stripe_dataset(directory):
    """Write 0.png to 59.png with a labels.csv, and return `directory`. The last 12 are the test split.

    Each image has stripes of one or two of `STRIPE_COLORS`, which are its labels. Even a backbone with random
    weights separates them.
    """
    rng = random.Random(0)
    csv_lines = ["file,split,labels"]
    for image_index in range(60):
        colors = rng.sample(STRIPE_COLORS, rng.choice([1, 2]))
        pixels = np.random.default_rng(image_index).integers(0, 40, (12, 12, 3), np.uint8)
        for color in colors:
            channel = ["red", "green", "blue"].index(color)
            pixels[4 * channel : 4 * channel + 4, :, channel] = 255
        Image.fromarray(pixels).save(directory / f"{image_index}.png")
        split = "train" if image_index < 48 else "test"
        csv_lines.append(f"{image_index}.png,{split},{';'.join(colors)}")
    (directory / "labels.csv").write_text("\n".join(csv_lines))
    return directory


def get_known_labels(dataset):
    """Return {file name: {tag: target}} for the labels of a `LabeledDataset` whose weight is not 0."""
    labels_by_filename = {}
    for path, targets, weights in zip(dataset.paths, dataset.targets.tolist(), dataset.weights, strict=True):
        columns = zip(dataset.tags, targets, weights, strict=True)
        labels_by_filename[path.name] = {tag: target for tag, target, weight in columns if weight}
    return labels_by_filename


def get_splits_and_labels(dataset):
    """Return {file name: (split, known labels)} for a `LabeledDataset`."""
    labels_by_filename = get_known_labels(dataset)
    return {
        path.name: (split, labels_by_filename[path.name])
        for path, split in zip(dataset.paths, dataset.splits, strict=True)
    }
