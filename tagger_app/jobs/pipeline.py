"""The follow-up work that brings a catalog up to date after a change, as an ordered list of stages.

Callers say what has changed, with a `Trigger`, and never name a stage. To add follow-up work, write a
`Stage` and add it to `STAGES`: the command line and the window's scheduler then both run it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Flag, auto

from tagger_app.jobs import ingest, predictions, repair, scan, xmp_export
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.progress import JobControl


class Trigger(Flag):
    """What has changed, and so may have left work pending."""

    DIRECTORIES = auto()  # files may have been added, changed or removed on disk
    FILES = auto()  # a scan has recorded new or changed files
    MODEL = auto()  # another model is active, whose encoder may lack embeddings
    TAGS = auto()  # tags were added or edited
    ANNOTATIONS = auto()  # annotations or the sidecar settings were edited
    SCORES = auto()  # the scores of annotated tags are going to be displayed

    EDIT = TAGS | ANNOTATIONS
    RECOMPUTE = FILES | MODEL | TAGS | SCORES  # anything derived from the scanned files may be outdated
    RESCAN = DIRECTORIES | RECOMPUTE


@dataclass(frozen=True)
class StageContext:
    """The shared job state, and the options that a pipeline passes to each of its stages."""

    job_context: JobContext
    use_model: bool  # False skips everything that needs the base model
    is_background: bool  # the user did not ask for this run: it can be paused, and needs no base model
    unwritable_photo_ids: set[int]  # their sidecars could not be written; retried after the next scan


class Stage(ABC):
    """One kind of follow-up work. It is considered only after one of its `triggers` has occurred."""

    def __init__(self, triggers: Trigger) -> None:
        self.triggers = triggers

    @abstractmethod
    def has_pending_work(self, context: StageContext) -> bool:
        """Return False if `run_stage` has nothing that it may do.

        This must be cheap. Where finding the work costs as much as `run_stage`, return True.
        """

    @abstractmethod
    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        """Do the pending work. Return False if some is left because of `job_control.should_yield`."""


class ScanStage(Stage):
    """Compares every root directory with the catalog."""

    def has_pending_work(self, context: StageContext) -> bool:
        return bool(context.job_context.catalog.roots.list_roots())

    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        catalog = context.job_context.catalog
        scan.scan_roots(catalog, catalog.roots.list_roots(), job_control)
        context.unwritable_photo_ids.clear()
        return True


class SidecarStage(Stage):
    """Writes the outdated sidecars, if automatic writing is enabled."""

    def has_pending_work(self, context: StageContext) -> bool:
        return context.job_context.catalog.settings.load().should_sync_sidecars

    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        return xmp_export.sync_sidecars(context.job_context, job_control, context.unwritable_photo_ids)


class IngestStage(Stage):
    """Reads, encodes and scores the pending photos, imports their keywords, and repairs derived files."""

    def has_pending_work(self, context: StageContext) -> bool:
        is_paused = context.is_background and context.job_context.catalog.settings.load().is_paused
        return not is_paused

    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        job_context, use_model = context.job_context, context.use_model
        if use_model and context.is_background:  # in the foreground, a missing model is an error
            use_model = job_context.has_base_model()
        repair.check_embeddings(job_context, job_control)
        is_complete = ingest.ingest_pending_photos(job_context, job_control, use_model=use_model)
        return is_complete and repair.repair_thumbnails(job_context, job_control)


class PredictionStage(Stage):
    """Applies changed tags, or another model, to the photos that have embeddings."""

    def has_pending_work(self, context: StageContext) -> bool:
        return context.use_model and context.job_context.has_base_model()

    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        predictions.refresh_predictions(context.job_context, job_control, score_annotations=False)
        return True


class AnnotationScoreStage(Stage):
    """Scores the annotated tags that have no stored prediction."""

    def has_pending_work(self, context: StageContext) -> bool:
        return context.use_model and context.job_context.has_base_model()

    def run_stage(self, context: StageContext, job_control: JobControl) -> bool:
        predictions.score_annotated_tags(context.job_context, job_control)
        return True


STAGES: tuple[Stage, ...] = (
    ScanStage(Trigger.DIRECTORIES),
    SidecarStage(Trigger.ANNOTATIONS),  # before ingest, which can take hours
    IngestStage(Trigger.FILES | Trigger.MODEL),
    SidecarStage(Trigger.FILES),  # new files and imported keywords outdate sidecars
    PredictionStage(Trigger.TAGS | Trigger.SCORES),
    AnnotationScoreStage(Trigger.SCORES),
)


class Pipeline:
    """Tracks which stages have been triggered, and runs them in the order of `STAGES`.

    Any thread may call `trigger_stages`, but only one may run the stages. While no stage is triggered,
    the pipeline makes no query.
    """

    def __init__(
        self, job_context: JobContext, *, use_model: bool = True, is_background: bool = False
    ) -> None:
        self._context = StageContext(job_context, use_model, is_background, unwritable_photo_ids=set())
        self._triggered_stages: set[Stage] = set()

    @property
    def has_triggered_stages(self) -> bool:
        return bool(self._triggered_stages)

    def trigger_stages(self, trigger: Trigger) -> None:
        """Mark every stage that has any flag of `trigger` among its triggers."""
        self._triggered_stages.update([stage for stage in STAGES if stage.triggers & trigger])

    def run_next_stage(self, job_control: JobControl) -> bool:
        """Run the first triggered stage, if any. Return False if it yielded, and so remains triggered.

        A stage that raises an error is not run again until it is triggered again.
        """
        stage = next((stage for stage in STAGES if stage in self._triggered_stages), None)
        if stage is None:
            return True
        self._triggered_stages.discard(stage)  # first, so that a trigger during the run is not lost
        if stage.has_pending_work(self._context) and not stage.run_stage(self._context, job_control):
            self._triggered_stages.add(stage)
            return False
        return True

    def run_triggered_stages(self, job_control: JobControl) -> None:
        """Run all triggered stages, stopping at the first one that yields."""
        while self.has_triggered_stages:
            if not self.run_next_stage(job_control):
                return
