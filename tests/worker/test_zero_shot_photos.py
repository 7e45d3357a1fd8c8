"""Zero-shot suggestions of the real base model, on sample photos and on blank images."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tagger_app import paths
from tagger_app.files import reader
from tagger_app.worker import encoders, predictions, prompts
from tagger_app.worker_api import EncoderSpec, Prediction, TagSpec
from tests.support.scoring_inputs import BUILTIN_MODEL, TAG_IDS, UNUSED_TAG_ID

SAMPLE_NAMES = ("astronaut", "cat", "coffee", "motorcycle")
BLANK_NAMES = ("black", "white", "gray", "dark", "noise")
PHOTO_NAMES = SAMPLE_NAMES + BLANK_NAMES  # a photo's index is both its id and its embedding row


def save_blank_images(directory):
    """Save a JPEG without a subject for each of `BLANK_NAMES`."""
    rng = np.random.default_rng(0)
    shape = (240, 320, 3)
    pixels_by_name = {
        "black": np.full(shape, 0),
        "white": np.full(shape, 255),
        "gray": np.full(shape, 128),
        "dark": rng.integers(0, 12, shape),
        "noise": rng.integers(0, 256, shape),
    }
    for name, pixels in pixels_by_name.items():
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{name}.jpg")


@pytest.fixture(scope="module")
def model(real_model, sample_photos, tmp_path_factory):
    """The real, untrained model, with an embedding record for each of `PHOTO_NAMES`."""
    directory = tmp_path_factory.mktemp("real")
    save_blank_images(directory)
    photo_paths = [sample_photos / f"{name}.jpg" for name in SAMPLE_NAMES]
    photo_paths += [directory / f"{name}.jpg" for name in BLANK_NAMES]

    encoder = EncoderSpec(real_model, paths.get_cache_directory())
    embeddings_path = directory / "embeddings.bin"
    with embeddings_path.open("wb") as file:
        for path in photo_paths:
            pixels = reader.read_photo(path).pixels
            view_embeddings = encoders.encode_image(encoder, pixels, lambda _progress: None)
            file.write(predictions.pack_embedding_record(view_embeddings))
    return replace(BUILTIN_MODEL, encoder=encoder, embeddings_path=embeddings_path)


def suggest_tag_names(model):
    """Return the names of the suggested tags, by photo name."""
    names_by_tag = {tag.id: tag.name for tag in model.tags}
    rows_by_photo = {index: index for index in range(len(PHOTO_NAMES))}
    tags_by_photo = {photo_name: set() for photo_name in PHOTO_NAMES}
    for prediction in map(Prediction._make, predictions.suggest_tags(model, rows_by_photo, None)):
        if prediction.margin > 0:
            tags_by_photo[PHOTO_NAMES[prediction.photo_id]].add(names_by_tag[prediction.tag_id])
    return tags_by_photo


def test_sample_photos_get_few_and_correct_tags(model):
    tags_by_photo = suggest_tag_names(model)
    assert "person" in tags_by_photo["astronaut"]
    assert "animal" not in tags_by_photo["astronaut"]
    assert "cat" in tags_by_photo["cat"]
    assert not tags_by_photo["cat"] & {"dog", "person", "tiger"}
    assert {"coffee", "cup"} <= tags_by_photo["coffee"]
    assert "motorcycle" in tags_by_photo["motorcycle"]
    assert not tags_by_photo["motorcycle"] & {"bicycle", "sport"}
    assert max(map(len, tags_by_photo.values())) <= 15


def test_blank_images_get_no_tags(model):
    tags_by_photo = suggest_tag_names(model)
    assert {name: tags_by_photo[name] for name in BLANK_NAMES if tags_by_photo[name]} == {}


@pytest.mark.parametrize(
    ("tag_name", "parent_name", "description", "expected_photos"),
    [
        ("space suit", None, "", {"astronaut"}),
        ("Katze", None, "", {"cat"}),
        ("Tom", "cat", "", set()),
        ("Tom", "animal", "a tabby cat with green eyes", {"cat"}),
        ("Rex", None, "", set()),
        ("subject 01", None, "", set()),
        ("our motorcycle", None, "", set()),
    ],
)
def test_untrained_custom_tag_is_suggested_only_if_its_prompt_is_meaningful(
    model, tag_name, parent_name, description, expected_photos
):
    custom_tag = TagSpec(UNUSED_TAG_ID, TAG_IDS.get(parent_name), tag_name, description=description)
    tags_by_photo = suggest_tag_names(replace(model, tags=(*model.tags, custom_tag)))
    assert {photo_name for photo_name, tags in tags_by_photo.items() if tag_name in tags} == expected_photos


def test_bundled_embeddings_match_text_tower(model):
    computed = prompts.embed_prompts(["beagle"], lambda texts: encoders.embed_texts(model.encoder, texts), {})
    assert computed["beagle"] @ prompts.load_bundled_embeddings()["beagle"] == pytest.approx(1, abs=1e-3)
