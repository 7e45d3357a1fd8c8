"""The in-memory form of a labeled image dataset, independent of its layout on disk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from trainer.errors import TrainerError

type Split = Literal["train", "val", "test"]
type LabelsByTag = dict[str, bool | None]  # True is positive, False negative and None unknown

_VALIDATION_FRACTION = 0.2


class Example(NamedTuple):
    """One image and its labels."""

    path: Path
    split: Split
    labels: LabelsByTag
    is_fully_labeled: bool = True  # whether tags that are not in `labels` are negative, not unknown


@dataclass(frozen=True)
class LabeledDataset:
    """Images with dense label matrices, which have one row per path and one column per tag."""

    tags: list[str]
    paths: list[Path]
    splits: list[Split]
    targets: Tensor  # (photos, tags), 0 or 1
    weights: Tensor  # (photos, tags), 0 where the label is unknown and otherwise 1

    @classmethod
    def from_examples(cls, examples: Sequence[Example], tags: Iterable[str] | None = None) -> Self:
        """Build a dataset with the columns `tags`, by default all the tags of `examples` in sorted order."""
        if tags is None:
            tags = sorted({tag for example in examples for tag in example.labels})
        tags = list(tags)
        columns_by_tag = {tag: column for column, tag in enumerate(tags)}
        targets, weights = torch.zeros(2, len(examples), len(tags)).numpy()
        for row, example in enumerate(examples):
            weights[row] = example.is_fully_labeled
            for tag in example.labels.keys() & columns_by_tag.keys():
                column, label = columns_by_tag[tag], example.labels[tag]
                targets[row, column] = label is True
                weights[row, column] = label is not None
        return cls(
            tags=tags,
            paths=[example.path for example in examples],
            splits=[example.split for example in examples],
            targets=torch.from_numpy(targets),
            weights=torch.from_numpy(weights),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def get_paths(self, rows: Tensor) -> list[Path]:
        """Return the image paths at the indices `rows`."""
        return [self.paths[row] for row in rows]

    def get_split_rows(self, split: str) -> Tensor:
        """Return the indices of the photos in `split`. Raises `TrainerError` if there are none."""
        rows = [row for row, photo_split in enumerate(self.splits) if photo_split == split]
        if not rows:
            raise TrainerError(f"The data set has no photo in its {split} split.")
        return torch.tensor(rows)

    def split_training_rows(self, seed: int) -> tuple[Tensor, Tensor]:
        """Return the indices of the training photos and those of the validation photos.

        Without a "val" split, a random fifth of the "train" split, drawn with `seed`, is held out.
        """
        train_rows = self.get_split_rows("train")
        if "val" in self.splits:
            return train_rows, self.get_split_rows("val")
        if len(train_rows) < 2:
            raise TrainerError("Training needs at least two photos in the train split.")
        rng = torch.Generator().manual_seed(seed)
        shuffled_rows = train_rows[torch.randperm(len(train_rows), generator=rng)]
        validation_count = max(1, round(len(train_rows) * _VALIDATION_FRACTION))
        return shuffled_rows[validation_count:], shuffled_rows[:validation_count]
