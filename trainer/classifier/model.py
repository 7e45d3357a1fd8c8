"""The complete classifier (backbone, ranker and decision model) and its file format.

The attribute names of these modules are keys in the saved weights.
"""

import json
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from trainer.classifier.backbones import Backbone, build_backbone
from trainer.classifier.ranker import LabeledFeatures, Ranker
from trainer.classifier.rules import RULES
from trainer.decision import DecisionModel
from trainer.errors import TrainerError
from trainer.metrics import Metrics, compute_metrics
from trainer.storage import write_atomically

METADATA_FILENAME = "classifier.json"
WEIGHTS_FILENAME = "classifier.safetensors"
FORMAT_VERSION = 1


class ClassifierOutput(NamedTuple):
    """Scores and thresholds, both (photos, tags)."""

    scores: Tensor
    thresholds: Tensor

    @property
    def margins(self) -> Tensor:
        """Scores minus thresholds. Unlike scores, they are comparable across photos."""
        return self.scores - self.thresholds

    @property
    def decisions(self) -> Tensor:
        """Whether each tag applies to each photo."""
        return self.scores > self.thresholds


class TwoStageHead(nn.Module):
    """A ranker (stage 1) and a decision model (stage 2), which run on a backbone's features."""

    def __init__(self, ranker: Ranker, decision: DecisionModel) -> None:
        super().__init__()
        self.ranker = ranker
        self.decision = decision

    @torch.no_grad()
    def forward(self, features: Tensor) -> ClassifierOutput:
        """Return the scores and thresholds for (photos, width) `features`."""
        scores = self.ranker(features)
        return ClassifierOutput(scores, self.decision(scores, self.ranker.standardize_features(features)))

    def compute_metrics(self, data: LabeledFeatures) -> Metrics:
        """Predict the tags of `data`, and return the metrics against its labels."""
        output = self(data.features)
        return compute_metrics(output.margins, output.decisions, data.targets, data.weights)


class Classifier(nn.Module):
    """A backbone with its trained stages.

    `rule` is the decision model's key in `RULES`, and `tags` names the output columns.
    """

    def __init__(self, backbone: Backbone, stages: TwoStageHead, rule: str, tags: list[str]) -> None:
        super().__init__()
        self.backbone = backbone
        self.stages = stages
        self.rule = rule
        self.tags = tags

    def save(self, directory: Path) -> None:
        """Write the classifier to `directory`, with the backbone's weights so that it loads offline."""
        with write_atomically(directory / WEIGHTS_FILENAME) as temporary_path:
            save_model(self, str(temporary_path))
        metadata = {
            "format": FORMAT_VERSION,
            "backbone": self.backbone.architecture,
            "rule": self.rule,
            "tags": self.tags,
        }
        with write_atomically(directory / METADATA_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(metadata, indent=1), "utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the classifier saved in `directory`, in evaluation mode.

        Raises `TrainerError` if it is missing, damaged or of another format version.
        """
        if not (directory / METADATA_FILENAME).is_file():
            raise TrainerError(f"{directory} holds no {METADATA_FILENAME}. `fit` makes one.")
        try:
            metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
            if metadata["format"] != FORMAT_VERSION:
                raise TrainerError(f"{directory} was saved by another version of the trainer.")
            backbone = build_backbone(metadata["backbone"])
            rule, tags = metadata["rule"], metadata["tags"]
            ranker = Ranker(backbone.feature_width, len(tags))
            decision_model = RULES[rule](len(tags), backbone.feature_width)
            classifier = cls(backbone, TwoStageHead(ranker, decision_model), rule, tags)
            load_model(classifier, directory / WEIGHTS_FILENAME)
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise TrainerError(f"The model in {directory} is damaged: {error}") from error
        return classifier.eval()
