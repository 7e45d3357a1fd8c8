"""Loading minimal datasets in the PASCAL VOC, COCO and NUS-WIDE layouts."""

import json

import pytest

from tests.support.labeled_datasets import get_splits_and_labels, write_files
from trainer.datasets.loaders import load_dataset
from trainer.errors import TrainerError


def build_voc_annotation(*objects):
    """Return VOC XML for (class name, difficult flag) pairs. Each object has a part, which is not a label."""
    elements = [
        f"<object><name>{name}</name><difficult>{flag}</difficult><part><name>hand</name></part></object>"
        for name, flag in objects
    ]
    return f"<annotation>{''.join(elements)}</annotation>"


def build_coco_instances(filename, category_id):
    """Return COCO JSON for one image with one object. Category 1 is "person" and 18 is "dog"."""
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": filename}],
            "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}],
            "annotations": [{"image_id": 7, "category_id": category_id}],
        }
    )


def test_voc_layout(tmp_path):
    files = {
        "ImageSets/Main/trainval.txt": "01\n",
        "ImageSets/Main/test.txt": "02\r\n",
        "Annotations/01.xml": build_voc_annotation(("dog", 0), ("dog", 1), ("cat", 1)),
        "Annotations/02.xml": build_voc_annotation(("cat", 0)),
        "JPEGImages/01.jpg": "",
        "JPEGImages/02.jpg": "",
    }
    assert get_splits_and_labels(load_dataset(write_files(tmp_path, files))) == {
        "01.jpg": ("train", {"dog": 1}),
        "02.jpg": ("test", {"cat": 1, "dog": 0}),
    }

    write_files(tmp_path, {"Annotations/02.xml": "<annotation>"})
    with pytest.raises(TrainerError, match=r"02\.xml is not valid XML"):
        load_dataset(tmp_path)


def test_coco_layout(tmp_path):
    files = {
        "annotations/instances_train2017.json": build_coco_instances("a.jpg", 18),
        "annotations/instances_val2017.json": build_coco_instances("b.jpg", 1),
        "annotations/instances_val2014.json": build_coco_instances("a.jpg", 18),  # an older year is ignored
        "train2017/a.jpg": "",
        "images/val2017/b.jpg": "",
    }
    assert get_splits_and_labels(load_dataset(write_files(tmp_path, files))) == {
        "a.jpg": ("train", {"dog": 1, "person": 0}),
        "b.jpg": ("test", {"dog": 0, "person": 1}),
    }

    write_files(tmp_path, {"annotations/instances_val2017.json": build_coco_instances("b.jpg", 99)})
    with pytest.raises(TrainerError, match=r"val2017\.json lacks .* 99"):
        load_dataset(tmp_path)


def test_nus_wide_layout(tmp_path):
    files = {
        "ImageList/TrainImagelist.txt": "actor\\1.jpg\r\nsky\\2.jpg\r\n",
        "ImageList/TestImagelist.txt": "sky\\3.jpg\r\n",
        "Groundtruth/TrainTestLabels/Labels_sky_Train.txt": "0\n1\n",
        "Groundtruth/TrainTestLabels/Labels_sky_Test.txt": "1\n",
        "Flickr/actor/1.jpg": "",
        "Flickr/sky/2.jpg": "",
        "Flickr/sky/3.jpg": "",
    }
    assert get_splits_and_labels(load_dataset(write_files(tmp_path, files))) == {
        "1.jpg": ("train", {"sky": 0}),
        "2.jpg": ("train", {"sky": 1}),
        "3.jpg": ("test", {"sky": 1}),
    }

    write_files(tmp_path, {"Groundtruth/TrainTestLabels/Labels_sky_Test.txt": "1\n0\n"})
    with pytest.raises(TrainerError, match=r"sky_Test\.txt has 2 lines for 1 images"):
        load_dataset(tmp_path)
