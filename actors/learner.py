"""The RLlib learner that both recipes train with."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from rejoinder.actors.muon import muon_step
from rejoinder.actors.update import Objective, Update, accumulate
from rejoinder.actors.weights import Arrays, Version, as_tensor, load_weights, under, weights_of, with_prefix
from rejoinder.actors.worker import prepare_process
from rejoinder.errors import RejoinderError
from rejoinder.policies.kernels import autocast
from rejoinder.seeds import derive_seed

Build = Callable[[], dict[str, nn.Module]]
"""Makes a recipe's models, by name."""

_MAX_GRADIENT_NORM = 1.0
_MICRO_BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}


class _Part(TorchRLModule):
    """One of a recipe's models, as RLlib holds it."""

    def setup(self) -> None:
        self.model = self.model_config["model"]


class TextLearner(TorchLearner):
    """RLlib places it, joins it to its peers and keeps its optimizers. The step is our own.

    RLlib's `update` takes batches of timesteps, averages the learners' means, and neither accumulates gradients nor
    casts to bf16. Here every learner sees the whole batch and does its share of it, and the gradients are summed.
    """

    def _make_module(self) -> MultiRLModule:
        options = self.config.learner_config_dict
        prepare_process()
        logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)  # RLlib warns of its own old names.
        torch.manual_seed(options["seed"])
        self._device: torch.device = self._device if self.config.num_learners else torch.device(options["device"])
        self.parts = {name: model.to(self._device).eval() for name, model in options["build"]().items()}
        self.initial = {name: Version(weights_of(model), on_ray=False) for name, model in self.parts.items()}
        self.precision, self.on_ray = options["precision"], options["on_ray"]
        self.max_tokens = options["micro_batch_tokens"] or _MICRO_BATCH_TOKENS[self._device.type]
        self.rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if self.config.num_learners > 1 else (0, 1)
        modules = MultiRLModule(rl_module_specs={})
        for name, model in self.parts.items():
            if next(model.parameters(), None) is not None:
                modules.add_module(name, _Part(model_config={"model": model}))
        return modules

    def _make_modules_ddp_if_necessary(self) -> None:
        """`_sum_over_learners` does DDP's work, once a step and for any number of micro-batches on each learner."""

    def compute_loss_for_module(self, **_: Any) -> None:
        raise NotImplementedError("RLlib's `update` is not used: `step` takes its losses from an objective.")

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = list(self.parts[module_id].parameters())
        self.register_optimizer(
            module_id=module_id, optimizer=torch.optim.Adam(parameters, fused=True), params=parameters
        )

    def begin(self, start: Mapping[str, Version]) -> None:
        """Start a new task from these weights, and from the initial ones for other models."""
        for name, model in self.parts.items():
            load_weights(model, start.get(name, self.initial[name]).get())
        for name in self.module.keys():  # noqa: SIM118 (not a dict)
            self.get_optimizer(name).state.clear()

    def publish(self, names: list[str]) -> dict[str, Version]:
        return {name: Version(weights_of(self.parts[name]), self.on_ray) for name in names}

    def export(self) -> Arrays:
        """All that a checkpoint needs. RLlib's own are pickles."""
        arrays: Arrays = {}
        for name, model in self.parts.items():
            arrays |= with_prefix(f"weights/{name}", weights_of(model))
        for name in self.module.keys():  # noqa: SIM118
            state = self.get_optimizer(name).state
            for key, parameter in self.parts[name].named_parameters():
                moments = {moment: value.cpu().numpy() for moment, value in state.get(parameter, {}).items()}
                arrays |= with_prefix(f"adam/{name}/{key}", moments)
        return arrays

    def restore(self, saved: Version) -> None:
        arrays = saved.get()
        for name, model in self.parts.items():
            load_weights(model, under(f"weights/{name}", arrays))
        for name in self.module.keys():  # noqa: SIM118
            state = self.get_optimizer(name).state
            state.clear()
            for key, parameter in self.parts[name].named_parameters():
                for moment, array in under(f"adam/{name}/{key}", arrays).items():
                    state[parameter][moment] = as_tensor(array).to(self._device, copy=True)

    def step(self, objective: Objective, rate: float, seed: int, threads: int, muon: bool = False) -> dict[str, float]:
        """One training step, at `rate` times each update's learning rate."""
        torch.set_num_threads(threads)
        metrics: dict[str, float] = {}
        for number, update in enumerate(objective(self.parts)):
            model, optimizer = self.parts[update.part], self.get_optimizer(update.part)
            losses = self._gradient(update, derive_seed(seed, number))
            if self.ranks > 1:
                losses = self._sum_over_learners(model, losses)
            norm = float(nn.utils.get_total_norm([p.grad for p in model.parameters() if p.grad is not None]))
            metrics |= {**update.metrics, **losses, f"{update.part}_gradient_norm": norm}
            if math.isfinite(norm + sum(losses.values())):
                optimizer.param_groups[0]["lr"] = rate * update.learning_rate
                scale = max(1.0, norm / _MAX_GRADIENT_NORM)
                if muon:
                    with autocast(self.precision, self._device):
                        muon_step(model, optimizer.state, rate * update.learning_rate, scale)
                # The fused step divides by this as it goes, which clips without another pass over the gradients.
                optimizer.grad_scale = torch.tensor(scale, device=self._device)
                optimizer.step()
            model.zero_grad()
        return metrics

    def _gradient(self, update: Update, seed: int) -> dict[str, float]:
        model = self.parts[update.part]
        while True:
            try:
                losses = accumulate(model, update.terms, self.max_tokens, self.precision, seed, self.rank, self.ranks)
                return {name: float(loss) for name, loss in losses.items()}
            except torch.OutOfMemoryError:
                if self.max_tokens <= min(min(term.sizes, default=1) for term in update.terms):
                    raise RejoinderError(
                        "A single example does not fit the learner's memory. Use a smaller model or shorter inputs."
                    ) from None
            self.max_tokens //= 2
            torch.cuda.empty_cache()

    def _sum_over_learners(self, model: nn.Module, losses: dict[str, float]) -> dict[str, float]:
        parameters = list(model.parameters())
        shares: list[Any] = [None] * self.ranks
        dist.all_gather_object(shares, (losses, [parameter.grad is not None for parameter in parameters]))
        used = [p for p, anywhere in zip(parameters, np.any([has for _, has in shares], 0), strict=True) if anywhere]
        if used:
            flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used])
            dist.all_reduce(flat)
            for parameter, gradient in zip(used, flat.split([p.numel() for p in used]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        return {name: sum(other.get(name, 0.0) for other, _ in shares) for each, _ in shares for name in each}
