"""The GAN's settings, and its two recipes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from jaxdecept.errors import ConfigError
from jaxdecept.settings import NonNegative, Positive, PositiveCount, build

# Adam moves every weight by about its rate, so a layer's output moves in proportion to its width.
_RATE_TIMES_WIDTH = 0.1
_DISCRIMINATORS_SHARE = 0.05  # of the generator's automatic rate

PAPER_RECIPE = {
    "recipe": "paper",
    "steps": 200,
    "training_samples": "whole",
    "vocabulary": "encoder",
    "masked_lm_weight": 0.0,
    "adversarial_weight": 1.0,
    "generator_learning_rate": 1e-5,  # at the 1e-4 of the authors' scripts, BERT-base collapses to one token
    "discriminator_learning_rate": 1e-5,
    "discriminator_every": 1,
    "schedule": "constant",
}


@dataclass(frozen=True)
class GanSettings:
    """The `gan.` settings. The defaults are those of the default recipe; `of` applies either recipe."""

    recipe: Literal["default", "paper"] = "default"
    steps: PositiveCount = 100  # for each class
    batch_size: PositiveCount = 8  # generated samples per step, over all devices; as many real ones join them
    length: PositiveCount = 48  # word pieces
    top_k: PositiveCount = 100
    training_samples: Literal["gaps", "whole"] = "gaps"  # fill a real crop's gaps at once, or write all of it
    vocabulary: Literal["corpus", "encoder"] = "corpus"  # the word pieces that the generator may write
    adversarial_weight: NonNegative = 2.0
    masked_lm_weight: NonNegative = 1.0
    generator_learning_rate: Positive | Literal["auto"] = "auto"
    discriminator_learning_rate: NonNegative | Literal["auto"] = "auto"
    discriminator_every: PositiveCount = 4  # steps of the generator for each of the discriminator
    schedule: Literal["linear", "constant"] = "linear"
    samples: PositiveCount = 40  # written for each class, before training and after
    checkpoint_seconds: NonNegative = 60.0
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0

    def __post_init__(self) -> None:
        if not (self.adversarial_weight or self.masked_lm_weight):
            raise ConfigError(
                "With gan.adversarial_weight and gan.masked_lm_weight both 0, the generator learns nothing. "
                "Raise one of them."
            )

    @classmethod
    def of(cls, table: Mapping[str, object]) -> "GanSettings":
        """The settings in `table`, with the others from the recipe that it names."""
        recipe = PAPER_RECIPE if table.get("recipe") == "paper" else {}
        return build(cls, {**recipe, **table}, prefix="gan.")

    def learning_rates(self, width: int) -> tuple[float, float]:
        """The generator's and the discriminator's, for an encoder whose hidden size is `width`."""
        automatic = _RATE_TIMES_WIDTH / width
        generator = self.generator_learning_rate
        discriminator = self.discriminator_learning_rate
        return (
            automatic if generator == "auto" else generator,
            automatic * _DISCRIMINATORS_SHARE if discriminator == "auto" else discriminator,
        )
