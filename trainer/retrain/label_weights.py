"""Derives training targets and weights from annotations, and from their absence.

Clicks alone are a biased sample, mostly of the model's errors, and training on them alone ruins the model.
A missing annotation is therefore evidence too. Its strength depends on the user: one who rejects nearly every
wrong tag confirms a tag by leaving it, and one who only adds keywords does not.

A label noise model measures this. A true tag gets a positive annotation at some add rate, and a false tag a
negative one at some reject rate. Both rates depend on whether the tag was shown and on the photo's
`AnnotationContext`. They are fitted by maximum a posteriori together with a calibration of the scores, which
distinguishes an inattentive user from a miscalibrated model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.optim.lbfgs import minimize_objective
from trainer.retrain.labels import AnnotationContext, Labels

# Evidence is a log likelihood ratio, in nats: of the observation if the tag is true, against if it is false.
ANNOTATION_EVIDENCE = 5.0
ACCEPTED_EVIDENCE = 3.0
IGNORED_NEAR_MISS_EVIDENCE = -3.0
MIN_REVIEW_EVIDENCE = -2.0  # the strongest evidence against a tag that a review did not show
# The least prior probability of a label. Without it, a confident model would give a contrary label no weight.
MIN_ANNOTATION_PRIOR = 0.02
MIN_IMPLICIT_LABEL_PRIOR = 1e-4

# The label noise model. The Gaussian priors are in logits.
MAX_ANNOTATION_RATE = 0.95  # the fraction of errors that any user is trusted to correct
PRIOR_RATE_LOGITS = torch.tensor([-4.0, -2.0, 0.5, 0.5, 1.5])  # indexed by `AnnotationContext`
RATE_STD = 2.0
TAG_ADD_RATE_STD = 0.5
TAG_BIAS_STD = 1.0
SHARED_BIAS_STD = 0.3
LOG_GAIN_STD = 0.1
MIN_TAG_PROBABILITY = 2e-3  # so that a few surprising annotations cannot distort the calibration
LBFGS_STEPS = 25


class WeightedLabels(NamedTuple):
    """Targets, with weights under which each loss has the gradient that the evidence implies."""

    targets: Tensor  # (photos, tags), 0 or 1
    lsep_weights: Tensor  # (photos, tags), for the ranking loss
    threshold_weights: Tensor  # (photos, tags), for the threshold model's cross-entropy


@dataclass(frozen=True)
class LabelNoiseEstimate:
    """The label noise model's probabilities, all (photos, tags)."""

    priors: Tensor  # that the tag is true, before any feedback on this photo
    add_rates: Tensor  # of a positive annotation, if the tag is true
    reject_rates: Tensor  # of a negative annotation, if the tag is false


def compute_label_weights(labels: Labels, held_out_logits: Tensor) -> WeightedLabels:
    """Return a target and weights for every label.

    A label's weight is the fraction of the way from its prior to its target that the posterior moves, by
    Bayes' rule. So weak evidence cannot outweigh a confident prior, and a mistaken click counts for little.
    `held_out_logits` (photos, tags) must come from a model that was not fitted to the photo that it scores.
    """
    noise = estimate_label_noise(labels, held_out_logits)
    evidence = _compute_evidence(labels, noise)
    targets = evidence > 0

    # The prior probability that the target is wrong, and the likelihood ratio in favor of its being wrong.
    error_priors = torch.where(targets, 1 - noise.priors, noise.priors)
    min_target_priors = torch.where(labels.is_annotated, MIN_ANNOTATION_PRIOR, MIN_IMPLICIT_LABEL_PRIOR)
    error_priors = error_priors.clamp(max=1 - min_target_priors)
    error_ratios = (-evidence.abs()).exp()
    weights = (1 - error_priors) * (1 - error_ratios) / (1 - error_priors + error_priors * error_ratios)
    # LSEP has its weights inside the logarithm, where they multiply the odds and not the gradient.
    lsep_weights = weights * (1 - error_priors) / (1 - weights * error_priors)
    return WeightedLabels(
        targets=targets.float(),
        lsep_weights=lsep_weights * labels.sample_weights,
        threshold_weights=weights * labels.sample_weights,
    )


def estimate_label_noise(labels: Labels, held_out_logits: Tensor) -> LabelNoiseEstimate:
    """Fit the label noise model jointly with a calibration of (photos, tags) `held_out_logits`."""
    prior_rate_logits = _compute_prior_rate_logits(labels)
    rate_indices = (2 * labels.contexts + labels.is_shown).flatten()
    # Each parameter is measured in standard deviations of its prior. `compute_estimate` names them.
    shapes = (prior_rate_logits.shape, (2, held_out_logits.shape[1]), (2,))
    parameters = nn.ParameterList(torch.zeros(shape) for shape in shapes)

    def compute_estimate() -> LabelNoiseEstimate:
        rate_offsets, (tag_biases, tag_add_offsets), (log_gain, shared_bias) = parameters
        gain = (LOG_GAIN_STD * log_gain).exp()
        calibrated_logits = gain * held_out_logits + TAG_BIAS_STD * tag_biases + SHARED_BIAS_STD * shared_bias
        rate_logits = prior_rate_logits + RATE_STD * rate_offsets
        add_logits, reject_logits = (
            logits.index_select(0, rate_indices).view_as(held_out_logits) for logits in rate_logits
        )
        add_logits = add_logits + TAG_ADD_RATE_STD * tag_add_offsets
        return LabelNoiseEstimate(
            priors=calibrated_logits.sigmoid(),
            add_rates=MAX_ANNOTATION_RATE * add_logits.sigmoid(),
            reject_rates=MAX_ANNOTATION_RATE * reject_logits.sigmoid(),
        )

    def compute_negative_log_posterior() -> Tensor:
        log_likelihoods = _compute_log_likelihoods(labels, compute_estimate())
        penalty = sum(parameter.square().sum() for parameter in parameters) / 2
        return penalty - (labels.sample_weights * log_likelihoods).sum()

    minimize_objective(parameters, compute_negative_log_posterior, LBFGS_STEPS)
    with torch.no_grad():
        return compute_estimate()


def _compute_evidence(labels: Labels, noise: LabelNoiseEstimate) -> Tensor:
    """Return (photos, tags) log likelihood ratios: fixed for feedback, and from `noise` for its absence."""
    # log P(no annotation | the tag is true) - log P(no annotation | the tag is false)
    evidence = (-noise.add_rates).log1p() - (-noise.reject_rates).log1p()
    is_review = labels.contexts == AnnotationContext.REVIEW
    evidence = evidence.where(~is_review, evidence.clamp(min=MIN_REVIEW_EVIDENCE))
    evidence[labels.is_ignored_near_miss] = IGNORED_NEAR_MISS_EVIDENCE
    evidence[labels.is_accepted] = ACCEPTED_EVIDENCE
    evidence[labels.is_positive] = ANNOTATION_EVIDENCE
    evidence[labels.is_negative] = -ANNOTATION_EVIDENCE
    return evidence


def _compute_prior_rate_logits(labels: Labels) -> Tensor:
    """Return the prior mean logits of the add rates (row 0) and the reject rates (row 1).

    The column is 2 * context + is_shown, so each `AnnotationContext` has two columns.
    """
    context_logits = PRIOR_RATE_LOGITS.clone()
    # The larger the library, the smaller the fraction of it that the user has seen.
    context_logits[AnnotationContext.NONE] -= labels.sample_weights.max().clamp(min=1).log()
    # A user who has hardly ever given one kind of annotation is not assumed to give it routinely.
    annotation_counts = torch.stack([labels.is_positive.sum(), labels.is_negative.sum()])[:, None] + 0.1
    return context_logits.repeat_interleave(2) + (annotation_counts / (annotation_counts + 3)).log()


def _compute_log_likelihoods(labels: Labels, noise: LabelNoiseEstimate) -> Tensor:
    """Return (photos, tags): the log probability of the observed positive, negative or missing annotation."""
    priors = MIN_TAG_PROBABILITY + (1 - 2 * MIN_TAG_PROBABILITY) * noise.priors
    positive_probabilities = priors * noise.add_rates
    negative_probabilities = (1 - priors) * noise.reject_rates
    if_annotated = torch.where(labels.is_positive, positive_probabilities, negative_probabilities).log()
    if_missing = (-positive_probabilities - negative_probabilities).log1p()
    return torch.where(labels.is_annotated, if_annotated, if_missing)
