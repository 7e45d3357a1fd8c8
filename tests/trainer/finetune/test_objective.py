"""The differentiable text score, against the zero-shot margin that the app uses."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from trainer.finetune.objective import build_prompt_assignments, compute_text_scores
from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.predictor import predict_zero_shot
from trainer.inference.tag_set import TagSet


def build_tag_set(text_embeddings):
    """Return three tags for five prompts: a parent and its child with two prompts each, and one more tag."""
    tags = TagSet(
        ids=(1, 2, 3),
        parent_columns=torch.tensor([-1, 0, -1]),
        prompt_embeddings=text_embeddings[:3],
        is_heading=torch.zeros(3, dtype=torch.bool),
        is_muted=torch.zeros(3, dtype=torch.bool),
        adjustments=torch.zeros(3),
    )
    priors = replace(
        tags.priors,
        extra_prompt_embeddings=text_embeddings[3:],
        extra_prompt_pairs=torch.tensor([[0, 3], [1, 4]]),
    )
    return replace(tags, vocabulary_priors=priors)


def test_text_score_differs_from_zero_shot_margin_by_constant_per_tag():
    torch.manual_seed(0)
    text_embeddings = normalize(torch.randn(5, 768))
    reference_embeddings = normalize(torch.randn(9, 768))
    tags = build_tag_set(text_embeddings)
    embeddings = normalize(torch.randn(40, 10, 768) + 20 * text_embeddings[0], dim=-1)

    margins = predict_zero_shot(
        PhotoEmbeddings.from_embeddings(embeddings, reference_embeddings), tags
    ).margins
    prompt_assignments = build_prompt_assignments(tags, columns=torch.arange(3))
    text_scores = compute_text_scores(
        embeddings, text_embeddings, reference_embeddings, prompt_assignments, tag_count=3
    )
    assert margins.std(0).min() > 1
    assert (margins - text_scores).std(0).max() < 1e-3
