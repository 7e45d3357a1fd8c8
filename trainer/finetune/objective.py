"""The fine-tuning objective: the LSEP loss of the trained tags, plus a penalty on the drift of all texts.

A tag's margin is its text score plus a constant offset for each photo. The text score is the part of
`trainer.inference.zero_shot.score_tags` that depends on the tag's own and its descendants' prompts, in a form
that is differentiable and runs on a GPU. The effects of competing tags and negative prompts are left in the
offset, and the tuned encoder is evaluated with the full rule.
"""

import torch
from torch import Tensor

from trainer.encoders.vision import VisionTower
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.views import ViewSource
from trainer.inference.embeddings import LOGIT_SCALE, PhotoEmbeddings
from trainer.inference.tag_set import TagSet
from trainer.inference.zero_shot import BEST_REGION_GAIN, SUBTREE_GAIN, WHOLE_IMAGE_GAIN
from trainer.optim.loop import TrainingTask
from trainer.retrain.ranker import compute_threshold_lsep_loss

DRIFT_PENALTY_WEIGHT = 1.0  # per squared logit of drift, relative to the LSEP loss
_VALIDATION_MARGIN_SCALES = (1, 0.8, 0.65, 0.5, 0.4)


class FinetuneTask(TrainingTask):
    """Trains the blocks of `tower` after the first `frozen_block_count`, and its pooling head.

    The text embeddings are the ranker's last layer and stay fixed, so only the encoder can lower the loss.
    """

    text_embeddings: Tensor
    reference_embeddings: Tensor
    prompt_assignments: Tensor
    text_covariance: Tensor  # (width, width): of all text embeddings, scaled to logits
    labels: Tensor  # (3, photos, tags): margin offsets, targets and weights

    def __init__(
        self, tower: VisionTower, frozen_block_count: int, view_source: ViewSource, dataset: FinetuneDataset
    ) -> None:
        super().__init__()
        self.tower = tower
        self.frozen_block_count = frozen_block_count
        self.view_source = view_source
        self.training_rows = (~dataset.is_validation).nonzero()[:, 0]
        self.validation_rows = dataset.is_validation.nonzero()[:, 0]
        self.photo_count = len(self.training_rows)
        self.tag_count = dataset.targets.shape[1]
        self.register_buffer("text_embeddings", dataset.text_embeddings)
        self.register_buffer("reference_embeddings", dataset.reference_embeddings)
        self.register_buffer("prompt_assignments", dataset.prompt_assignments)
        has_prompt = dataset.text_embeddings.any(1)  # the row of a heading is all zeros
        all_embeddings = torch.cat([dataset.text_embeddings[has_prompt], dataset.reference_embeddings])
        self.register_buffer("text_covariance", (LOGIT_SCALE * all_embeddings).T.cov())
        self.register_buffer(
            "labels", torch.stack([dataset.margin_offsets, dataset.targets, dataset.weights])
        )

    def compute_loss(self, rows: Tensor, noise: Tensor) -> Tensor:
        """Return the LSEP loss plus the drift penalty. `rows` index the training photos only."""
        dataset_rows = self.training_rows[rows]
        margin_offsets, targets, weights = self.labels[:, dataset_rows]
        scores, drift = self._compute_scores_and_drift(dataset_rows, noise)
        ranking_loss = compute_threshold_lsep_loss(margin_offsets + scores, targets, weights)
        return ranking_loss + DRIFT_PENALTY_WEIGHT * drift

    def compute_validation_score(self) -> float:
        """Return the negated LSEP loss, which varies less than count-based metrics on a few dozen photos.

        The loss is the minimum over several scales of the margins, because the head that is trained
        afterwards corrects overconfidence.
        """
        margin_offsets, targets, weights = self.labels[:, self.validation_rows]
        score_batches = []
        for batch_rows in self.validation_rows.split(self.micro_batch_size):
            scores, _ = self._compute_scores_and_drift(batch_rows, noise=None)
            score_batches.append(scores)
        margins = margin_offsets + torch.cat(score_batches)
        losses = [
            compute_threshold_lsep_loss(scale * margins, targets, weights)
            for scale in _VALIDATION_MARGIN_SCALES
        ]
        return -float(torch.stack(losses).min())

    def _compute_scores_and_drift(self, dataset_rows: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Encode the photos at `dataset_rows`, and return their (photos, tags) text scores and the drift.

        The drift is the variance over all texts of the change in logit from the base encoder, averaged over
        photos and views.
        """
        tokens, base_embeddings = self.view_source(dataset_rows, noise)
        embeddings = self.tower.pool_views(self.tower.run_blocks(tokens, self.frozen_block_count))
        # Scores are differences between cosines, too small for half precision.
        with torch.autocast(embeddings.device.type, enabled=False):
            scores = compute_text_scores(
                embeddings,
                self.text_embeddings,
                self.reference_embeddings,
                self.prompt_assignments,
                self.tag_count,
            )
            changes = embeddings - base_embeddings
            drift = (changes @ self.text_covariance * changes).sum(-1).mean()
        return scores, drift


def build_prompt_assignments(tags: TagSet, columns: Tensor) -> Tensor:
    """Return the prompts that score each of the tags at `columns`: its own and its descendants'.

    The result is (3, assignments). Each of its columns holds an index into `columns`, a row of
    `tags.all_prompt_embeddings`, and 1 if the prompt is the tag's own or 0 if it is a descendant's.
    """
    indices_by_column = {column: index for index, column in enumerate(columns.tolist())}
    parent_columns = tags.parent_columns.tolist()
    # (owner column, prompt row) pairs. The row of a tag's first prompt equals the tag's column.
    first_prompt_pairs = (~tags.is_heading).nonzero().expand(-1, 2)
    prompt_pairs = torch.cat([first_prompt_pairs, tags.priors.extra_prompt_pairs])
    assignments = []
    for owner_column, prompt_row in prompt_pairs.tolist():
        column = owner_column
        while column >= 0:  # the owner, then each of its ancestors
            if column in indices_by_column:
                assignments.append((indices_by_column[column], prompt_row, column == owner_column))
            column = parent_columns[column]
    return torch.tensor(assignments, dtype=torch.long).view(-1, 3).T


def compute_text_scores(
    embeddings: Tensor,
    text_embeddings: Tensor,
    reference_embeddings: Tensor,
    prompt_assignments: Tensor,
    tag_count: int,
) -> Tensor:
    """Return the (photos, tags) text scores for (photos, views, width) image `embeddings`.

    View 0 is the whole image and the others are regions. A score is a weighted sum of three logits: the mean
    of the tag's own prompts on the whole image, that mean in its best region, and the best of its own and
    its descendants' prompts in any region. `prompt_assignments` comes from `build_prompt_assignments`.
    """
    tag_indices, prompt_rows, is_own_prompt = prompt_assignments
    raw_logits = LOGIT_SCALE * embeddings @ text_embeddings[prompt_rows].T
    log_normalizers = PhotoEmbeddings.from_embeddings(embeddings, reference_embeddings).log_normalizers
    logits = raw_logits - log_normalizers[..., None]  # (photos, views, assignments)

    is_assigned = torch.arange(tag_count, device=tag_indices.device)[:, None] == tag_indices
    own_prompt_mask = is_assigned * is_own_prompt  # (tags, assignments)
    averaging_matrix = own_prompt_mask / own_prompt_mask.sum(1, keepdim=True).clamp(min=1)
    mean_own_logits = logits @ averaging_matrix.T  # (photos, views, tags)

    best_region_logits = logits[:, 1:].amax(1)  # (photos, assignments)
    best_subtree_logits = best_region_logits.new_zeros(len(embeddings), tag_count).scatter_reduce(
        1, tag_indices.expand_as(best_region_logits), best_region_logits, "amax", include_self=False
    )
    return (
        WHOLE_IMAGE_GAIN * mean_own_logits[:, 0]
        + BEST_REGION_GAIN * mean_own_logits[:, 1:].amax(1)
        + SUBTREE_GAIN * best_subtree_logits
    )
