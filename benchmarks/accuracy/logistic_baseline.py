"""Measures the baseline for retraining: one logistic regression per tag, on Tagger's stored embeddings.

    python -m benchmarks.accuracy.logistic_baseline SET CATALOG N [N ...]

It is trained on the true labels of the first N `train` photos. Three-fold cross-validation on those
chooses its penalty and its single threshold for F1. SET is a labeled set, as
benchmarks/accuracy/dataset.py describes. CATALOG is created if necessary, and gains no annotations.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold

from benchmarks.accuracy.dataset import LabeledPhoto, TagResult, scan_dataset
from benchmarks.accuracy.metrics import compute_metrics
from benchmarks.arguments import create_parser
from tagger_app.catalog.catalog import Catalog
from tagger_app.catalog.schema import BASE_MODEL_ID
from trainer.inference.embeddings import read_records

INVERSE_PENALTIES = (1, 10, 100)
THRESHOLDS = np.arange(-3, 1, 0.25)
CONSTANT_LOGIT = 10.0  # for a tag that every training photo has; negated for one that none has


def load_features(catalog: Catalog, photos: list[LabeledPhoto]) -> np.ndarray:
    """Return (photos, width) features: the whole image's embedding plus the mean of its regions'."""
    rows_by_photo = catalog.embeddings.get_rows_by_photo(BASE_MODEL_ID)
    rows = [rows_by_photo[catalog.photos.get_id_by_path(Path(photo.path))] for photo in photos]
    embeddings = read_records(catalog.embeddings.get_path(BASE_MODEL_ID), rows).embeddings
    return (embeddings[:, 0] + embeddings[:, 1:].mean(1)).numpy()


def predict_logits(
    train_features: np.ndarray, train_targets: np.ndarray, test_features: np.ndarray, inverse_penalty: float
) -> np.ndarray:
    """Fit one regression per column of `train_targets`, and return the (test photos, tags) logits."""
    columns = []
    for targets in train_targets.T:
        if targets.min() == targets.max():
            columns.append(np.full(len(test_features), CONSTANT_LOGIT if targets[0] else -CONSTANT_LOGIT))
        else:
            model = LogisticRegression(C=inverse_penalty).fit(train_features, targets)
            columns.append(model.decision_function(test_features))
    return np.stack(columns, 1)


def predict_margins(
    train_features: np.ndarray, train_targets: np.ndarray, test_features: np.ndarray
) -> np.ndarray:
    """Return the (test photos, tags) logits minus the threshold, with cross-validated hyperparameters."""
    f1_by_setting = {}
    for inverse_penalty in INVERSE_PENALTIES:
        fold_logits = [
            predict_logits(
                train_features[fit_rows],
                train_targets[fit_rows],
                train_features[held_out_rows],
                inverse_penalty,
            )
            for fit_rows, held_out_rows in KFold(3).split(train_features)
        ]
        held_out_logits = np.concatenate(fold_logits).ravel()
        for threshold in THRESHOLDS:
            f1_by_setting[inverse_penalty, threshold] = f1_score(
                train_targets.ravel(), held_out_logits > threshold
            )
    inverse_penalty, threshold = max(f1_by_setting, key=f1_by_setting.__getitem__)
    return predict_logits(train_features, train_targets, test_features, inverse_penalty) - threshold


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="SET")
    parser.add_argument("catalog", type=Path)
    parser.add_argument("counts", type=int, nargs="+", metavar="N")
    options = parser.parse_args()

    train_photos, test_photos, tag_names, _ = scan_dataset(options.dataset, options.catalog)
    catalog = Catalog(options.catalog.resolve())
    train_features, test_features = load_features(catalog, train_photos), load_features(catalog, test_photos)
    train_targets = np.array([[name in photo.labels for name in tag_names] for photo in train_photos])
    for count in options.counts:
        margins = predict_margins(train_features[:count], train_targets[:count], test_features)
        results = {
            photo.path: {
                name: TagResult(margin, is_applied=margin > 0)
                for name, margin in zip(tag_names, photo_margins, strict=True)
            }
            for photo, photo_margins in zip(test_photos, margins.tolist(), strict=True)
        }
        print(json.dumps({"labeled": count, **compute_metrics(test_photos, tag_names, results)}), flush=True)


if __name__ == "__main__":
    main()
