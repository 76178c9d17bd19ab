"""Settings that all recipes share."""

import math
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rejoinder.actors.settings import ResourceSettings
from rejoinder.data.settings import ReadSettings
from rejoinder.errors import RejoinderError
from rejoinder.rewards.settings import CustomRewardSettings
from rejoinder.settings import FrozenPrecision, Precision, Settings


class Schedule(Settings):
    """One model's training."""

    epochs: PositiveFloat = 1
    """How many times the stage passes over its data. It may be a fraction."""
    min_steps: NonNegativeInt = 0
    """The fewest steps that the stage takes, so that a small file is passed over more often."""
    max_steps: PositiveInt | None = None
    """The most steps that the stage takes, whatever `epochs` and `min_steps` say."""
    batch_size: PositiveInt = 16
    """Turns, dialogues or tasks in a step, over all learners."""
    learning_rate: PositiveFloat = 3e-4
    """The highest learning rate, from which it falls linearly to zero."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` takes over the hidden linear layers from Adam. A model that starts from scratch learns faster with it."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """Share of the steps in which the learning rate rises."""
    validations: PositiveInt = 4
    """Evenly spaced validations. The best one's weights are kept."""
    patience: PositiveInt | None = None
    """Stop after this many validations with no gain."""

    def steps(self, examples: int) -> int:
        steps = max(self.min_steps, math.ceil(self.epochs * math.ceil(examples / self.batch_size)))
        return min(steps, self.max_steps or steps)

    def rate(self, step: int, steps: int) -> float:
        """The share of the peak learning rate."""
        rising = int(self.warmup * steps)
        return (step + 1) / (rising + 1) if step < rising else (steps - step) / (steps - rising)

    def validates_after(self, done: int, steps: int) -> bool:
        return done > 0 and done * self.validations // steps > (done - 1) * self.validations // steps


class Overlap(Settings):
    """How sampling overlaps learning. The schedule is fixed, so that timing cannot change a result."""

    max_staleness: NonNegativeInt = 1
    """How many steps ahead of the learner the pools work."""
    publish_every: PositiveInt = 1
    """Steps between weight versions. Each one over 1 adds a step of staleness."""
    chunk_size: PositiveInt = 16
    """Turns or dialogues that one actor samples at a time."""

    def version_for(self, step: int) -> int:
        """The weights that sample for a step, named by the number of steps that made them."""
        return max(0, step - self.max_staleness) // self.publish_every * self.publish_every


class DataSettings(ReadSettings):
    train: str | None = None
    """The training file. For any data file, a glob or an address such as s3://bucket/key also serves."""
    valid: str | None = None
    """The file that chooses among checkpoints. Without it, some of the training dialogues are held out."""
    valid_share: float = Field(0.1, gt=0, lt=1)
    """Without `data.valid`: the share of the training dialogues that is held out, up to 1,000."""
    test: str | None = None
    """A file on which the models are measured. It chooses nothing."""
    drop_leaks: bool = True
    """Leave out validation and test dialogues that share half their exchanges with those trained on, and keep the
    others out of the unlabelled data."""

    @property
    def training_file(self) -> str:
        if not self.train:
            raise RejoinderError("This needs a file for data.train. Add data.train=FILE.")
        return self.train


class RunSettings(Settings):
    FILES: ClassVar[tuple[str, ...]] = ("data.train", "data.valid", "data.test")
    """The settings that name input files. A run knows a file by its contents, and not by its place."""
    MODELS: ClassVar[tuple[str, ...]] = ()
    """The settings that name a model. One that is a folder is known by its contents too."""
    CODE: ClassVar[tuple[str, ...]] = ("recipe", "custom_reward.function")
    """The settings that may name the user's code."""
    CODE_DATA: ClassVar[tuple[str, ...]] = ("custom_reward.data",)
    """The settings that name a file or a folder for that code."""

    recipe: str = ""
    """`semidqg`, `weasul`, `agent`, or `file.py:name` for a recipe of your own."""
    seed: int = 0
    """The seed of every random choice in the run."""
    precision: Precision = "fp32"
    """The learner's arithmetic. Trained weights are always fp32. `auto` is bf16 where the hardware has it."""
    pool_precision: FrozenPrecision = "fp32"
    """The arithmetic of sampling, rewards and validation."""
    data: DataSettings = DataSettings()
    keep_better: bool = True
    """A stage that ends worse on validation hands on the model that it was given."""
    custom_reward: CustomRewardSettings = CustomRewardSettings()
    overlap: Overlap = Overlap()
    resources: ResourceSettings = ResourceSettings()

    def measures(self, metric: str) -> bool:
        """Return whether a run with these settings has this one of its recipe's metrics."""
        return True
