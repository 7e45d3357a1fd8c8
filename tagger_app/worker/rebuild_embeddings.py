"""Updates the bundled text embeddings after a change to the vocabulary or the word lists in resources/.

    python -m tagger_app.worker.rebuild_embeddings [MODEL_FOLDER]

Only new prompts are encoded. Delete the embeddings file first to encode them all.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tagger_app import model_cache, vocabulary
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.worker import prompts
from trainer.encoders.text import TextEncoder
from trainer.storage import write_atomically


def list_required_prompts() -> list[str]:
    """Return every prompt whose embedding must be bundled, in lowercase and sorted."""
    required_prompts = [
        *prompts.TEXT_PAGE_PROMPTS,
        *prompts.read_word_list(prompts.REFERENCE_WORDS_PATH),
        *prompts.read_word_list(prompts.MEANINGLESS_NAMES_PATH),
    ]
    for entry in vocabulary.load_entries():
        required_prompts += [*prompts.get_prompts(entry), *entry.negative_prompts]
    return sorted({prompt.lower() for prompt in required_prompts})


def update_embeddings_file(
    path: Path, required_prompts: list[str], embed_texts: prompts.EmbedFunction
) -> None:
    """Rewrite the file at `path` with exactly `required_prompts`, reusing the embeddings that it has."""
    stored_embeddings = prompts.read_embeddings(path) if path.exists() else {}
    embeddings_by_prompt = prompts.embed_prompts(required_prompts, embed_texts, stored_embeddings)
    arrays = {
        prompts.PROMPTS_KEY: np.array(list(embeddings_by_prompt)),
        prompts.EMBEDDINGS_KEY: np.array(list(embeddings_by_prompt.values()), np.float16),
    }
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


# No docstring: Typer would print it in `--help`.
def main(model_directory: Annotated[Path | None, typer.Argument(metavar="model_folder")] = None) -> None:
    def embed_texts(texts: list[str]) -> np.ndarray:
        """Load the text tower and embed `texts`. The model is needed only if there are new prompts."""
        directory = model_directory or model_cache.find_model_directory()
        if directory is None:
            raise ModelMissingError("The base model is not here: open Tagger once, or name its folder.")
        model_cache.validate_model_directory(directory)
        typer.echo(f"Encoding {len(texts):,} new prompts.", err=True)
        return TextEncoder(directory)(texts).numpy()

    try:
        update_embeddings_file(prompts.EMBEDDINGS_PATH, list_required_prompts(), embed_texts)
    except TaggerError as error:
        raise SystemExit(str(error)) from None
    typer.echo(f"{prompts.EMBEDDINGS_PATH} is up to date.")


if __name__ == "__main__":
    typer.run(main)
