"""A fake model whose predictions the test specifies, so that workflows can be tested without torch."""

import threading

from tagger_app.jobs.progress import JobControl
from tagger_app.worker_api import (
    FinetuneApi,
    FinetuneEstimate,
    Prediction,
    PredictionsApi,
    Progress,
    RetrainApi,
    ReviewQueueApi,
    TrainingOutcome,
)
from tests.support.library_helpers import append_embedding_records, stub_base_model

THRESHOLD = 0.5
NEAR_MISS_MARGIN = -0.2  # predictions at or below this margin are not stored
DEFAULT_MARGIN = -0.45  # for a photo and tag that the test has not specified
CENTER_REGION_INDEX = 4


class ScriptedModel(PredictionsApi, RetrainApi, ReviewQueueApi, FinetuneApi):
    """Replaces the scoring and training modules of `worker`, the `StubbableWorker` of `library`.

    `margins[tag_id][photo_id]` are the zero-shot model's margins. Any kind of training yields a model in
    which `retrained_margins` override them. Every photo in the library gets a dummy embedding.
    """

    def __init__(self, library, worker):
        self.library = library
        self.margins = {}
        self.retrained_margins = {}
        self.outcome = TrainingOutcome(True, "It learned.")  # the result of any training
        self.review_queue = []  # pairs of (photo id, whether drawn at random)
        self.advice = ""  # part of the fine-tuning estimate
        self.finetune_gate = threading.Event()  # fine-tuning blocks until it is set
        self.last_feedback = None  # the snapshot that the last training received
        self._margins_by_model_directory = {}
        worker.predictions = worker.retrain = worker.review_queue = worker.finetune = self
        worker.kill_listeners.append(self.finetune_gate.set)
        stub_base_model(library)
        append_embedding_records(library, dict.fromkeys(sorted(library.photos.list_ids()), b"0"))

    def set_margins(self, tag_id, margins_by_photo):
        """Set the zero-shot margins of one tag, and recompute all stored predictions."""
        self.margins[tag_id] = margins_by_photo
        self.library._catalog.predictions.set_scored_branches({})
        self.library.refresh_predictions(JobControl())

    def score_tags(self, model, rows_by_photo, tag_ids):
        margins_by_tag = self._get_margins(model)
        predictions = []
        for tag in model.tags:
            if tag.id not in tag_ids:
                continue
            adjustment = -THRESHOLD if tag.is_muted else tag.adjustment
            for photo_id in rows_by_photo:
                margin = margins_by_tag.get(tag.id, {}).get(photo_id, DEFAULT_MARGIN)
                predictions.append(
                    Prediction(
                        photo_id, tag.id, margin + adjustment, THRESHOLD - adjustment, CENTER_REGION_INDEX
                    )
                )
        return predictions

    def suggest_tags(self, model, rows_by_photo, tag_ids):
        scripted_tag_ids = set(self._get_margins(model))
        if tag_ids is not None:
            scripted_tag_ids.intersection_update(tag_ids)
        predictions = self.score_tags(model, rows_by_photo, scripted_tag_ids)
        return [prediction for prediction in predictions if prediction.margin > NEAR_MISS_MARGIN]

    def get_trained_tag_ids(self, model):
        return set(self._margins_by_model_directory.get(model.trained_directory, ()))

    def retrain_head(self, model, snapshot, output_directory, report_progress):
        self.last_feedback = snapshot
        self._margins_by_model_directory[output_directory] = {
            tag_id: self.margins.get(tag_id, {}) | self.retrained_margins.get(tag_id, {})
            for tag_id in {*self.margins, *self.retrained_margins}
        }
        return self.outcome

    def build_review_queue(self, model, snapshot, candidate_rows, count):
        queue = [
            (photo_id, is_random) for photo_id, is_random in self.review_queue if photo_id in candidate_rows
        ]
        return queue[:count]

    def estimate_finetune(self, model, labeled_photo_count, library_photo_count):
        return FinetuneEstimate("Test GPU", 600, 120, self.advice)

    def finetune_encoder(
        self, model, snapshot, paths_by_photo, output_directory, checkpoint_directory, report_progress
    ):
        """Report three of ten steps, then wait for `finetune_gate`."""
        for step in range(1, 4):
            curves = {"training loss": 1 / step, "validation": step}
            report_progress(Progress("Fine-tuning", step, 10, curves=curves))
        self.finetune_gate.wait()
        return self.retrain_head(model, snapshot, output_directory, report_progress)

    def export_training_set(self, model, snapshot, paths_by_photo, output_directory, report_progress):
        """Write only a `labels.csv` that holds the number of annotations."""
        output_directory.mkdir(exist_ok=True)
        (output_directory / "labels.csv").write_text(str(len(snapshot.annotations)))

    def import_model(
        self, model, snapshot, paths_by_photo, source_directory, output_directory, report_progress
    ):
        return self.retrain_head(model, snapshot, output_directory, report_progress)

    def _get_margins(self, model):
        """Return `margins[tag_id][photo_id]` of a trained model, or of the zero-shot one."""
        return self._margins_by_model_directory.get(model.trained_directory, self.margins)
