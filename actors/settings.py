"""How a run uses its machines. These settings may change when it resumes."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rejoinder.settings import Settings


class ResourceSettings(Settings):
    cpus: PositiveInt | None = None
    """Cores to size the pools for. Default: all that are up."""
    gpus: NonNegativeInt | None = None
    """GPUs to use. Default: all of the machine's, or on a cluster those that are up (at least two, if it can)."""
    learners: PositiveInt | None = None
    """Data-parallel learners. Default: half of the GPUs, and at least one."""
    samplers: PositiveInt | None = None
    """Candidate samplers (SemiDQG) or simulators (WeaSuL). Default: by the cores or GPUs."""
    reward_actors: PositiveInt | None = None
    """Reward actors. Default: by the cores or GPUs."""
    actors_per_gpu: int = Field(3, ge=2)
    """Actors on each GPU that has no learner. One is a reward actor, and the others are samplers."""
    threads: PositiveInt | None = None
    """Threads for each actor and learner. Default: a share of the cores, and all for a learner that works alone."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in a learner's forward pass. Halved when memory runs out. Default: 4,096 on a CPU, 32,768 on a GPU."""
    recompute: bool = False
    """Compute a chat model's activations again in the backward pass. It saves most of their memory, and takes time."""
    shard: bool = True
    """Have several learners each hold a share of an assistant that is trained without LoRA, by FSDP2."""
    chunk_seconds: PositiveFloat = 600
    """An actor that takes longer over one chunk counts as hung, and is replaced."""
    checkpoint_seconds: NonNegativeFloat = 180
    """Time between checkpoints."""
    cache_gb: NonNegativeFloat = 20
    """Size limit of the cache of finished stages. 0 turns it off."""
    trackers: tuple[Literal["wandb", "mlflow"], ...] = ()
    """Also send the training figures to Weights & Biases or MLflow, as in `[wandb]`. Install its client first."""
