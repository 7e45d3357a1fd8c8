"""Text prompts and their embeddings. Those of the built-in tags are bundled, so they need no text tower."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tagger_app.vocabulary import VOCABULARY_PATH, VocabularyEntry
from trainer.model_config import STANDARD_MODEL

EMBEDDINGS_PATH = VOCABULARY_PATH.with_name(STANDARD_MODEL.text_embeddings_filename)
REFERENCE_WORDS_PATH = VOCABULARY_PATH.with_name("reference.txt")
MEANINGLESS_NAMES_PATH = VOCABULARY_PATH.with_name("meaningless.txt")

# The names of the two arrays in the embeddings file.
PROMPTS_KEY = "wordings"
EMBEDDINGS_KEY = "vectors"

# Any single template favors some words over others by chance. Averaging over templates reduces that bias.
PROMPT_TEMPLATES = ("{}", "a photo of {}.")
# These detect a photo of printed text, where the model matches tags to the words that it reads.
TEXT_PAGE_PROMPTS = ("receipt", "book page", "typed letter on paper", "screenshot of text messages")

type EmbedFunction = Callable[[list[str]], np.ndarray]  # texts -> (texts, width) unit embeddings


def get_prompts(entry: VocabularyEntry) -> tuple[str, ...]:
    """Return the prompts of `entry`, which default to its name. A heading has none."""
    if entry.is_heading:
        return ()
    return entry.prompts or (entry.name,)


def read_word_list(path: Path) -> list[str]:
    """Return the stripped lines of a text file, without blank lines and `#` comments."""
    lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_embeddings(path: Path) -> dict[str, np.ndarray]:
    """Return the float32 embedding of each prompt in an embeddings file."""
    with np.load(path) as arrays:
        return dict(zip(arrays[PROMPTS_KEY].tolist(), arrays[EMBEDDINGS_KEY].astype(np.float32), strict=True))


@cache
def load_bundled_embeddings() -> dict[str, np.ndarray]:
    """Return the unit embeddings that ship with the app, keyed by lowercase prompt."""
    return read_embeddings(EMBEDDINGS_PATH)


def embed_prompts(
    prompts: Iterable[str], embed_texts: EmbedFunction, known_embeddings: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the unit embedding of each of `prompts`: its normalized mean over `PROMPT_TEMPLATES`.

    `embed_texts` is called only for the prompts whose lowercase form is not a key of `known_embeddings`.
    """
    requested_prompts = list(prompts)
    embeddings_by_prompt = dict(known_embeddings)
    new_prompts = sorted({prompt.lower() for prompt in requested_prompts} - known_embeddings.keys())
    if new_prompts:
        texts = [template.format(prompt) for prompt in new_prompts for template in PROMPT_TEMPLATES]
        sums = embed_texts(texts).reshape(len(new_prompts), len(PROMPT_TEMPLATES), -1).sum(1)
        unit_embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        embeddings_by_prompt.update(zip(new_prompts, unit_embeddings, strict=True))
    return {prompt: embeddings_by_prompt[prompt.lower()] for prompt in requested_prompts}


def load_reference_embeddings() -> Tensor:
    """Return the (words, width) embeddings of the fixed words against which photos' scores are normalized."""
    return _load_word_list_embeddings(REFERENCE_WORDS_PATH)


def load_meaningless_name_embeddings() -> Tensor:
    """Return the (names, width) embeddings of example names, such as "Rex", that describe no appearance."""
    return _load_word_list_embeddings(MEANINGLESS_NAMES_PATH)


@cache
def _load_word_list_embeddings(path: Path) -> Tensor:
    """Return the bundled embeddings of the words listed at `path`, with shape (words, width)."""
    bundled_embeddings = load_bundled_embeddings()
    return torch.from_numpy(np.stack([bundled_embeddings[word.lower()] for word in read_word_list(path)]))
