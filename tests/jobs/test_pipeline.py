"""Which follow-up work each trigger runs, and in what order."""

import pytest

from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.jobs import pipeline
from tagger_app.jobs.pipeline import Pipeline, Stage, Trigger
from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import get_photos_by_filename
from tests.support.polling import wait_until


class FakeStage(Stage):
    """Appends `name` to `run_log` when it runs. `results` are returned or raised by its first runs."""

    def __init__(self, name, triggers, run_log, results=(), is_pending=True):
        super().__init__(triggers)
        self._name = name
        self._run_log = run_log
        self._results = iter(results)
        self._is_pending = is_pending

    def has_pending_work(self, context):
        return self._is_pending

    def run_stage(self, context, job_control):
        self._run_log.append(self._name)
        result = next(self._results, True)
        if isinstance(result, Exception):
            raise result
        return result


@pytest.mark.parametrize(
    ("trigger", "expected_stage_names"),
    [
        (Trigger.EDIT, ["Sidecar", "Prediction"]),
        (Trigger.EDIT | Trigger.SCORES, ["Sidecar", "Prediction", "AnnotationScore"]),
        (Trigger.ANNOTATIONS, ["Sidecar"]),
        (Trigger.TAGS, ["Prediction"]),
        (Trigger.MODEL, ["Ingest"]),
        (Trigger.FILES, ["Ingest", "Sidecar"]),
        (Trigger.RESCAN, ["Scan", "Ingest", "Sidecar", "Prediction", "AnnotationScore"]),
    ],
)
def test_trigger_runs_only_its_stages_in_order(library, monkeypatch, trigger, expected_stage_names):
    run_log = []
    fake_stages = [
        FakeStage(type(stage).__name__.removesuffix("Stage"), stage.triggers, run_log)
        for stage in pipeline.STAGES
    ]
    monkeypatch.setattr(pipeline, "STAGES", fake_stages)
    library.run_pending_work(JobControl(), trigger)
    assert run_log == expected_stage_names


def test_added_stage_runs_in_foreground_and_background(library_fixture, monkeypatch):
    library = library_fixture.library
    library.settings.update(model_directory=str(library.directory))  # it holds no model
    run_log = []
    monkeypatch.setattr(pipeline, "STAGES", (*pipeline.STAGES, FakeStage("places", Trigger.FILES, run_log)))

    library_fixture.scan_and_ingest()
    assert run_log == ["places"]

    library.scheduler.start()
    wait_until(lambda: len(run_log) >= 2)
    run_count = len(run_log)
    library.scheduler.request_rescan()
    wait_until(lambda: len(run_log) > run_count)


def test_stage_without_pending_work_is_skipped(library, monkeypatch):
    run_log = []
    monkeypatch.setattr(pipeline, "STAGES", [FakeStage("idle", Trigger.FILES, run_log, is_pending=False)])
    library.run_pending_work(JobControl())
    assert run_log == []


def test_yielded_stage_resumes_before_later_stages(library, monkeypatch):
    run_log = []
    stages = [
        FakeStage("first", Trigger.FILES, run_log, [False]),
        FakeStage("second", Trigger.FILES, run_log),
    ]
    monkeypatch.setattr(pipeline, "STAGES", stages)
    test_pipeline = Pipeline(library._context)
    test_pipeline.trigger_stages(Trigger.FILES)
    test_pipeline.run_triggered_stages(JobControl())
    assert run_log == ["first"]
    test_pipeline.run_triggered_stages(JobControl())
    assert run_log == ["first", "first", "second"]


def test_failed_stage_is_not_rerun_and_later_stages_stay_triggered(library, monkeypatch):
    run_log = []
    failing_stage = FakeStage("first", Trigger.FILES, run_log, [TaggerError("It failed.")])
    monkeypatch.setattr(pipeline, "STAGES", [failing_stage, FakeStage("second", Trigger.FILES, run_log)])
    test_pipeline = Pipeline(library._context)
    test_pipeline.trigger_stages(Trigger.FILES)
    with pytest.raises(TaggerError, match="It failed"):
        test_pipeline.run_triggered_stages(JobControl())
    test_pipeline.run_triggered_stages(JobControl())
    assert run_log == ["first", "second"]


def test_pause_stops_only_background_ingest(library_fixture):
    library = library_fixture.library
    library.settings.update(is_paused=True, model_directory=str(library.directory))
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_directory()
    background_pipeline = Pipeline(library._context, is_background=True)
    background_pipeline.trigger_stages(Trigger.RESCAN)
    background_pipeline.run_triggered_stages(JobControl())
    assert get_photos_by_filename(library)["a.jpg"].thumbnail_path is None

    library.run_pending_work(JobControl(), use_model=False)
    assert get_photos_by_filename(library)["a.jpg"].thumbnail_path is not None


def test_missing_model_is_an_error_only_in_the_foreground(library):
    library.settings.update(model_directory=str(library.directory))  # it holds no model
    background_pipeline = Pipeline(library._context, is_background=True)
    background_pipeline.trigger_stages(Trigger.MODEL)
    background_pipeline.run_triggered_stages(JobControl())
    with pytest.raises(ModelMissingError):
        library.run_pending_work(JobControl(), Trigger.MODEL)
