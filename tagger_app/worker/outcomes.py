"""Turns the evaluation of a training run into its outcome: a decision, a message for the user and metrics."""

from itertools import compress

from tagger_app.worker_api import ModelSpec, TrainingOutcome
from trainer.retrain.evaluation import MIN_TEST_PHOTOS
from trainer.retrain.model_selection import ComparisonResult, Evaluation, ModelSelection

MAX_LISTED_TAGS = 5


def build_unsaved_outcome(message: str) -> TrainingOutcome:
    """Return the outcome of a run that produced no model, for the reason in `message`."""
    return TrainingOutcome(is_adopted=False, message=message, is_saved=False)


def build_retrain_outcome(
    model: ModelSpec, evaluation: Evaluation, selection: ModelSelection
) -> TrainingOutcome:
    """Return the outcome of retraining the head. The new head is adopted if `selection` updates any tag."""
    updated_names = _format_tag_names(model, selection.is_tag_updated.tolist())
    vetoed_names = _format_tag_names(model, selection.is_tag_vetoed.tolist())
    metrics = _collect_metrics(evaluation)

    if evaluation.result not in (ComparisonResult.BETTER, ComparisonResult.INCONCLUSIVE):
        message = _describe_evaluation(evaluation)
        if updated_names:  # new custom tags, which the reviewed photos do not cover
            message += f" Only your new tags were learned, cautiously: {updated_names}."
            return TrainingOutcome(is_adopted=True, message=message)
        return TrainingOutcome(is_adopted=False, message=message, metrics=metrics)

    if not updated_names:
        message = f"Kept the current model: on your reviewed photos the new one was worse at {vetoed_names}."
        return TrainingOutcome(is_adopted=False, message=message)

    if evaluation.result is ComparisonResult.BETTER:
        message = _describe_evaluation(evaluation)
    else:
        message = (
            "Made a cautious update, limiting how far each tag can move. Its accuracy was not measured: "
            f"that takes {MIN_TEST_PHOTOS} newly reviewed photos."
        )
    if vetoed_names:
        message += f" These tags did worse and were left as they were: {vetoed_names}."
    return TrainingOutcome(is_adopted=True, message=message, metrics=metrics)


def build_finetune_outcome(evaluation: Evaluation) -> TrainingOutcome:
    """Return the outcome of fine-tuning the encoder, which is adopted only if it is measurably better.

    A new encoder changes every tag, so unlike a head it cannot be adopted in part.
    """
    if evaluation.result is ComparisonResult.INCONCLUSIVE:
        message = (
            f"Kept the current model: judging the new one takes {MIN_TEST_PHOTOS} reviewed photos "
            f"that it was not trained on, and there were {evaluation.metrics.photo_count}. "
            "Review more, then try again."
        )
        return TrainingOutcome(is_adopted=False, message=message)
    return TrainingOutcome(
        is_adopted=evaluation.result is ComparisonResult.BETTER,
        message=_describe_evaluation(evaluation),
        metrics=_collect_metrics(evaluation),
    )


def _format_tag_names(model: ModelSpec, tag_mask: list[bool]) -> str:
    """List the names of the tags in `tag_mask`, ending in "and N more" after `MAX_LISTED_TAGS` names."""
    names = [tag.name for tag in compress(model.tags, tag_mask)]
    listed_names = ", ".join(names[:MAX_LISTED_TAGS])
    unlisted_count = len(names) - MAX_LISTED_TAGS
    return f"{listed_names} and {unlisted_count} more" if unlisted_count > 0 else listed_names


def _describe_evaluation(evaluation: Evaluation) -> str:
    """Describe a conclusive evaluation to the user: the decision, then the measurement behind it."""
    result, comparison = evaluation.result, evaluation.metrics
    if result is ComparisonResult.BETTER and comparison.new_f1 <= comparison.old_f1:
        decision = "The new model is now in use: it is about as often right, and fits your reviews better."
    elif result is ComparisonResult.BETTER:
        decision = "The new model is better and is now in use."
    elif result is ComparisonResult.NOT_BETTER:
        decision = "Kept the current model: the new one is not clearly better."
    else:
        decision = "Kept the current model: the new one is worse."

    if not _has_reportable_metrics(evaluation):
        return f"{decision} It made more mistakes on your {comparison.photo_count} reviewed photos."
    sample_kind = "randomly drawn" if result is ComparisonResult.WORSE_ON_RANDOM_SAMPLE else "reviewed"
    return (
        f"{decision} On {comparison.photo_count} {sample_kind} photos, each held back from training, "
        f"it scored {comparison.new_f1:.1%} against {comparison.old_f1:.1%} "
        "(F1 over the tags you have corrected)."
    )


def _has_reportable_metrics(evaluation: Evaluation) -> bool:
    """Return whether the evaluation is conclusive and has enough test photos for its F1 to be quoted."""
    is_conclusive = evaluation.result is not ComparisonResult.INCONCLUSIVE
    return is_conclusive and evaluation.metrics.photo_count >= MIN_TEST_PHOTOS


def _collect_metrics(evaluation: Evaluation) -> dict[str, float]:
    """Return the test photo count and both F1 scores in percent, or nothing if they are not reportable.

    The keys are stored in the catalog and printed by `tagger train --json`, so they must not change.
    """
    if not _has_reportable_metrics(evaluation):
        return {}
    comparison = evaluation.metrics
    return {
        "judged_photos": comparison.photo_count,
        "old_f1": round(100 * comparison.old_f1, 1),
        "new_f1": round(100 * comparison.new_f1, 1),
    }
