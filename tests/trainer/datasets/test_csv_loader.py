"""Loading datasets from label tables and from the app's exported annotations."""

import pytest

from tests.support.labeled_datasets import get_known_labels, get_splits_and_labels, write_csv_dataset
from trainer.datasets.loaders import load_dataset
from trainer.errors import TrainerError

VALID_CSV = "file,split,labels,ignore\na.jpg,train,café crème;dog,\nb.jpg,test,dog,sofa\nc.jpg,train,,\n"
EXPECTED_SPLITS_AND_LABELS = {
    "a.jpg": ("train", {"café crème": 1, "dog": 1, "sofa": 0}),
    "b.jpg": ("test", {"café crème": 0, "dog": 1}),
    "c.jpg": ("train", {"café crème": 0, "dog": 0, "sofa": 0}),
}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(VALID_CSV, id="plain"),
        pytest.param(VALID_CSV.replace("\n", "\r\n").encode("utf-8-sig"), id="crlf-and-bom"),
        pytest.param(VALID_CSV.replace(",", "\t").encode("utf-16"), id="tabs-and-utf-16"),
        pytest.param(
            "My photos,,,\n\n" + VALID_CSV.replace("\nb", "\n,,,\nb") + "\n\n", id="title-and-empty-rows"
        ),
        pytest.param(
            "sep=;\nFile;Split;Labels;Ignore\n"
            'a.jpg;Train;"café crème; dog";\nb.jpg;TEST;Dog;sofa\nc.jpg;train;;\n',
            id="semicolons-and-mixed-case",
        ),
        pytest.param(
            "labels, note, ignore, split, file\ncafé crème;dog;, x, , train, a.jpg\n"
            "dog,,sofa,test,b.jpg\n,,,train,c.jpg",
            id="reordered-and-extra-columns",
        ),
    ],
)
def test_label_table_dialects(tmp_path, content):
    dataset = load_dataset(write_csv_dataset(tmp_path, content))
    assert get_splits_and_labels(dataset) == EXPECTED_SPLITS_AND_LABELS


@pytest.mark.parametrize(
    ("encoding", "tags"), [("cp1252", ["crème", "niño"]), ("cp1251", ["Бабушка"]), ("cp1250", ["Łódź"])]
)
def test_code_page_is_read_only_if_named(tmp_path, encoding, tags):
    text = f"file,labels\na.jpg,{';'.join(tags)}\n"
    assert load_dataset(write_csv_dataset(tmp_path, text.encode())).tags == tags
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    with pytest.raises(TrainerError, match=r"not text in UTF-8.*--encoding"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, encoding=encoding).tags == tags


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (VALID_CSV + "a.jpg,tset,dog,\n", "line 5: the split is 'tset'"),
        (VALID_CSV + ",train,dog,\n", "line 5: the file name is empty"),
        (VALID_CSV + "a.jpg,test,dog,\n", "line 5: a.jpg is already listed"),
        (VALID_CSV + "d.jpg,test,dog,cat,cow\n", "line 5: 5 cells for 4 columns"),
        (VALID_CSV.replace(",", ";"), "line 2: 5 cells for 4 columns"),
        (VALID_CSV.replace("café crème;dog", '"cat, dog"'), "line 2: separate the tags"),
        (VALID_CSV.replace(",café", ',"café'), "quote"),
        (VALID_CSV + "missing.jpg,test,dog,\n", "1 of 4 images are missing, such as .*missing.jpg"),
        ("name,tags\na.jpg,dog\n", "no header row"),
        ("", "no header row"),
        ("file,labels\n", "no labelled photo"),
    ],
)
def test_invalid_table_error_names_cause(tmp_path, content, expected_message):
    with pytest.raises(TrainerError, match=expected_message):
        load_dataset(write_csv_dataset(tmp_path, content))


def test_missing_images_can_be_skipped(tmp_path):
    write_csv_dataset(tmp_path, VALID_CSV + "missing.jpg,test,dog,\n")
    assert get_splits_and_labels(load_dataset(tmp_path, skip_missing=True)) == EXPECTED_SPLITS_AND_LABELS


def test_requested_tag_that_table_lacks_is_unknown(tmp_path):
    dataset = load_dataset(write_csv_dataset(tmp_path, VALID_CSV), tags=["zebra", "DOG"])
    assert dataset.targets[:, 1].tolist() == [1, 1, 0]
    assert dataset.weights.sum(0).tolist() == [0, 3]


def test_annotations_apply_in_order_and_propagate_through_hierarchy(tmp_path):
    content = """path,tag,verdict,source
        images/a.jpg,animal|dog,yes,click
        images/a.jpg,,reviewed,
        images/b.jpg,animal|dog,yes,click
        images/b.jpg,animal,no,click
        images/c.jpg,sofa,no,click
        images/c.jpg,sofa,yes,click"""
    assert get_known_labels(load_dataset(write_csv_dataset(tmp_path, content))) == {
        "a.jpg": {"animal": 1, "animal|dog": 1, "sofa": 0},
        "b.jpg": {"animal": 0, "animal|dog": 0},
        "c.jpg": {"sofa": 1},
    }


def test_tags_created_after_review_are_unknown(tmp_path):
    content = """path,tag,verdict,source,newest_tag
        ,'@home,tag,,
        ,Rex,tag,,
        ,Rexy,tag-merged,,Rex
        ,bicycle,tag-deleted,bicycle,
        images/a.jpg,,reviewed,,zebra
        images/a.jpg,sofa,shown-below,,
        images/b.jpg,,reviewed,,'@home
        images/c.jpg,'@home,yes,click,
        images/c.jpg,Rex,yes,click,"""
    assert get_known_labels(load_dataset(write_csv_dataset(tmp_path, content))) == {
        "a.jpg": {},
        "b.jpg": {"@home": 0},
        "c.jpg": {"@home": 1, "Rex": 1},
    }


def test_annotations_accept_top_level_marker_and_hash_without_path(tmp_path):
    content = """path,tag,verdict,picture_hash
        ,dog,yes,00ff
        images/a.jpg,rose|red,yes,01ff
        images/b.jpg,|rose,no,02ff"""
    dataset = load_dataset(write_csv_dataset(tmp_path, content), skip_missing=True)
    assert dataset.tags == ["rose", "rose|red"]
    assert dataset.targets.tolist() == [[1, 1], [0, 0]]
    assert dataset.weights.all()
