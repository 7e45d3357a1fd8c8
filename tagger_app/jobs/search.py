"""Runs queries: the catalog filters photos, and the worker ranks them by text or by example."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.schema import Status
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.ingest import encode_photo
from tagger_app.jobs.path_refresh import refresh_paths
from tagger_app.jobs.progress import JobControl
from tagger_app.paths import expand_path
from tagger_app.query.completer import Completion, complete_query
from tagger_app.query.fields import AboutTerm, FolderTerm, LikeTerm, StateTerm, TagTerm
from tagger_app.query.formatter import describe_query
from tagger_app.query.nodes import And, FieldTerm, QueryError, QueryNode, iter_terms
from tagger_app.query.quoting import quote_value
from tagger_app.text import format_count, make_printable
from tagger_app.worker_api import EmbeddingFile, SearchHits

type ScoresByPhoto = dict[int, float]  # photo id -> relevance, best first


class QuerySummary(NamedTuple):
    """What a query asks for, determined without running it."""

    description: str  # the query in plain words; empty for an empty query
    needs_text_model: bool
    is_ranked: bool  # its results can be sorted by relevance


class SearchService:
    """Runs, describes, completes and saves queries. An invalid one raises `QueryError`, with its span."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._catalog = context.catalog
        self._worker = context.worker

    def find_photos(self, query: str, photo_filter: PhotoFilter, sort_by_relevance: bool) -> list[int]:
        """Return the ids of the photos that pass `photo_filter` and match `query`.

        With `sort_by_relevance`, the summed scores of the query's non-negated `about:` and `like:` terms
        override the filter's order.
        """
        catalog = self._catalog
        if not query.strip():
            return catalog.photos.list_ids(photo_filter)
        root_node = self._parse_query(query)
        terms = list(iter_terms(root_node))  # pairs of (term, whether it is not negated)
        scores_by_term: dict[FieldTerm, ScoresByPhoto] = {
            term: self._score_term(term) for term, _ in terms if isinstance(term, AboutTerm | LikeTerm)
        }
        # Required tags move into the filter, which can then sort by their scores.
        required_tag_ids, remaining_node = _split_required_tags(root_node)
        photo_ids = catalog.photos.list_ids(
            replace(photo_filter, tag_ids=(*photo_filter.tag_ids, *required_tag_ids)),
            catalog.search.compile_condition(remaining_node, catalog.tags.get_tree(), scores_by_term),
            include_missing=(StateTerm(Status.MISSING), True) in terms,
        )
        rankings = [
            scores_by_term[term] for term, is_positive in terms if is_positive and term in scores_by_term
        ]
        if rankings and sort_by_relevance:
            total_scores: Counter[int] = Counter()
            for ranking in rankings:
                total_scores.update(ranking)
            photo_ids.sort(key=total_scores.__getitem__, reverse=True)
        return photo_ids

    def summarize_query(self, query: str) -> QuerySummary:
        """Validate `query` and describe it, without running a model."""
        root_node = self._parse_query(query)
        terms = list(iter_terms(root_node))
        for term, _ in terms:
            if isinstance(term, FolderTerm):
                self._catalog.search.resolve_directories(term)  # raises if no directory matches
        return QuerySummary(
            description=describe_query(root_node, self._catalog.tags.get_tree(), self._describe_examples),
            needs_text_model=any(isinstance(term, AboutTerm) for term, _ in terms),
            is_ranked=any(
                is_positive and isinstance(term, AboutTerm | LikeTerm) for term, is_positive in terms
            ),
        )

    def complete_query(self, text_before_cursor: str) -> list[Completion]:
        """Return the completions of the last term in `text_before_cursor`."""
        catalog = self._catalog
        return complete_query(
            text_before_cursor,
            catalog.tags.get_tree(),
            catalog.search.list_field_values,
            catalog.photos.cached_counts_by_tag,
        )

    def save_search(self, name: str, query: str, *, replace: bool = False) -> None:
        """Validate `query` and save it as `name`. `replace` allows overwriting a search of that name.

        Terms that depend on the working directory are saved in a form that does not.
        """
        if not self.summarize_query(query).description:
            raise TaggerError("There is no query to save.")
        # Go from right to left, so that a replacement does not shift the remaining spans.
        for term, _ in reversed(list(iter_terms(self._parse_query(query)))):
            query = query[: term.span.start] + self._format_absolute_term(term) + query[term.span.end :]
        self._catalog.saved_searches.save_search(name, query, self._parse_query(query), replace=replace)

    def preload_text_model(self, text: str) -> None:
        """Start a search for `text` and discard it, so that the worker loads the text model and the index."""
        model = self._catalog.models.get_serving_model()
        embedding_file = self._catalog.embeddings.get_file(model.encoder_id)
        if embedding_file.record_count and self._context.has_base_model():
            encoder = self._context.get_encoder_spec(model)
            self._worker.submit(
                JobControl(), self._worker.search.search_by_text, encoder, embedding_file, text
            )

    def find_similar_photos(self, photo_ids: Collection[int], count: int) -> list[int]:
        """Return up to `count` other photos that are most similar to `photo_ids`, best first."""
        neighbor_count = count + len(photo_ids)

        def find_neighbors(embedding_file: EmbeddingFile, example_rows: list[int]) -> SearchHits:
            return self._worker.search.find_nearest_neighbors(embedding_file, example_rows, neighbor_count)

        # Some neighbors may be records of missing or deleted photos, so widen until enough remain.
        while True:
            scores = self._search_with_examples(photo_ids, find_neighbors)
            usable_ids = set(self._catalog.search.exclude_missing_photos(scores)).difference(photo_ids)
            record_count = max(
                self._catalog.embeddings.get_file(encoder_id).record_count
                for encoder_id in self._list_encoder_ids()
            )
            if len(usable_ids) >= count or neighbor_count >= record_count:
                return [photo_id for photo_id in scores if photo_id in usable_ids][:count]
            neighbor_count *= 4

    def _parse_query(self, query: str) -> QueryNode:
        from tagger_app.query.parser import parse_query  # imports lark, which most commands do not need

        return parse_query(query, self._catalog.tags.get_tree())

    def _format_absolute_term(self, term: FieldTerm) -> str:
        """Return query text that means, from any working directory, what `term` means from this one."""
        if isinstance(term, FolderTerm) and term.is_path and _is_relative(term.name_or_path):
            return f"folder:{quote_value(os.path.abspath(term.name_or_path))}"  # noqa: PTH100 (keeps symlinks)
        if isinstance(term, LikeTerm) and isinstance(term.photos, str) and _is_relative(term.photos):
            # A file name may mean a photo in another directory, and the id also follows the photo's moves.
            return f"like:{self._resolve_examples(term)[0]}"
        return term.span.text

    def _score_term(self, term: AboutTerm | LikeTerm) -> ScoresByPhoto:
        """Return the photos that match an `about:` or `like:` term, with their scores."""
        if isinstance(term, LikeTerm):
            example_ids = self._resolve_examples(term)
            scores = self._search_with_examples(example_ids, self._worker.search.search_by_example)
            if not scores:
                raise QueryError("This photo has not been analysed yet.", term.span)
            return scores

        try:
            # All encoders share one text tower, so this spec serves for every embedding file.
            encoder = self._context.get_encoder_spec(self._catalog.models.get_serving_model())
        except ModelMissingError as error:
            message = f"This is no tag, and cannot be searched by meaning. {error}"
            raise QueryError(message, term.span) from error

        def search_file(_encoder_id: int, embedding_file: EmbeddingFile) -> SearchHits:
            return self._worker.search.search_by_text(encoder, embedding_file, term.phrase)

        return self._search_all_encoders(search_file)

    def _search_with_examples(
        self, example_ids: Collection[int], search_rows: Callable[[EmbeddingFile, list[int]], SearchHits]
    ) -> ScoresByPhoto:
        """Call `search_rows` on each embedding file that has examples, passing their record indices."""

        def search_file(encoder_id: int, embedding_file: EmbeddingFile) -> SearchHits | None:
            rows = self._catalog.embeddings.get_rows_by_photo(encoder_id, example_ids).values()
            example_rows = [row for row in rows if row < embedding_file.record_count]
            return search_rows(embedding_file, example_rows) if example_rows else None

        return self._search_all_encoders(search_file)

    def _search_all_encoders(
        self, search_file: Callable[[int, EmbeddingFile], SearchHits | None]
    ) -> ScoresByPhoto:
        """Call `search_file` with each encoder's id and embedding file, and merge the hits by photo.

        While the library is being re-encoded, the newest photos have embeddings only from the new encoder.
        Its hits count only for photos that the serving encoder lacks. `search_file` returns None to skip
        a file.
        """
        embedding_store = self._catalog.embeddings
        scores: ScoresByPhoto = {}
        first_encoder_id = None
        for encoder_id in self._list_encoder_ids():
            embedding_file = embedding_store.get_file(encoder_id)
            hits = search_file(encoder_id, embedding_file) if embedding_file.record_count else None
            if hits is None:
                continue
            encoder_scores = self._map_hits_to_photos(encoder_id, hits)
            if first_encoder_id is None:
                scores, first_encoder_id = encoder_scores, encoder_id
            else:
                already_searched = embedding_store.get_rows_by_photo(first_encoder_id, encoder_scores)
                for photo_id, score in encoder_scores.items():
                    if photo_id not in already_searched:
                        scores[photo_id] = score
                scores = dict(sorted(scores.items(), key=lambda item: -item[1]))
        return scores

    def _map_hits_to_photos(self, encoder_id: int, hits: SearchHits) -> ScoresByPhoto:
        """Key the hits' scores by photo id, dropping the records that no photo refers to."""
        rows, scores = hits
        photos_by_row = self._catalog.embeddings.get_photos_by_row(encoder_id, rows)
        return {
            photos_by_row[row]: score for row, score in zip(rows, scores, strict=True) if row in photos_by_row
        }

    def _list_encoder_ids(self) -> list[int]:
        """Return the serving model's encoder id, followed by the active model's if it differs."""
        serving_id = self._catalog.models.get_serving_model().encoder_id
        active_id = self._catalog.models.get_active_model().encoder_id
        return [serving_id] if active_id == serving_id else [serving_id, active_id]

    def _resolve_examples(self, term: LikeTerm) -> list[int]:
        """Return the ids of the photos that a `like:` term names by ids, by path or by file name."""
        photo_store = self._catalog.photos
        if isinstance(term.photos, tuple):
            if existing_ids := list(photo_store.get_paths(term.photos)):
                return existing_ids
            raise QueryError("This photo is no longer in the library.", term.span)
        try:
            return [self._resolve_example_path(Path(term.photos))]
        except TaggerError, OSError, RuntimeError:  # RuntimeError: `~name` of an unknown user
            matching_ids = self._catalog.search.find_photos_by_filename(make_printable(term.photos))
        if not matching_ids:
            raise QueryError("No such photo is in the library.", term.span)
        if len(matching_ids) > 1:
            raise QueryError("Several photos have this name. Give the path of one.", term.span)
        return matching_ids

    def _resolve_example_path(self, path: Path) -> int:
        """Return the photo that is at `path` now, encoding it if the file has changed since the last scan."""
        has_changed = refresh_paths(self._context, JobControl(), [path])
        photo_id = self._catalog.photos.get_id_by_path(path)
        if has_changed and self._context.has_base_model():
            encode_photo(self._context, JobControl(), photo_id)
        return photo_id

    def _describe_examples(self, term: LikeTerm) -> str:
        """Return the quoted file name of a `like:` term's photo, or the count if it has several."""
        example_ids = self._resolve_examples(term)
        if len(example_ids) > 1:
            return format_count(len(example_ids), "photo")
        path = self._catalog.photos.get_paths(example_ids).get(example_ids[0], "")
        return f"“{Path(path).name}”"


def _is_relative(path: str) -> bool:
    return not expand_path(path).is_absolute()


def _split_required_tags(root_node: QueryNode) -> tuple[list[int], And]:
    """Split a query into the tag ids of its top-level `tag:` terms, and the conjunction of the rest."""
    operands = root_node.operands if isinstance(root_node, And) else (root_node,)
    tag_terms = [node for node in operands if isinstance(node, TagTerm) and node.field_name == "tag"]
    other_nodes = tuple(node for node in operands if node not in tag_terms)
    return [term.tag_id for term in tag_terms], And(other_nodes)
