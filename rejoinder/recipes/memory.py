"""The memory that a run's weights and optimizers take, from its models' configurations alone.

Activations and caches come on top, and are left out because they shrink with the batch.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.pytorch_utils import Conv1D

from rejoinder.actors.placement import Plan
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine import memory
from rejoinder.policies.engine.kernels import resolve_precision
from rejoinder.runs.job import Job
from rejoinder.runs.settings import RunSettings

_TRAINED, _OPTIMIZER = 4, 12
"""Bytes for each parameter that learns: itself, and then its gradient with Adam's two moments."""


class Size(NamedTuple):
    """A model's parameters: all of them, those in its blocks' linear layers, and LoRA's for each unit of rank."""

    total: int
    linear: int
    per_rank: int


class Needs(NamedTuple):
    """The bytes that each kind of worker holds."""

    learner: float
    sampler: float
    reward_actor: float


def size_of(name: str) -> Size:
    try:
        config = AutoConfig.from_pretrained(Path(name).expanduser().as_posix())
        with torch.device("meta"):
            model = (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config)
    except (OSError, ValueError, ImportError):  # Loading it comes next, and says what is wrong.
        return Size(0, 0, 0)
    head = model.get_output_embeddings()
    layers = [each.weight for each in model.modules() if isinstance(each, nn.Linear | Conv1D) and each is not head]
    return Size(model.num_parameters(), sum(w.numel() for w in layers), sum(sum(w.shape) for w in layers))


def needs(
    models: list[str], sizes: Mapping[str, Size], rank: int | None, bf16: tuple[bool, bool], shards: int
) -> Needs:
    """Return what each kind of worker holds.

    `models` are the agent's and any learned user's. `bf16` is for the learners, and then for the pools.
    """
    learning, inferring = (2 if each else 4 for each in bf16)
    trained = [rank * sizes[name].per_rank if rank else sizes[name].total for name in models]

    def bases(names: list[str]) -> int:
        return sum(sizes[name].total for name in set(names)) if rank else 0

    def actor(count: int) -> float:
        held = inferring * bases(models[:count])
        for name, own in zip(models[:count], trained, strict=False):
            if sizes[name].total > memory.LARGE_MODEL:
                held += inferring * own
            else:  # Its products use a copy, which is merged or in bf16.
                held += _TRAINED * own + inferring * sizes[name].linear * bool(rank or bf16[1])
        return held

    learner = learning * bases(models) + (_TRAINED * sum(trained) + _OPTIMIZER * max(trained)) / (1 if rank else shards)
    return Needs(learner, actor(len(models)), actor(1))


def fullest(each: Needs, plan: Plan, on_ray: bool, cluster: bool) -> dict[str, float]:
    """Return the bytes on the fullest GPUs or machine, under the names of what they hold."""
    pools = plan.samplers * each.sampler + plan.reward_actors * each.reward_actor
    if not on_ray:
        return {"the learner or the sampler": max(each)}
    if plan.device == "cuda" and plan.learner["GPU"] == 1:
        samplers = min(plan.samplers, plan.actors_on_a_gpu)
        actors = samplers * each.sampler + (plan.actors_on_a_gpu - samplers) * each.reward_actor
        return {"a learner": each.learner, f"{plan.actors_on_a_gpu} actors": actors}
    if plan.device == "cpu" and cluster:
        return {"a learner": each.learner, "a sampler": each.sampler}
    return {"the learners and the actors": plan.learners * each.learner + pools}


def _device(settings: RunSettings, kind: str) -> tuple[int, tuple[bool, bool]]:
    """Run in a worker, since the driver may have no GPU. Return its memory, and whether each side computes in bf16."""
    from ray._common.utils import get_system_memory

    learning, inferring = (
        resolve_precision(each, torch.device(kind)) == "bf16" for each in (settings.precision, settings.pool_precision)
    )
    on_gpu = kind == "cuda" and torch.cuda.is_available()
    return torch.cuda.mem_get_info()[1] if on_gpu else get_system_memory(), (learning, inferring)


def require_memory(job: Job, models: list[str], rank: int | None, reference: bool, sharded: bool) -> None:
    """Refuse a run that cannot fit. With a `reference`, the reward actors hold the agent's first weights."""
    runtime, plan = job.runtime, job.runtime.plan
    room, bf16 = job.samplers.run(_device, job.run.settings, plan.device)
    shards = plan.learners if sharded else 1
    each = needs(models, {name: size_of(name) for name in set(models)}, rank, bf16, shards)
    if not reference:
        each = each._replace(reward_actor=0)
    for holders, held in fullest(each, plan, runtime.on_ray, runtime.cluster).items():
        if held > room:
            changes = ["a smaller agent.model", *["agent.lora_rank=16"] * (not rank)]
            changes += ["resources.samplers=1"] * (runtime.on_ray and plan.samplers > 1)
            changes += ["more resources.gpus"] * (plan.device == "cuda")
            where = "a GPU" if plan.device == "cuda" else "the machine"
            raise RejoinderError(
                f"This run cannot fit. The weights and optimizers of {holders} take {held / 1e9:.3g} GB, and "
                f"{where} has {room / 1e9:.3g}. Try {', or '.join(changes)}."
            )
