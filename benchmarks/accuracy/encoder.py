"""Measures what the default int8 CPU encoder costs in tag quality, against full precision.

    python -m benchmarks.accuracy.encoder SET [--keep DIRECTORY]

The app's zero-shot model scores both encoders' embeddings of the test photos. SET is a labeled set, as
benchmarks/accuracy/dataset.py describes. Prints one JSON object per encoder.
"""

import json
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.accuracy.dataset import (
    LabeledPhoto,
    ResultsByPath,
    TagResult,
    find_common_tags,
    read_dataset,
    rename_labels,
    select_split,
)
from benchmarks.accuracy.metrics import compute_metrics
from benchmarks.arguments import create_parser
from tagger_app import model_cache, paths
from tagger_app.files import reader
from tagger_app.library import Library
from tagger_app.worker import predictions
from tagger_app.worker_api import EncoderSpec, ModelSpec, Prediction
from trainer.encoders.image_encoder import EncoderCallbacks, ImageEncoder


def embed_photos(photos: list[LabeledPhoto], spec: EncoderSpec) -> np.ndarray:
    """Return the (photos, views, width) embeddings of `photos`, computed on the CPU."""
    encoder = ImageEncoder(
        spec.base_directory, None, spec.cache_directory, spec.use_full_precision, torch.device("cpu")
    )
    callbacks = EncoderCallbacks(on_conversion_progress=lambda _: None, on_notice=print)

    def embed_photo(photo: LabeledPhoto) -> np.ndarray:
        return encoder.encode_image(reader.read_photo(Path(photo.path)).pixels, callbacks)

    with ThreadPoolExecutor(encoder.load_backend(callbacks)) as executor:
        return np.stack(list(executor.map(embed_photo, photos)))


def evaluate_embeddings(
    photos: list[LabeledPhoto], tag_names: list[str], embeddings: np.ndarray, spec: EncoderSpec
) -> dict[str, float]:
    """Return the zero-shot model's metrics on `tag_names`, given one entry of `embeddings` per photo."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        with Library(Path(temporary_directory, "catalog")) as library:
            library.tags.add_tags(tag_names)
            tree = library.tags.get_tree()
        ids_by_name = {name: tree.resolve_tag(name).id for name in tag_names}
        names_by_id = {tag_id: name for name, tag_id in ids_by_name.items()}  # one name for all synonyms

        embeddings_path = Path(temporary_directory, "embeddings.bin")
        embeddings_path.write_bytes(b"".join(map(predictions.pack_embedding_record, embeddings)))
        model = ModelSpec(spec, embeddings_path, None, tree.specs)
        rows_by_photo = {index: index for index in range(len(photos))}
        prediction_rows = predictions.score_tags(model, rows_by_photo, list(names_by_id))

    results: ResultsByPath = defaultdict(dict)
    for prediction in map(Prediction._make, prediction_rows):
        result = TagResult(prediction.margin, is_applied=prediction.margin > 0)
        results[photos[prediction.photo_id].path][names_by_id[prediction.tag_id]] = result
    canonical_names = {name: names_by_id[tag_id] for name, tag_id in ids_by_name.items()}
    return compute_metrics(rename_labels(photos, canonical_names), list(names_by_id.values()), results)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="SET")
    parser.add_argument("--keep", type=Path, help="keep the embeddings in this directory, and reuse them")
    options = parser.parse_args()

    photos = read_dataset(options.dataset)
    tag_names = find_common_tags(photos)
    test_photos = select_split(photos, "test")
    embeddings_by_encoder = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        embeddings_directory = options.keep or Path(temporary_directory)
        embeddings_directory.mkdir(parents=True, exist_ok=True)
        for encoder_name in ("fp32", "fast"):
            spec = EncoderSpec(
                model_cache.find_model_directory(),
                paths.get_cache_directory(),
                use_full_precision=encoder_name == "fp32",
            )
            embeddings_path = embeddings_directory / f"{options.dataset.resolve().name}.{encoder_name}.npy"
            if not embeddings_path.exists():
                np.save(embeddings_path, embed_photos(test_photos, spec))
            embeddings = embeddings_by_encoder[encoder_name] = np.load(embeddings_path)

            cosines = (embeddings * embeddings_by_encoder["fp32"]).sum(-1)  # (photos, views)
            results = {
                "encoder": encoder_name,
                **evaluate_embeddings(test_photos, tag_names, embeddings, spec),
                "cosine": round(float(cosines[:, 0].mean()), 3),
                "region_cosine": round(float(cosines[:, 1:].mean()), 3),
            }
            print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
