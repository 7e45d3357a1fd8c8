"""Times fine-tuning against a plain float32 torch loop that does the same work.

    python -m benchmarks.speed.gpu_training [--photos 2000] [--epochs 3]

Both train a random encoder of the real shape with the GPU recipe: the same batches, augmentation, losses,
gradient clipping and validation. No download is needed. Prints one JSON object.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from benchmarks.arguments import create_parser
from trainer.devices import get_device_name, select_device
from trainer.encoders.vision import VisionTower
from trainer.finetune import runner
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.objective import FinetuneTask
from trainer.finetune.views import UncachedViewSource
from trainer.model_config import STANDARD_MODEL
from trainer.optim.history import EpochResult
from trainer.optim.loop import NOISE_VALUE_COUNT, Recipe, TrainingCallbacks, TrainingLoop

TAG_COUNT = 20
PROMPT_COUNT = 200
TEXT_COUNT = 1400  # about the size of the vocabulary

type TrainFunction = Callable[[FinetuneTask, Recipe, TrainingCallbacks], None]


def create_random_task(photo_count: int) -> FinetuneTask:
    """Return a fine-tuning task with random weights, pixels and labels, on the selected device."""
    torch.manual_seed(0)
    image_size, width = STANDARD_MODEL.image_size, STANDARD_MODEL.tower.width
    prompt_rows = torch.arange(PROMPT_COUNT)
    dataset = FinetuneDataset(
        pixels=torch.randint(256, (photo_count, image_size, image_size, 3), dtype=torch.uint8),
        is_validation=torch.arange(photo_count) % 10 == 0,
        targets=(torch.rand(photo_count, TAG_COUNT) < 0.1).float(),
        weights=torch.ones(photo_count, TAG_COUNT),
        margin_offsets=torch.full((photo_count, TAG_COUNT), 15.0),
        prompt_assignments=torch.stack([prompt_rows % TAG_COUNT, prompt_rows, prompt_rows < TAG_COUNT]),
        text_embeddings=normalize(torch.randn(TEXT_COUNT, width)),
        reference_embeddings=normalize(torch.randn(TEXT_COUNT, width)),
        image_hashes=[""] * photo_count,
        merge_schedule=[],
    )
    tower = VisionTower().to(select_device())
    frozen_block_count = runner.unfreeze_last_blocks(tower, runner.GPU_PLAN.trainable_block_count)
    view_source = UncachedViewSource(runner.copy_base_tower(tower), frozen_block_count, dataset.pixels)
    return FinetuneTask(tower, frozen_block_count, view_source, dataset).to(select_device())


def train_with_plain_loop(task: FinetuneTask, recipe: Recipe, callbacks: TrainingCallbacks) -> None:
    """Train `task` with the baseline: AdamW in float32, with validation after each epoch."""
    parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, recipe.learning_rate, weight_decay=recipe.weight_decay)
    task.micro_batch_size = recipe.batch_size
    for _ in range(recipe.max_epochs):
        batch_losses = []
        for rows in torch.randperm(task.photo_count).split(recipe.batch_size):
            optimizer.zero_grad()
            loss = task.compute_loss(rows, torch.rand(len(rows), NOISE_VALUE_COUNT))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 10)
            optimizer.step()
            batch_losses.append(loss.detach())
        with torch.no_grad():
            mean_loss = float(torch.stack(batch_losses).mean())
            callbacks.on_epoch(EpochResult(mean_loss, task.compute_validation_score()))


def train_with_trainer(task: FinetuneTask, recipe: Recipe, callbacks: TrainingCallbacks) -> None:
    """Train `task` with the project's training loop."""
    TrainingLoop(task, recipe, callbacks).run()


def measure_training(train: TrainFunction, photo_count: int, epoch_count: int) -> dict[str, float]:
    """Return the photos per second over `epoch_count` epochs after one warm-up epoch, and the last loss."""
    task = create_random_task(photo_count)
    recipe = replace(runner.GPU_PLAN.recipe, max_epochs=1 + epoch_count, early_stop_epochs=None)
    end_times, epoch_losses = [], []

    def on_epoch(result: EpochResult) -> None:
        end_times.append(time.perf_counter())
        epoch_losses.append(result.training_loss)

    train(task, recipe, TrainingCallbacks(on_epoch=on_epoch))
    rate = task.photo_count * epoch_count / (end_times[-1] - end_times[0])
    return {"photos_per_second": round(rate, 1), "loss": round(epoch_losses[-1], 3)}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--photos", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=3, help="timed epochs, after one to warm up")
    options = parser.parse_args()

    baseline = measure_training(train_with_plain_loop, options.photos, options.epochs)
    trainer = measure_training(train_with_trainer, options.photos, options.epochs)
    results = {
        "device": get_device_name(select_device()),
        "torch": torch.__version__,
        "plain_float32": baseline,
        "trainer": trainer,
        "ratio": round(trainer["photos_per_second"] / baseline["photos_per_second"], 2),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
