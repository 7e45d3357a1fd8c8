"""Detects a dataset's layout and loads it: CSV, or PASCAL VOC, COCO or NUS-WIDE as they are published."""

import json
from pathlib import Path
from xml.etree import ElementTree

from trainer.datasets.csv_loader import load_csv_examples
from trainer.datasets.dataset import Example, LabeledDataset, LabelsByTag, Split
from trainer.errors import TrainerError


def load_dataset(
    source: Path, tags: list[str] | None = None, skip_missing: bool = False, encoding: str | None = None
) -> LabeledDataset:
    """Load the dataset at `source`, a CSV file or a directory.

    If `tags` is given, the result has those columns in that order, matched without regard to case.
    `encoding` is that of a CSV file, and is needed unless it is Unicode.
    Raises `TrainerError` if the dataset is malformed, or if an image is missing and `skip_missing` is false.
    """
    examples = _load_examples(source, encoding)
    missing_paths = {example.path for example in examples if not example.path.is_file()}
    if missing_paths and not skip_missing:
        raise TrainerError(
            f"{len(missing_paths)} of {len(examples)} images are missing, such as {min(missing_paths)}. "
            "Use --skip-missing to go on without them."
        )
    examples = [example for example in examples if example.path not in missing_paths]
    source_tags = {tag for example in examples for tag in example.labels}
    if not source_tags:
        raise TrainerError(f"{source} holds no labelled photo.")
    if tags is None:
        return LabeledDataset.from_examples(examples)

    source_tags_by_key = {tag.casefold(): tag for tag in source_tags}
    if not any(tag.casefold() in source_tags_by_key for tag in tags):
        raise TrainerError(f"{source} has none of the model's tags.")
    column_tags = [source_tags_by_key.get(tag.casefold(), tag) for tag in tags]
    dataset = LabeledDataset.from_examples(examples, column_tags)
    # A tag that never occurs in the source was not annotated there, so it is unknown, not negative.
    dataset.weights[:, [tag not in source_tags for tag in dataset.tags]] = 0
    return dataset


def _load_examples(source: Path, encoding: str | None) -> list[Example]:
    """Detect the layout of `source` from the files in it, and return its examples."""
    if source.is_file():
        return load_csv_examples(source, encoding)
    if (source / "labels.csv").is_file():
        return load_csv_examples(source / "labels.csv", encoding)
    if (source / "ImageSets" / "Main").is_dir():
        return _load_voc_examples(source)
    if any(source.glob("annotations/instances_*.json")):
        return _load_coco_examples(source)
    if (source / "ImageList").is_dir():
        return _load_nus_wide_examples(source, "train") + _load_nus_wide_examples(source, "test")
    if not source.exists():
        raise TrainerError(f"{source} does not exist.")
    raise TrainerError(
        f"{source} holds no labels.csv, ImageSets/Main (VOC), annotations/instances_*.json (COCO) "
        "or ImageList (NUS-WIDE)."
    )


def _load_voc_examples(root: Path) -> list[Example]:
    """Load PASCAL VOC, with trainval.txt and test.txt as the splits, or else train.txt and val.txt."""
    list_directory = root / "ImageSets" / "Main"
    list_filenames: dict[Split, str] = {"train": "trainval.txt", "test": "test.txt"}
    if not (list_directory / "test.txt").exists():
        list_filenames = {"train": "train.txt", "test": "val.txt"}
    examples = []
    for split, list_filename in list_filenames.items():
        if not (list_directory / list_filename).exists():
            continue
        for image_id in _read_lines(list_directory / list_filename):
            labels = _read_voc_labels(root / "Annotations" / f"{image_id}.xml")
            examples.append(Example(root / "JPEGImages" / f"{image_id}.jpg", split, labels))
    return examples


def _read_voc_labels(path: Path) -> LabelsByTag:
    """Return the labels in a VOC annotation file.

    As in the VOC challenge, a class is unknown if all its objects in the image are marked difficult.
    """
    try:
        object_elements = ElementTree.parse(path).findall("object")
    except ElementTree.ParseError as error:
        raise TrainerError(f"{path} is not valid XML: {error}") from error
    labels: LabelsByTag = {}
    for element in object_elements:
        tag = element.findtext("name", "").strip()
        if not tag:
            raise TrainerError(f"{path} has an object without a name.")
        if element.findtext("difficult", "").strip() == "1":
            labels.setdefault(tag, None)
        else:
            labels[tag] = True
    return labels


def _load_coco_examples(root: Path) -> list[Example]:
    """Load COCO, with instances_train*.json and instances_val*.json as the train and test splits.

    Only the latest year is loaded, because one year's training images include another's validation images.
    """
    annotation_directory = root / "annotations"
    paths_by_split: dict[Split, list[Path]] = {
        "train": sorted(annotation_directory.glob("instances_train*.json")),
        "test": sorted(annotation_directory.glob("instances_val*.json")),
    }
    latest_year = max((path.stem[-4:] for paths in paths_by_split.values() for path in paths), default="")
    examples = []
    for split, paths in paths_by_split.items():
        for path in paths:
            if path.stem.endswith(latest_year) or not latest_year.isdigit():
                examples += _read_coco_instances(path, split)
    return examples


def _read_coco_instances(path: Path, split: Split) -> list[Example]:
    """Return the examples in instances_<subset>.json, whose images are in images/<subset>/ or <subset>/."""
    root, subset = path.parent.parent, path.stem.removeprefix("instances_")
    image_directory = root / "images" / subset
    if not image_directory.is_dir():
        image_directory = root / subset
    try:
        content = json.loads(path.read_bytes())
        tags_by_category_id = {category["id"]: category["name"].strip() for category in content["categories"]}
        if "" in tags_by_category_id.values():
            raise ValueError("a category has no name")
        examples_by_image_id = {
            image["id"]: Example(image_directory / image["file_name"], split, {})
            for image in content["images"]
        }
        for annotation in content["annotations"]:
            example = examples_by_image_id[annotation["image_id"]]
            example.labels[tags_by_category_id[annotation["category_id"]]] = True
    except KeyError as error:
        raise TrainerError(f"{path} lacks the field, image or category {error}.") from error
    except (AttributeError, ValueError, TypeError) as error:
        raise TrainerError(f"{path} is not COCO's JSON: {error}") from error
    return list(examples_by_image_id.values())


def _load_nus_wide_examples(root: Path, split: Split) -> list[Example]:
    """Load one split of NUS-WIDE.

    ImageList/<Split>Imagelist.txt lists images in Flickr/, and TrainTestLabels/Labels_<tag>_<Split>.txt has
    a line with 0 or 1 for each of them.
    """
    split_name = split.capitalize()
    image_names = _read_lines(root / "ImageList" / f"{split_name}Imagelist.txt")
    examples = [Example(root / "Flickr" / name.replace("\\", "/"), split, {}) for name in image_names]
    label_root = root / "Groundtruth" if (root / "Groundtruth").is_dir() else root
    for path in (label_root / "TrainTestLabels").glob(f"Labels_*_{split_name}.txt"):
        tag = path.stem.removeprefix("Labels_").removesuffix(f"_{split_name}")
        flags = _read_lines(path)
        if len(flags) != len(examples):
            raise TrainerError(f"{path} has {len(flags)} lines for {len(examples)} images.")
        for line_number, (example, flag) in enumerate(zip(examples, flags, strict=True), 1):
            if flag == "1":
                example.labels[tag] = True
            elif flag != "0":
                raise TrainerError(f"{path}, line {line_number}: {flag!r} is neither 0 nor 1.")
    return examples


def _read_lines(path: Path) -> list[str]:
    """Return the non-blank lines of a UTF-8 file, stripped."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
