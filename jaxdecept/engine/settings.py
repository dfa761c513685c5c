"""The `[train]` table."""

from dataclasses import dataclass
from typing import Literal

from jaxdecept.devices import Parallel, Precision
from jaxdecept.errors import ConfigError
from jaxdecept.settings import Count, NonNegative, Positive, PositiveCount, Rate, Share


@dataclass(frozen=True)
class TrainSettings:
    epochs: PositiveCount = 30
    batch_size: PositiveCount = 32  # real rows per update, over all devices
    least_batches: PositiveCount = 1  # a small corpus gets smaller batches, so that it fills this many
    accumulate: PositiveCount = 1  # the batch is taken in this many parts, to save memory

    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 1e-3
    encoder_learning_rate: Positive = 5e-5  # for a pretrained encoder's weights
    weight_decay: NonNegative = 0.0  # decoupled, as in AdamW
    l2: NonNegative = 0.0  # adds l2 * sum(weight ** 2) / training rows to the mean loss
    clip_norm: NonNegative = 0.0  # 0 never clips

    schedule: Literal["constant", "linear", "plateau"] = "constant"
    warmup: Rate = 0.0  # share of all steps
    plateau_epochs: PositiveCount = 10

    auxiliary_weight: Share = 0.67  # the hybrid's lambda
    class_weights: bool = True  # each class weighs half of the loss

    monitor: Literal["loss", "accuracy", "uar", "f1"] = "loss"  # on validation; picks the epoch kept
    patience: Count = 0  # epochs without a better one before stopping; 0 never stops early

    parallel: Parallel = "jit"
    devices: Count = 0  # how many of JAX's devices to use; 0 is all
    side_by_side: Literal["auto", "threads", "vmap", "off"] = "auto"  # how folds, seeds and trials share them
    precision: Precision = "auto"
    fused_attention: bool = True  # cuDNN's kernel, where the GPU has it
    predict_batch_size: Count = 0  # the most rows that a device predicts at once; 0 chooses by their lengths
    checkpoint_seconds: NonNegative = 60.0  # the least time between checkpoints

    def __post_init__(self) -> None:
        if self.accumulate > self.batch_size:
            raise ConfigError(
                f"train.accumulate = {self.accumulate} cuts a batch of {self.batch_size} into empty parts. "
                "Lower it, or raise train.batch_size."
            )
