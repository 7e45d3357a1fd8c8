"""The typed interface of a worker process, and the plain data that passes through it.

Nothing here imports torch. To add a call, write the function in its module of `tagger_app.worker` and
declare it in that module's protocol below. mypy checks that the two agree.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tagger_app.feedback import FeedbackSnapshot, RowsByPhoto

if TYPE_CHECKING:
    from tagger_app.files.types import ReadResult


@dataclass(frozen=True)
class Progress:
    """One progress report of a running job."""

    stage: str  # text for the user; empty in a report that only carries a notice
    completed: float = 0
    total: float = 0  # 0 when unknown
    unit: str = ""  # "bytes", "photos" or empty
    curves: Mapping[str, float] = field(default_factory=dict)  # curve name -> its next point
    notice: str = ""  # a message to show once, such as a fallback to the CPU


type ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class EncoderSpec:
    """Everything that the worker needs to load an image encoder."""

    base_directory: Path  # the downloaded or user-selected base model
    cache_directory: Path  # per-user cache of derived data: converted networks, text embeddings
    finetuned_directory: Path | None = None  # a model whose fine-tuned weights replace the base model's
    use_full_precision: bool = False


class TagKind(Enum):
    """Where a tag comes from."""

    BUILTIN = auto()  # from the vocabulary file, even if the user has renamed it
    CUSTOM = auto()  # created by the user, or from an imported keyword


@dataclass(frozen=True)
class TagSpec:
    """The properties of a tag that affect its predictions.

    A new field also belongs in `jobs.fingerprints`, so that a change to it rescores the tag.
    """

    id: int
    parent_id: int | None
    name: str
    builtin_name: str | None = None  # its name in the vocabulary file, whatever its current name is
    description: str = ""  # used as the prompt in place of the name
    is_muted: bool = False  # neither it nor any descendant is suggested
    adjustment: float = 0.0  # subtracted from the displayed threshold: above 0 gives more suggestions

    @property
    def kind(self) -> TagKind:
        return TagKind.BUILTIN if self.builtin_name else TagKind.CUSTOM


@dataclass(frozen=True)
class ModelSpec:
    """Everything that determines a photo's predictions."""

    encoder: EncoderSpec
    embeddings_path: Path  # fixed-size records, one per photo, all computed by `encoder`
    trained_directory: Path | None  # the trained model's files; None for the zero-shot model
    tags: tuple[TagSpec, ...]  # parents before their children


class EmbeddingFile(NamedTuple):
    """The state of an embedding file, from which the worker tells whether its search index is current."""

    path: Path
    record_count: int  # includes records that no photo refers to any more
    generation: int  # while it stays the same, records are only appended


type SearchHits = tuple[list[int], list[float]]  # record indices and their scores, best first


class Prediction(NamedTuple):
    """A model's output for one photo and one tag."""

    photo_id: int
    tag_id: int
    margin: float  # score - threshold: the tag is suggested exactly when this is above 0
    threshold: float  # score and threshold both lie in [0, 1]
    region_index: int  # the best-scoring cell of the 3x3 grid, in row-major order


# The fields of `Prediction`. Millions cross the process boundary, and plain tuples unpickle faster.
type PredictionRow = tuple[int, int, float, float, int]


@dataclass(frozen=True)
class TrainingOutcome:
    """The result of a training run."""

    is_adopted: bool  # the new model replaces the serving one
    message: str  # the reason, for the user
    metrics: dict[str, float] = field(default_factory=dict)  # only those measured; may be empty
    is_saved: bool = True  # False when there was nothing to learn from, so no model was written


@dataclass(frozen=True)
class FinetuneEstimate:
    """How long fine-tuning would take on this machine."""

    device_name: str
    training_seconds: float  # up to the decision whether to adopt the model
    retagging_seconds: float  # to re-encode the whole library afterwards
    advice: str = ""  # how to enable a GPU that is present but unused


READ_ONLY_FUNCTIONS: set[Callable[..., object]] = set()


def mark_read_only[F: Callable[..., object]](function: F) -> F:
    """Declare that `function` writes nothing but caches, so an interrupted call may be resubmitted."""
    READ_ONLY_FUNCTIONS.add(function)
    return function


class IngestApi(Protocol):
    """Reading, decoding and encoding of photo files."""

    @mark_read_only
    def prepare_ingest(self, encoder: EncoderSpec | None, report_progress: ProgressCallback, /) -> int:
        """Load `encoder`, if given, and return how many files can be processed concurrently."""

    @mark_read_only
    def analyze_file(
        self,
        path: str,
        known_hashes: Collection[str],
        encoder: EncoderSpec | None,
        concurrency: int,
        report_progress: ProgressCallback,
        /,
    ) -> tuple[ReadResult, bytes | None]:
        """Read a file, and return the result with its embedding record if `encoder` is given.

        A file whose content hash is in `known_hashes` is not decoded. Raises `UnreadableFileError`.
        """

    @mark_read_only
    def reread_file(
        self, path: str, content_hash: str, concurrency: int, /
    ) -> tuple[ReadResult, bytes | None]:
        """Like `analyze_file` without an encoder, for a file that an older reader read with `content_hash`.

        If the file still has that hash, it is decoded only if its format requires it.
        """

    @mark_read_only
    def probe_encoder(self, encoder: EncoderSpec, report_progress: ProgressCallback, /) -> None:
        """Encode a blank image, to test whether the encoder crashes or hangs."""

    @mark_read_only
    def probe_file(self, path: str, /) -> None:
        """Read a file's bytes without decoding them, to test whether its drive hangs."""

    @mark_read_only
    def render_image(self, path: str, longest_side: int, /) -> tuple[int, int, bytes]:
        """Return the width, height and RGB bytes of a photo, upright and in sRGB."""


class PredictionsApi(Protocol):
    """Scoring of stored embeddings against tags."""

    @mark_read_only
    def suggest_tags(
        self, model: ModelSpec, rows_by_photo: RowsByPhoto, tag_ids: list[int] | None, /
    ) -> list[PredictionRow]:
        """Return the suggestions and near misses among `tag_ids`, or among all tags if it is None."""

    @mark_read_only
    def score_tags(
        self, model: ModelSpec, rows_by_photo: RowsByPhoto, tag_ids: list[int], /
    ) -> list[PredictionRow]:
        """Return a prediction for every photo and every tag in `tag_ids`, however low its score."""

    @mark_read_only
    def get_trained_tag_ids(self, model: ModelSpec, /) -> set[int]:
        """Return the tags whose predictions may differ from the zero-shot model's."""


class SearchApi(Protocol):
    """Ranking of stored embeddings by text or by example."""

    @mark_read_only
    def search_by_text(self, encoder: EncoderSpec, embedding_file: EmbeddingFile, text: str, /) -> SearchHits:
        """Return the records that match `text`."""

    @mark_read_only
    def search_by_example(self, embedding_file: EmbeddingFile, example_rows: list[int], /) -> SearchHits:
        """Return the example records, followed by the records that are similar to them."""

    @mark_read_only
    def find_nearest_neighbors(
        self, embedding_file: EmbeddingFile, example_rows: list[int], count: int, /
    ) -> SearchHits:
        """Return the `count` records most similar to the examples, with no minimum similarity."""


class RetrainApi(Protocol):
    """Training of the head on stored embeddings."""

    def retrain_head(
        self,
        model: ModelSpec,
        snapshot: FeedbackSnapshot,
        output_directory: Path,
        report_progress: ProgressCallback,
        /,
    ) -> TrainingOutcome:
        """Fit a head, compare it with `model`, and save it to `output_directory`."""


class ReviewQueueApi(Protocol):
    """Selection of photos to review."""

    @mark_read_only
    def build_review_queue(
        self, model: ModelSpec, snapshot: FeedbackSnapshot, candidate_rows: RowsByPhoto, count: int, /
    ) -> list[tuple[int, bool]]:
        """Return up to `count` pairs of (photo id, whether it was drawn at random), in review order."""


class FinetuneApi(Protocol):
    """Fine-tuning of the image encoder, on this machine or another."""

    @mark_read_only
    def estimate_finetune(
        self, model: ModelSpec, labeled_photo_count: int, library_photo_count: int, /
    ) -> FinetuneEstimate:
        """Estimate the duration of `finetune_encoder` and of re-encoding the library."""

    def finetune_encoder(
        self,
        model: ModelSpec,
        snapshot: FeedbackSnapshot,
        paths_by_photo: dict[int, Path],
        output_directory: Path,
        checkpoint_directory: Path,
        report_progress: ProgressCallback,
        /,
    ) -> TrainingOutcome:
        """Fine-tune the encoder, compare it with `model`, and save it to `output_directory`."""

    def export_training_set(
        self,
        model: ModelSpec,
        snapshot: FeedbackSnapshot,
        paths_by_photo: dict[int, Path],
        output_directory: Path,
        report_progress: ProgressCallback,
        /,
    ) -> None:
        """Write the training set to `output_directory`, for fine-tuning on another machine."""

    def import_model(
        self,
        model: ModelSpec,
        snapshot: FeedbackSnapshot,
        paths_by_photo: dict[int, Path],
        source_directory: Path,
        output_directory: Path,
        report_progress: ProgressCallback,
        /,
    ) -> TrainingOutcome:
        """Copy the encoder in `source_directory` to `output_directory`, and compare it with `model`."""


class WatcherApi(Protocol):
    """File system events."""

    def wait_for_changes(self, roots: tuple[str, ...], generation: int, /) -> list[str]:
        """Wait briefly, and return the paths under `roots` that changed since the previous call.

        A new `generation` discards the watch and sets it up again.
        """


class DownloadApi(Protocol):
    """Download of the base model."""

    def download_model(self, report_progress: ProgressCallback, /) -> Path:
        """Download any missing files of the base model, and return its directory."""


class WorkerApi(Protocol):
    """All that a worker process can be asked to do: one property per module of `tagger_app.worker`."""

    @property
    def ingest(self) -> IngestApi: ...
    @property
    def predictions(self) -> PredictionsApi: ...
    @property
    def search(self) -> SearchApi: ...
    @property
    def retrain(self) -> RetrainApi: ...
    @property
    def review_queue(self) -> ReviewQueueApi: ...
    @property
    def finetune(self) -> FinetuneApi: ...
    @property
    def watcher(self) -> WatcherApi: ...
    @property
    def download(self) -> DownloadApi: ...
