"""The accuracy metrics that docs/benchmarks.md reports."""

from statistics import mean

from benchmarks.accuracy.dataset import LabeledPhoto, ResultsByPath


def compute_metrics(
    photos: list[LabeledPhoto], tag_names: list[str], results: ResultsByPath
) -> dict[str, float]:
    """Return F1 pooled over all tags, the mean of the tags' F1, and the mAP of the margins, in percent.

    A tag with no positive photo counts only toward the pooled F1.
    """
    total_true_positives = total_applied = total_positives = 0
    f1_scores, average_precisions = [], []
    for name in tag_names:
        outcomes = [
            (results[photo.path][name], name in photo.labels)
            for photo in photos
            if name not in photo.ignored_tags
        ]
        # Highest margin first. Among equal margins negatives come first, so that ties never raise the mAP.
        outcomes.sort(key=lambda outcome: (-outcome[0].margin, outcome[1]))
        positive_ranks = [rank for rank, (_, is_positive) in enumerate(outcomes, 1) if is_positive]
        applied_count = sum(result.is_applied for result, _ in outcomes)
        true_positive_count = sum(result.is_applied and is_positive for result, is_positive in outcomes)

        total_true_positives += true_positive_count
        total_applied += applied_count
        total_positives += len(positive_ranks)
        if positive_ranks:
            f1_scores.append(2 * true_positive_count / (applied_count + len(positive_ranks)))
            average_precisions.append(mean(hits / rank for hits, rank in enumerate(positive_ranks, 1)))

    fractions = {
        "F1": 2 * total_true_positives / (total_applied + total_positives),
        "class_F1": mean(f1_scores),
        "mAP": mean(average_precisions),
    }
    return {name: round(100 * fraction, 1) for name, fraction in fractions.items()}
