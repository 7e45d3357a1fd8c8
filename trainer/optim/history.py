"""The record of a training run's losses and validation scores."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self


class EpochResult(NamedTuple):
    """The outcome of one epoch."""

    training_loss: float  # the mean over training photos
    validation_score: float  # higher is better


@dataclass
class TrainingHistory:
    """The results of all epochs so far, and the epoch whose weights the run will keep."""

    initial_score: float  # the validation score before training
    epochs: list[EpochResult] = field(default_factory=list)
    selected_epoch: int = 0  # counted from 1; 0 means the initial weights

    @property
    def selected_score(self) -> float:
        """The validation score of the selected epoch."""
        if self.selected_epoch == 0:
            return self.initial_score
        return self.epochs[self.selected_epoch - 1].validation_score

    def to_json(self) -> str:
        """Serialize the history, with the keys of the checkpoint format."""
        return json.dumps(
            {"untrained": self.initial_score, "epochs": self.epochs, "kept": self.selected_epoch}
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`."""
        stored = json.loads(text)
        epochs = [EpochResult(*values) for values in stored["epochs"]]
        return cls(initial_score=stored["untrained"], epochs=epochs, selected_epoch=stored["kept"])
