"""Fits resources/nonsense.npy: the logistic regression with which search recognizes gibberish queries.

    python -m benchmarks.calibration.fit_nonsense

It is trained on text embeddings alone, with no photos.
"""

import random
import string
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from tagger_app import model_cache, vocabulary
from trainer.encoders.text import TextEncoder

QUERIES_PATH = Path(__file__).with_name("search_queries.txt")
OUTPUT_PATH = Path(__file__).parents[2] / "resources" / "nonsense.npy"
VOCABULARY_SAMPLE_SIZE = 160
GIBBERISH_COUNT = 220
KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
FILLER_WORDS = (
    "the of it is a an to that this with so some thing none any foo bar baz test blah nothing whatever"
)


def sample_descriptions(rng: random.Random) -> list[str]:
    """Return the queries in `QUERIES_PATH`, and a sample of the vocabulary's names and prompts."""
    lines = [line for line in QUERIES_PATH.read_text("utf-8").splitlines() if not line.startswith("#")]
    queries = [query.strip() for line in lines for query in line.split(";")]
    names = [name for entry in vocabulary.load_entries() for name in (entry.name, *entry.prompts)]
    return queries + rng.sample(names, VOCABULARY_SAMPLE_SIZE)


def generate_gibberish(rng: random.Random) -> str:
    """Return one to three meaningless words, all in one randomly chosen style."""

    def draw_characters(alphabet: str, min_length: int = 3, max_length: int = 10) -> str:
        return "".join(rng.choices(alphabet, k=rng.randint(min_length, max_length)))

    def draw_syllable() -> str:
        onset = rng.choice([*"bdfgklmnprstvwz", "bl", "fl", "gr", "sn", "qu", "zh"])
        return onset + rng.choice("aeiou") + rng.choice(["", "", "rb", "x", "mp", "g", "nk"])

    symbol_alphabets = [string.digits, string.punctuation, string.punctuation + "0123"]
    generators_by_style = {
        "letters": lambda: draw_characters(string.ascii_lowercase),
        "letters and digits": lambda: draw_characters(string.ascii_lowercase + string.digits),
        "keys of one row": lambda: draw_characters(rng.choice(KEYBOARD_ROWS)),
        "consecutive keys": lambda: rng.choice(KEYBOARD_ROWS)[rng.randrange(3) :][: rng.randint(4, 9)],
        "one repeated letter": lambda: draw_characters(rng.choice(string.ascii_lowercase)),
        "symbols": lambda: draw_characters(rng.choice(symbol_alphabets), 1, 7),
        "syllables": lambda: "".join(draw_syllable() for _ in range(rng.randint(2, 3))),
        "fillers": lambda: rng.choice(["", " "]).join(rng.sample(FILLER_WORDS.split(), rng.randint(1, 3))),
    }
    generate_word = rng.choice(list(generators_by_style.values()))
    return " ".join(generate_word() for _ in range(rng.choice([1, 1, 2, 3])))


def fit_gibberish_model(embeddings: np.ndarray, is_gibberish: np.ndarray) -> np.ndarray:
    """Print the cross-validated detection rates, and return the weights followed by the intercept."""
    model = LogisticRegression(C=100, max_iter=1000)
    is_flagged = cross_val_predict(model, embeddings, is_gibberish, cv=10)
    print(f"Flagged when held out: {is_flagged[is_gibberish].mean():.1%} of gibberish,", end=" ")
    print(f"and {is_flagged[~is_gibberish].mean():.1%} of {(~is_gibberish).sum()} descriptions.")
    model.fit(embeddings, is_gibberish)
    return np.append(model.coef_, model.intercept_).astype(np.float32)


def main() -> None:
    rng = random.Random(0)
    texts = [generate_gibberish(rng) for _ in range(GIBBERISH_COUNT)] + sample_descriptions(rng)
    embeddings = TextEncoder(model_cache.find_model_directory())(texts).numpy()
    np.save(OUTPUT_PATH, fit_gibberish_model(embeddings, np.arange(len(texts)) < GIBBERISH_COUNT))


if __name__ == "__main__":
    main()
