"""The bundled text embeddings, and the script that updates them."""

import numpy as np
import pytest

from tagger_app.worker import prompts, rebuild_embeddings


def test_bundled_embeddings_are_up_to_date():
    assert sorted(prompts.load_bundled_embeddings()) == rebuild_embeddings.list_required_prompts()


def test_update_encodes_only_new_prompts_and_drops_unused_ones(tmp_path):
    embedded_texts = []

    def embed_texts(texts):
        embedded_texts.extend(texts)
        return np.array([[len(text), 1] for text in texts], np.float32)

    embeddings_path = tmp_path / "embeddings.npz"
    rebuild_embeddings.update_embeddings_file(embeddings_path, ["cat", "horse"], embed_texts)
    cat_embedding = prompts.read_embeddings(embeddings_path)["cat"]
    embedded_texts.clear()
    rebuild_embeddings.update_embeddings_file(embeddings_path, ["cat", "ox"], embed_texts)

    assert embedded_texts == ["ox", "a photo of ox."]
    embeddings_by_prompt = prompts.read_embeddings(embeddings_path)
    assert list(embeddings_by_prompt) == ["cat", "ox"]
    assert (embeddings_by_prompt["cat"] == cat_embedding).all()
    assert np.linalg.norm(embeddings_by_prompt["ox"]) == pytest.approx(1, abs=1e-3)
    assert list(tmp_path.iterdir()) == [embeddings_path]
